"""Copies of the person's own git settings, for the private home: the system's, the global ones, and the environment's.

Each included file gets a copy of its own under the same condition, so git itself decides which apply.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from moh.policy import gitconfig
from moh.policy.fence import Fence, within
from moh.policy.gitsecrets import Credential, Masking, is_command, is_helper
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox import git, git_conditions
from moh.supervisor.sandbox.git_settings import signing
from moh.supervisor.sandbox.git_settings.named import NamedFiles
from moh.supervisor.sandbox.git_settings.project import RepositorySettings
from moh.supervisor.sandbox.textfile import read_git_config
from moh.supervisor.sandbox.toolchains import SYSTEM

Settings = list[tuple[str, str]]

_COPIES = ".config/git/carried"
_MAX_DEPTH, _MAX_COPIES = 10, 200  # The first is git's own limit.
# ripgrep reads the first `excludesFile`. A protected file's ctime moves when its draft gets the name, after git has
# noted it.
_DEFAULTS = [("core.excludesFile", "~/.gitignore"), ("core.trustctime", "false")]
_SWITCHES = ("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM", "GIT_LFS_SKIP_SMUDGE", "GIT_LFS_SKIP_PUSH")


def _from_environment() -> Iterator[tuple[str, str]]:
    env = os.environ
    try:
        count = int(env.get("GIT_CONFIG_COUNT") or 0)
        pairs = [(env[f"GIT_CONFIG_KEY_{number}"], env[f"GIT_CONFIG_VALUE_{number}"]) for number in range(count)]
        words = [word.partition("=") for word in shlex.split(env.get("GIT_CONFIG_PARAMETERS", ""))]
    except (ValueError, KeyError):
        raise UsageError(
            "git's settings in the environment are broken. Mend or unset GIT_CONFIG_COUNT and GIT_CONFIG_PARAMETERS."
        ) from None
    for key, value in (*pairs, *((key, value if equals else "true") for key, equals, value in words)):
        yield re.sub(r"\A[^.]+|[^.]+\Z", lambda part: part[0].lower(), key), value


def _refusing(key: str) -> str:
    """A command line to stand in for one that holds a credential, or would fetch one."""
    name = re.sub(r"[^\w.-]", "", f"{key.partition('.')[0]}.{key.rpartition('.')[2]}")
    say = f"echo 'moh: commands do not get the credential in {name}. The person can give it with --secret.' >&2"
    if is_helper(key):
        return f'!f() {{ test "$1" != get || {say}; }}; f'
    return f"!{say}; false" if key.startswith("alias.") else f"{say}; false"


class PersonalSettings:
    def __init__(self, fence: Fence, project: RepositorySettings) -> None:
        self._fence, self._project = fence, project
        self.named = NamedFiles(fence)
        self.settings: Settings = []  # As the person wrote them, under any condition that may hold.
        self.credentials: list[Credential] = []
        self.masked: list[str] = []
        self.seeds: dict[str, str] = {}
        self.env = {name: os.environ[name] for name in _SWITCHES if name in os.environ}
        self._carry_system()
        own = [each for path in git.user_configs() for each in self._file(path)]
        self._carry_environment()
        self.seeds[".gitconfig"] = gitconfig.text_of([*_DEFAULTS, *self._implied(project.settings), *own])
        ignores = git.ignore_file(git.user_settings(fence.git_dirs))
        self.seeds[".gitignore"] = read_git_config(ignores) if self.named.is_out_of_reach(ignores) else ""
        if "GIT_CONFIG_GLOBAL" in os.environ:
            self.env["GIT_CONFIG_GLOBAL"] = f"{fence.private_home}/.gitconfig"

    def _implied(self, project_settings: Settings) -> Settings:
        """What git finds under the person's home with no setting, and what signing needs."""
        implied = []
        for key, name in (("core.attributesfile", "attributes"), ("core.excludesfile", "ignore")):
            if os.path.isfile(path := git.xdg_file(name)):
                implied.append((key, self.named.follow(key, path)))
                implied += [each for each in self._system if each[0] == key]
        if signing.is_set_up([*self.settings, *project_settings]):
            implied += signing.SETTINGS
        formats = [value for key, value in (*self.settings, *project_settings) if key == "gpg.format"]
        if signing.is_set_up(self.settings) and set(formats) != {"ssh"}:
            implied += signing.gpg_settings(self.named)
        return implied

    def _carry_system(self) -> None:
        self._system = [each for path in git.system_configs() for each in self._file(path)]
        if self._system != self.settings or "GIT_CONFIG_SYSTEM" in os.environ:
            self.seeds[f"{_COPIES}/system"] = gitconfig.text_of(self._system)
            self.env["GIT_CONFIG_SYSTEM"] = f"{self._fence.private_home}/{_COPIES}/system"

    def _carry_environment(self) -> None:
        if settings := self._carried(list(_from_environment()), "the environment", (), is_trusted=True):
            self.env["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings):
            self.env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        if (templates := os.environ.get("GIT_TEMPLATE_DIR")) is not None:
            self.env["GIT_TEMPLATE_DIR"] = self.named.follow("init.templatedir", templates)

    def _file(self, path: str, under: tuple[str, ...] = ()) -> Settings:
        """`under` has the condition of each include that led here."""
        if not (text := read_git_config(path)):
            return []
        fence, real = self._fence, os.path.realpath(path)
        is_writable = any(within(real, folder) for folder in (fence.project, fence.private_home))
        is_in_sight = is_writable or any(within(real, folder) for folder in SYSTEM)
        if is_in_sight and Masking(real).text(text) != text:
            self.masked.append(real)
        return self._carried(gitconfig.settings(text), path, under, is_trusted=not is_writable or fence.git_obeys(real))

    def _carried(self, settings: Settings, path: str, under: tuple[str, ...], *, is_trusted: bool) -> Settings:
        """Unless it `is_trusted`, a command may have written the file."""
        masking, carried = Masking(os.path.realpath(path) if os.path.isabs(path) else path), []
        for key, value in settings:
            if gitconfig.is_include(key):
                carried += self._include(key, value, path, under) if is_trusted else []
                continue
            if is_trusted:
                self.settings.append((key, value))
            if key.startswith(("http.", "https.", "remote.")) and key.endswith(".proxy"):
                continue  # moh makes each connection, through the company's proxy if there is one.
            key, masked = masking.setting(key, value)
            uses_a_store = is_helper(key) and value[:1].isalnum()  # As `store`, `cache` and `manager` do.
            if uses_a_store or (masked != value and (is_command(key) or is_helper(key))):
                masked = _refusing(key)
            elif is_trusted:
                masked = self.named.follow(key, masked)
            carried.append((signing.RENAMED.get(key, key), masked))
        # A header that is meant for other repositories' remotes must not go to this one's.
        self.credentials += [each for each in masking.found if each.address or self._hold(under)]
        return carried

    def _hold(self, under: Sequence[str]) -> bool:
        own = [folder for folder in self._fence.git_dirs if within(folder, self._fence.git_dirs[0])]
        return all(git_conditions.holds(condition, own, self._project.remotes) for condition in under)

    def _include(self, key: str, value: str, path: str, under: tuple[str, ...]) -> Settings:
        if condition := git_conditions.of_include(key, path):
            key = f"includeif.{condition}.path"
        if not git_conditions.may_hold(condition, (self._fence.project, *self._fence.git_dirs)):
            return []  # Its credentials and files are for other projects.
        if len(under) >= _MAX_DEPTH or len(self.seeds) >= _MAX_COPIES:
            raise UsageError(f"git's includes in {path} go round in a circle, or are too many. Remove one.")
        included = git.relative_to(os.path.dirname(path), value)
        text = gitconfig.text_of(self._file(included, (*under, condition)))
        self.seeds[name := f"{_COPIES}/{len(self.seeds)}"] = text
        return [(Masking(path).setting(key, "")[0], f"{self._fence.private_home}/{name}")]
