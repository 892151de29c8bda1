"""Finding a repository's folders, and what git obeys in it, by reading files. git itself is never run."""

import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

from moh.policy import gitconfig, obeyed
from moh.policy.fence import within
from moh.supervisor.sandbox import git_conditions
from moh.supervisor.sandbox.textfile import read_git_config, read_text
from moh.supervisor.sandbox.ways import way_to
from moh.supervisor.settings.project import same_owner_upwards
from moh.worker.protocol.undo import WorkTree

Config = tuple[str, list[tuple[str, str]]]  # A file, and its settings.

SYSTEM_CONFIG = "/etc/gitconfig"
_MAX_DEPTH = 4  # Of submodules, of refs that name others, and of includes that apply.
_MAX_PACKED_REFS = 64 << 20
_MAX_TIPS, _MAX_LOOSE_TIPS = 1000, 100  # In all; of each kind of ref.
_OBJECT_NAME = r"(?m)^(?:[0-9a-f]{64}|[0-9a-f]{40})\b"


def _named_in(path: str, prefix: str = "") -> str | None:
    """The path that a one-line file such as `.git` or `commondir` holds."""
    text = read_text(path).strip()
    if not text or not text.startswith(prefix):
        return None
    return os.path.realpath(os.path.join(os.path.dirname(path), text.removeprefix(prefix)))


def _git_dir(dot_git: str) -> str | None:
    return os.path.realpath(dot_git) if os.path.isdir(dot_git) else _named_in(dot_git, "gitdir: ")


def head_commit(folder: str) -> str | None:
    """The commit that is checked out in the repository around this folder. None with no commit, or with reftable."""
    marks = (f"{above}/.git" for above in same_owner_upwards(folder))
    if not (dot_git := next(filter(os.path.lexists, marks), None)) or not (git_dir := _git_dir(dot_git)):
        return None
    common = _named_in(f"{git_dir}/commondir") or git_dir
    value = _loose_ref(git_dir, "HEAD")
    for _ in range(_MAX_DEPTH):
        if not value.startswith("ref: refs/"):
            break
        name = value.removeprefix("ref: ")
        value = _loose_ref(git_dir, name) or _loose_ref(common, name) or _packed_ref(common, name)
    return value if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", value) else None


def tips(git_dirs: Sequence[str]) -> tuple[str, ...]:
    """What the refs name now, as far as that is quick to read. With reftable, nothing."""
    texts = []
    for git_dir in git_dirs:
        paths = [f"{git_dir}/HEAD", f"{git_dir}/refs/stash"]
        for kind in ("heads", "remotes", "tags"):
            loose = (f"{folder}/{name}" for folder, _, names in os.walk(f"{git_dir}/refs/{kind}") for name in names)
            paths += islice(loose, _MAX_LOOSE_TIPS)
        texts += [read_text(path, 100) for path in paths]
    texts += [read_text(f"{git_dir}/packed-refs", 100 * _MAX_TIPS) for git_dir in git_dirs]
    return tuple(dict.fromkeys(re.findall(_OBJECT_NAME, "\n".join(texts))))[:_MAX_TIPS]


def _loose_ref(git_dir: str, name: str) -> str:
    """Commands can write refs, and a link or `..` in one could put a file of the person's in the log."""
    path = f"{git_dir}/{name}"
    with suppress(UnicodeEncodeError):
        if os.path.realpath(path) == path:
            return read_text(path).strip()
    return ""


def _packed_ref(git_dir: str, name: str) -> str:
    before, found, _ = read_text(f"{git_dir}/packed-refs", _MAX_PACKED_REFS).partition(f" {name}\n")
    return before.rpartition("\n")[2] if found else ""


def relative_to(folder: str, path: str) -> str:
    """Where a setting's path leads. After a link, `..` is the folder above its target."""
    above, dots, rest = os.path.join(folder, os.path.expanduser(path), "").rpartition("/../")
    return os.path.normpath(f"{os.path.realpath(above + dots).rstrip('/')}/{rest}" if dots else rest)


def config_files(top: str, read: Callable[[str], str] = read_git_config) -> Iterator[Config]:
    """A configuration file and all that it may include, under any condition, each with its settings."""
    pending, seen = deque([top]), set()
    while pending:
        folder, name = os.path.split(path := pending.popleft())
        if (entry := (os.path.realpath(folder), name)) in seen:
            yield path, []
            continue
        seen.add(entry)
        yield path, (settings := gitconfig.settings(read(path)))
        pending += (relative_to(folder, value) for key, value in settings if gitconfig.is_include(key) and value)


