"""Saying what a command looked for and was kept from. No guarantee rests on this, and no output is read.

The broker reports the reads that it refused, and the missing names that were looked up. The command's own words make
those exact, and add to them if it failed.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from moh.policy.access import Access, Bounds
from moh.policy.credentials import names_credential
from moh.policy.fence import Fence, Zone, within
from moh.supervisor.gate.step import Step
from moh.supervisor.sandbox.devices import may_be_let_in
from moh.supervisor.sandbox.home.logins import AGENTS, COPIED, LOGINS
from moh.supervisor.sandbox.home.tools import SOUGHT_ABOVE, WRITTEN
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import same_owner_upwards
from moh.worker.protocol.control import Miss
from moh.worker.protocol.plan import DEVICES, Plan

Block = tuple[str, str]  # What was blocked, and the remedy.

_MAX_TOLD, _MAX_KEPT = 4, 200  # For one command: the paths that are named; the reports and words that are weighed.
_NOT_RUNNABLE = 126
_WORD = re.compile(r"""[^\s\0'"`;|&<>()=:,]+""")
_FROM_WILDCARD = re.compile(r"[^/]*[*?\[{$].*")
_VARIABLE = re.compile(r"""(?:\$\{?|\bprintenv +|(?i:env|environ|environ\.get)[.\[(]['"]?)([A-Za-z_]\w*)(?![\w=])""")
_SET_INSIDE = re.compile(r"_|PWD|OLDPWD|SHLVL|TMPDIR|HOSTNAME|HOSTTYPE|OSTYPE|E?UID|IFS|PS\d|COLUMNS|LINES|BASH\w*")
# What programs look for as a matter of course: in each folder above the project, in the home, and in the system.
_USUAL_ABOVE = re.compile(
    r"\..*|HEAD|objects|refs|node_modules|package(?:-lock)?\.json|pnpm-.*|yarn\.lock|lerna\.json|[jt]sconfig\.json"
    r"|.*\.config\.\w+|browserslist|(?:pyproject|uv|ruff|Cargo|rustfmt|clippy|mise)\.toml|rust-toolchain.*|Pipfile"
    r"|setup\.(?:cfg|py)|(?:tox|pytest|mypy)\.ini|conftest\.py|__init__\.py|pyvenv\.cfg|go\.(?:mod|work)|pom\.xml"
    r"|settings\.gradle.*|Gemfile|Directory\..*|global\.json"
)
_USUAL_IN_HOME = re.compile(
    r"\.(?:bash.*|profile|zsh.*|inputrc|terminfo|git(?:config|ignore|attributes)?|netrc|editorconfig|node_.*|.*_history"
    r"|lesshst|wget-hsts|fonts.*|pki|local/(?:bin|lib|state)|config/git|.*/fontconfig)"
)
_USUAL_IN_SYSTEM = ("/run", "/var/run", "/var/cache", "/var/db", "/var/lib/sss", "/var/lib/dbus")


class _Reported:
    def __init__(self) -> None:
        self.paths: dict[str, Miss] = {}
        self.blocks: list[str] = []  # What else the step was told of.


class Withheld:
    """For one conversation. After a command that succeeded, nothing is told a second time."""

    def __init__(self) -> None:
        self._reported: WeakKeyDictionary[Step, _Reported] = WeakKeyDictionary()
        self._told: set[str] = set()

    def add(self, step: Step, path: str, miss: Miss) -> None:
        paths = self._reported.setdefault(step, _Reported()).paths
        if len(paths) < _MAX_KEPT and os.path.isabs(path) and "\0" not in path:
            paths[os.path.normpath(path)] = miss

    def add_other_block(self, step: Step, what: str) -> None:
        """The paths in it need no second note."""
        if len(blocks := self._reported.setdefault(step, _Reported()).blocks) < _MAX_KEPT:
            blocks.append(what)

    def take(self, step: Step, plan: Plan, text: str, code: int | None) -> list[Block]:
        """`code` is the command's exit code, or None if moh ended it."""
        reported, failed = self._reported.pop(step, None) or _Reported(), code != 0
        blocks = list(_variables(plan, text))
        if plan.fenced and (failed or reported.paths):
            words = _paths_in(text, plan) + _repository_around(text, plan.fence.project)
            paths = _kept_paths(plan, reported.paths, words, failed=failed)
            paths = [path for path in paths if not any(path in what for what in reported.blocks)]
            blocks += (block_of(path, plan.fence) for path in _folded(paths, plan.fence))
            if code == _NOT_RUNNABLE:
                blocks += _programs_in_shared_tmp(plan, words)
        blocks = [block for block in blocks if failed or block[0] not in self._told]
        self._told.update(what for what, _ in blocks)
        return blocks


def _variables(plan: Plan, text: str) -> Iterator[Block]:
    for name in dict.fromkeys(_VARIABLE.findall(text)):
        if name not in os.environ or name in plan.env or _SET_INSIDE.fullmatch(name):
            continue
        if re.search(rf"(?<![\w{{$]){name}\+?=|\b(?:for|read)(?: +-\w+)* +{name}\b", text):  # It sets its own.
            continue
        if name == "SSH_AUTH_SOCK":
            remedy = 'add "$SSH_AUTH_SOCK" to sandbox.sockets in the settings'
        elif names_credential(name.upper()):
            remedy = f"name it under secrets in the settings, or start moh with --env {name} to show its value"
        else:
            remedy = f"start moh with --env {name}, or add it to sandbox.env in the settings"
        yield f"reading ${name}: it is set outside the sandbox, and was left out", remedy


def _paths_in(text: str, plan: Plan) -> list[str]:
    """Where each word would lead, were it a path. For a pattern, that is the folder before its first wildcard."""
    words = dict.fromkeys(_WORD.findall(re.sub(r"""\$(?:HOME\b|\{HOME\})"?""", "~", text)))
    paths = []
    for word in list(words)[:_MAX_KEPT]:
        spelled = plan.fence.private_home + word[1:] if within(word, "~") else word
        paths.append(os.path.realpath(os.path.join(plan.cwd, _FROM_WILDCARD.sub("", spelled))))
    return paths


def _repository_around(text: str, project: str) -> list[str]:
    """git looks for it only up to the project's mount, so with namespaces nothing is reported."""
    marks = (f"{folder}/.git" for folder in same_owner_upwards(project)) if "git" in _WORD.findall(text) else ()
    return list(islice(filter(os.path.exists, marks), 1))


def _outside(path: str, fence: Fence) -> str:
    """The person's own file, for one of the private home."""
    return fence.home + path.removeprefix(fence.private_home) if within(path, fence.private_home) else path


def _kept_paths(plan: Plan, reported: dict[str, Miss], words: list[str], *, failed: bool) -> list[str]:
    fence = plan.fence
    roots = dict.fromkeys([*plan.readable, *plan.writable, *plan.granted, *plan.sockets, "/proc"], Access.READ)
    roots |= dict.fromkeys([*DEVICES, *plan.devices, "/dev/pts"], Access.READ)
    bounds = Bounds(True, roots | {path: Access.NONE for path in plan.hidden if path not in plan.stand_ins})

    def is_kept(path: str) -> bool:
        if within(path, fence.private_home):
            return not os.path.lexists(path)
        is_closed = fence.zone(path) is Zone.OUTSIDE and bounds.access(path) is Access.NONE
        return is_closed and not within(fence.project, path)

    paths = [word for word in words if failed and is_kept(word)]
    for path, miss in reported.items():
        named = [word for word in words if within(word, path)]
        if miss is Miss.REFUSED:
            if failed or not _is_usual(path, fence) or (path in named and not within(fence.project, path)):
                paths.append(path)
        elif named:
            paths += named
        elif not _is_usual(path, fence):
            paths.append(path)
    return [path for path in dict.fromkeys(_outside(path, fence) for path in paths) if os.path.exists(path)]


def _is_usual(path: str, fence: Fence) -> bool:
    if within(path, fence.private_home):
        name = path[len(fence.private_home) + 1 :]
        is_above_project = within(fence.project, fence.home) and not name.startswith(".")
        if is_above_project and _USUAL_ABOVE.fullmatch(name):
            return True
        return bool(_USUAL_IN_HOME.fullmatch(name)) or any(within(each, name) for each in (*WRITTEN, *COPIED))
    folder, name = os.path.split(path)
    if within(fence.project, path) or path in _USUAL_IN_SYSTEM:
        return True
    if folder != fence.home and any(within(each, name) for each in SOUGHT_ABOVE):  # They may name an index.
        return False
    return within(fence.project, folder) and bool(_USUAL_ABOVE.fullmatch(name))


def _holds_logins(folder: str, fence: Fence) -> bool:
    return any(within(path := f"{fence.home}/{name}", folder) and os.path.exists(path) for name in LOGINS)


def _folded(paths: list[str], fence: Fence) -> list[str]:
    """Several files of one folder become that folder, unless it holds far more than they do."""
    parents = [os.path.dirname(path) for path in paths]

    def folds(folder: str) -> bool:
        is_wide = within(fence.project, folder) or within(fence.home, folder) or _holds_logins(folder, fence)
        is_repository = f"{folder}/HEAD" in paths  # git gives up at that file, and needs them all.
        return (parents.count(folder) > 2 or is_repository) and not is_wide and folder != "/dev"

    paths = list(dict.fromkeys(folder if folds(folder) else path for path, folder in zip(paths, parents, strict=True)))
    deepest = [path for path in paths if not within(fence.project, path)] or paths
    return [path for path in deepest if not any(path.startswith(f"{other}/") for other in deepest)][:_MAX_TOLD]


def block_of(path: str, fence: Fence) -> Block:
    """For a path outside the fence that a command may not read."""
    shown, own = path.encode(errors="backslashreplace").decode(), folders()
    what = f"reading {shown}: outside the sandbox's fence"
    if any(within(path, folder) for folder in (own.config, own.state)):
        return f"{what}, as it is moh's own", "ask the person to look there"
    if any(within(path, f"{fence.home}/{name}") for name in AGENTS):
        return f"{what}, as it holds keys", "add the ssh or gpg agent's socket to sandbox.sockets in the settings"
    if any(within(path, f"{fence.home}/{name}") for name in LOGINS):
        return f"{what}, as it holds credentials", "name the token under secrets in the settings"
    if (name := path.removeprefix(f"{fence.home}/")) in COPIED:
        return f"{what}, as it may hold credentials", f"use ~/{name}, which is a copy without them"
    if path.endswith("/.git") and within(fence.project, top := os.path.dirname(path)) and top != fence.home:
        return f"{what}, as the project is only a part of that repository", "start moh at the repository's top"
    if may_be_let_in(path) or (path.startswith("/dev/") and os.path.isdir(path)):
        return f"using the device {shown}: outside the sandbox's fence", "add it to sandbox.devices in the settings"
    if within(path, "/dev"):
        return f"{what}, as it is a terminal, a disk or memory", "ask the person to run the command"
    if _holds_logins(path, fence):
        return what, "add only what is needed from it to sandbox.read in the settings, as it also holds credentials"
    once = f"read:{shown} (the bash tool's `paths`, or `moh exec --path`)"
    if within(path, fence.home):
        return what, f"add it to sandbox.read in the settings, which puts it under ~; or use its full path, with {once}"
    return what, f"add it to sandbox.read in the settings, or request it for one command as {once}"


def _programs_in_shared_tmp(plan: Plan, words: list[str]) -> Iterator[Block]:
    """Without namespaces, nothing in the host's /tmp can be run."""
    for path in words:
        is_own = any(within(path, root) for root in (plan.fence.private_tmp, *plan.writable, *plan.readable))
        if within(path, "/tmp") and not is_own and os.path.isfile(path) and os.access(path, os.X_OK):
            yield f"running {path}: that folder is shared with the host", "put the program in $TMPDIR"
