"""What commands may read beside the project: the system, and the toolchains that the person has on PATH.

Of a home folder only toolchains are let in, and the files in which they keep credentials are left out.
Nothing in the project has a say: a link that a command left there is never followed.
"""

import os
import stat
from contextlib import suppress

from moh.policy.fence import within
from moh.supervisor.sandbox.environment import TOOLCHAIN_PATHS, search_path

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys", "/snap"),
    *("/nix/store", "/nix/var/nix/profiles", "/run/current-system", "/gnu/store"),
    *("/var/lib/dpkg", "/var/lib/ca-certificates", "/var/cache/fontconfig"),
)
# Where version managers keep what they installed. Their shims look there, by way of $HOME.
IN_HOME = (
    *(".pyenv", ".rustup", ".nvm", ".rbenv", ".asdf", ".volta", ".sdkman/candidates", ".tool-versions"),
    *(".local/share/uv/python", ".local/share/mise/installs", ".local/share/fnm"),
)
_PARTS_OF_A_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_MARKS_OF_A_TOOLCHAIN = ("conda-meta", "shims", "jmods", "pkg/tool", "Cellar")  # Then the whole prefix is one.
_CREDENTIALS = (
    *(".env", ".netrc", ".git-credentials", ".git/config", ".npmrc", "etc/npmrc", "pip.conf", ".pypirc"),
    *(".condarc", "condarc", "condarc.d", "conda-meta/state", "pkgs/urls.txt", "credentials", "credentials.toml"),
)
_HOLD_MORE_PREFIXES = ("envs", "versions", "versions/node")
_MAX_LINKS = 40


def _kind(path: str) -> int | None:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except OSError:
        return None


class Reach:
    """The resolved paths to let in, the links that lead to them, and what to hide inside them."""

    def __init__(self, project: str, home: str) -> None:
        self._project, self._home = project, home
        self.readable: list[str] = []
        self.hidden: list[str] = []
        self.links: dict[str, str] = {}

    def resolve(self, path: str) -> str | None:
        """Like realpath, but notes each link. None if it is missing, or the way leads through the project."""
        real, pending = "", path.split("/")[::-1]
        links: dict[str, str] = {}
        for _ in range(_MAX_LINKS * 10):
            if not pending:
                self.links |= links
                return real or "/"
            if (name := pending.pop()) in ("", "."):
                continue
            step = real.rpartition("/")[0] if name == ".." else f"{real}/{name}"
            if within(step, self._project) or (kind := _kind(step or "/")) is None:
                return None
            if kind == stat.S_IFLNK:
                target = links[step] = os.readlink(step)
                pending += target.split("/")[::-1]
                step = "" if target.startswith("/") else real
            real = step
        return None

    def _covers(self, path: str) -> bool:
        return any(
            within(path, root) and (within(root, self._home) or not within(path, self._home)) for root in self.readable
        )

    def add(self, path: str) -> None:
        """For what the person named, or what is known to be no secret."""
        if (real := self.resolve(path)) and real not in self.readable:
            self.readable.append(real)

    def add_tool(self, path: str) -> None:
        if (real := self.resolve(path)) and not within(self._home, real) and not self._covers(real):
            self.readable.append(real)
            self._hide_credentials(real)

    def _hide_credentials(self, prefix: str) -> None:
        self.hidden += [path for name in _CREDENTIALS if os.access(path := f"{prefix}/{name}", os.F_OK)]
        for folder in _HOLD_MORE_PREFIXES:
            with suppress(OSError):
                for entry in os.scandir(f"{prefix}/{folder}"):
                    if entry.is_dir(follow_symlinks=False):
                        self._hide_credentials(entry.path)

    def add_programs(self, folder: str, depth: int = 0) -> None:
        """A folder of programs, with what they need beside it and what its links lead to."""
        if not (real := self.resolve(folder)) or within(self._home, real):
            return
        prefix, name = os.path.split(real)
        if self._covers(real):
            if within(prefix, "/opt") or within(prefix, "/usr/local"):
                self._hide_credentials(prefix)
            return
        if name in ("bin", "sbin", "condabin", "shims") and not within(self._home, prefix):
            if any(os.path.exists(f"{prefix}/{mark}") for mark in _MARKS_OF_A_TOOLCHAIN):
                self.add_tool(prefix)
                return
            for part in _PARTS_OF_A_PREFIX:
                if f"{prefix}/{part}" != f"{self._home}/.local/share":  # Programs keep their data there.
                    self.add_tool(f"{prefix}/{part}")
        self.add_tool(real)
        with suppress(OSError):
            for entry in os.scandir(real) if depth < 2 else ():
                if entry.is_symlink() and (target := self.resolve(entry.path)) and not self._covers(target):
                    if os.path.basename(os.path.dirname(target)) == "bin":
                        self.add_programs(os.path.dirname(target), depth + 1)
                    elif os.path.isfile(target) and os.access(target, os.X_OK):
                        self.add_tool(target)


def toolchains(project: str, home: str) -> Reach:
    reach = Reach(project, home)
    for path in SYSTEM:
        reach.add(path)
    reach.resolve(os.path.expanduser("~"))
    for path in (*(f"{home}/{name}" for name in IN_HOME), *(os.environ.get(name, "") for name in TOOLCHAIN_PATHS)):
        if os.path.isabs(path):
            reach.add_tool(path)
    for folder in dict.fromkeys(search_path()):
        reach.add_programs(folder)
    return reach