def effective_settings(top: str, git_dirs: Sequence[str]) -> dict[str, str]:
    """The person's own configuration, with the includes that apply to a repository by its place."""

    @cache  # Or a file that is included many times, at each depth, would take for ever.
    def settings_of(path: str, depth: int) -> dict[str, str]:
        found = {}
        for key, value in gitconfig.settings(read_git_config(path)):
            found[key] = value
            if gitconfig.is_include(key) and depth < _MAX_DEPTH:
                condition = git_conditions.of_include(key, path)
                if not condition.startswith("onbranch") and git_conditions.holds(condition, git_dirs, ()):
                    found |= settings_of(relative_to(os.path.dirname(path), value), depth + 1)
        return found

    return settings_of(top, 0)


def xdg_file(name: str) -> str:
    return f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/git/{name}"


def system_configs() -> list[str]:
    is_off = os.environ.get("GIT_CONFIG_NOSYSTEM", "").lower() not in ("", "0", "false", "no", "off")
    return [] if is_off else [os.environ.get("GIT_CONFIG_SYSTEM", SYSTEM_CONFIG)]


def user_configs() -> list[str]:
    chosen = os.environ.get("GIT_CONFIG_GLOBAL")
    return [xdg_file("config"), os.path.expanduser("~/.gitconfig")] if chosen is None else [chosen]


def user_settings(git_dirs: Sequence[str]) -> dict[str, str]:
    paths = (*system_configs(), *user_configs())
    return dict(each for path in paths for each in effective_settings(path, git_dirs).items())


def ignore_file(settings: Mapping[str, str]) -> str:
    return os.path.expanduser(settings.get("core.excludesfile") or xdg_file("ignore"))


def work_tree_of(project: str) -> WorkTree:
    top = next((folder for folder in same_owner_upwards(project) if os.path.lexists(f"{folder}/.git")), project)
    git_dir = _git_dir(f"{top}/.git") or f"{top}/.git"
    common = _named_in(f"{git_dir}/commondir") or git_dir
    settings = user_settings([git_dir]) | effective_settings(f"{common}/config", [git_dir])
    algorithm = "sha256" if settings.get("extensions.objectformat") == "sha256" else "sha1"
    ignores = map(read_text, (ignore_file(settings), f"{common}/info/exclude"))
    return WorkTree(top, git_dir, algorithm, "\n".join(ignores))


def _stamp(path: str, listed: bool) -> tuple[object, ...]:
    """A value that changes when the path does. A folder's entries count only with `listed`."""
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    if stat.S_ISLNK(status.st_mode):
        target = os.path.realpath(path)
        return (target, *(() if os.path.islink(target) else _stamp(target, listed)))  # Still a link: a loop.
    if stat.S_ISDIR(status.st_mode) and not listed:
        return (status.st_ino,)
    return status.st_ino, status.st_size, status.st_ctime_ns


class Repository:
    """The repository whose work tree is `top`, with its submodules."""

    def __init__(self, top: str) -> None:
        self.git_dirs: list[str] = []
        self.protected: list[str] = []
        self.named: list[str] = []  # Hook folders, and where the links among the top's settings lead.
        self.remotes: set[str] = set()  # Those that have an address elsewhere than in a repository's `config`.
        self._trees: set[str] = set()
        self._stamps: dict[tuple[str, bool], tuple[object, ...]] = {}
        usual = [SYSTEM_CONFIG, xdg_file("config"), os.path.expanduser("~/.gitconfig")]  # Another shell may use these.
        self._global = self._configs(*filter(None, dict.fromkeys([*usual, *system_configs(), *user_configs()])))
        self._add_obeyed(top, self._global)  # The project may be the person's dot files, and need be no repository.
        self._add(top, top, 0)
        for above in islice(same_owner_upwards(top), 1, None):  # The project may be a part of another repository.
            if os.path.lexists(self._watch(f"{above}/.git")) and (git_dir := _git_dir(f"{above}/.git")):
                self._add_git_folder(above, git_dir, _named_in(f"{git_dir}/commondir") or git_dir)
        self._add_linked_settings(top)

    def has_changed(self) -> bool:
        """Whether any file or folder that this was read from has changed. It costs one stat for each."""
        return any(  # Most are missing, and `access` tells that without an exception.
            _stamp(path, listed) != stamp if stamp else os.access(path, os.F_OK, follow_symlinks=False)
            for (path, listed), stamp in self._stamps.items()
        )

    def _watch(self, path: str, *, listed: bool = False) -> str:
        """Records the path's state for `has_changed`. Call it before reading the path, so that no change is missed."""
        self._stamps.setdefault((path, listed), _stamp(path, listed))
        return path

    def _read(self, path: str) -> str:
        return read_git_config(self._watch(path))

    def _configs(self, *paths: str) -> list[Config]:
        return [found for path in paths for found in config_files(path, self._read)]

    def _add(self, top: str, tree: str, depth: int) -> None:
        dot_git = self._watch(f"{tree}/.git")
        if not depth and not os.path.lexists(dot_git):
            return
        self._trees.add(tree)
        if not os.path.isdir(dot_git) or os.path.islink(dot_git):
            self.protected.append(dot_git)
        git_dir = _git_dir(dot_git)
        if git_dir is None:
            return
        common = _named_in(self._watch(f"{git_dir}/commondir")) or git_dir
        inside = all(any(within(path, known) for known in (top, *self.git_dirs)) for path in (git_dir, common))
        for name in ("config", "gitdir"):
            self._watch(f"{git_dir}/{name}")
        if not (inside or _points_back(git_dir, common, tree)):
            return  # A copied `.git` file could name any folder of the person's.
        self.git_dirs += [path for path in dict.fromkeys((common, git_dir)) if path not in self.git_dirs]
        for path, settings in self._add_git_folder(tree, git_dir, common):
            if path != f"{common}/config":
                self.remotes |= gitconfig.remotes(settings)
        for key, value in (
            gitconfig.settings(read_text(self._watch(f"{tree}/.gitmodules"))) if depth < _MAX_DEPTH else ()
        ):
            submodule = os.path.realpath(os.path.join(tree, value))
            is_new = within(submodule, tree) and submodule not in self._trees
            if key.endswith(".path") and is_new and os.path.lexists(self._watch(f"{submodule}/.git")):
                self._add(top, submodule, depth + 1)

    def _add_git_folder(self, tree: str, git_dir: str, common: str) -> list[Config]:
        """Returns the configuration that may apply there."""
        configs = [*self._global, *self._configs(f"{common}/config", f"{git_dir}/config.worktree")]
        self._add_hooks(f"{common}/hooks")
        self._add_obeyed(tree, configs)
        return configs

    def _add_obeyed(self, tree: str, configs: list[Config]) -> None:
        for path, settings in configs:
            self._protect(path)
            for folder in (relative_to(tree, value) for key, value in settings if key == "core.hookspath" and value):
                self.named.append(os.path.realpath(folder))
                self._add_hooks(folder)

    def _add_hooks(self, folder: str) -> None:
        self._protect(self._watch(folder, listed=True))
        with suppress(OSError):
            for link in [entry.path for entry in os.scandir(folder) if entry.is_symlink()]:
                self._protect(self._watch(link))

    def _add_linked_settings(self, top: str) -> None:
        for name in obeyed.USUAL:
            paths = [self._watch(f"{top}/{name}", listed=True)]
            if os.path.lexists(paths[0]):
                with suppress(OSError):
                    paths += [entry.path for entry in os.scandir(paths[0]) if entry.is_symlink()]
                self.named += [real for path in paths if (real := os.path.realpath(path)) != path]

    def _protect(self, path: str) -> None:
        """Also each link on the way from the path to the file."""
        self.protected += [path, os.path.realpath(path), *way_to(path).links]


def _points_back(git_dir: str, common: str, tree: str) -> bool:
    """Whether a git folder outside the project names this work tree as its own. The project cannot forge that."""
    if common != git_dir:
        return os.path.dirname(git_dir) == f"{common}/worktrees" and _named_in(f"{git_dir}/gitdir") == f"{tree}/.git"
    worktrees = [value for key, value in gitconfig.settings(read_text(f"{git_dir}/config")) if key == "core.worktree"]
    return any(os.path.realpath(os.path.join(git_dir, value)) == tree for value in worktrees)
