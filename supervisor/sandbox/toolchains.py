"""What commands may read beside the project: the system, and the toolchains that the person has on PATH.

Of a home folder only toolchains are let in, and the files in which they keep credentials are left out.
Nothing in the project has a say: a link that a command left there is never followed.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from moh.policy.fence import within
from moh.supervisor.sandbox.environment import TOOLCHAIN_PATHS, search_path
from moh.supervisor.sandbox.ways import way_to

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys", "/snap"),
    *("/nix/store", "/nix/var/nix/profiles", "/run/current-system", "/gnu/store"),
    *("/var/lib/dpkg", "/var/lib/ca-certificates", "/var/cache/fontconfig"),
)
# Where version managers keep what they installed. Their shims look there, by way of $HOME.
IN_HOME = (
    *(".pyenv", ".rustup", ".nvm", ".rbenv", ".asdf", ".volta", ".sdkman/candidates", ".tool-versions"),
    *(".local/share/mise/installs", ".local/share/fnm"),
)
_PARTS_OF_A_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# A prefix that has all the names of one of these is a toolchain as a whole.
_MARKS_OF_A_TOOLCHAIN = (
    *(("conda-meta",), ("Cellar",), ("bin/go", "pkg/tool"), ("shims", "versions"), ("shims", "installs")),
    *(("jmods",), ("lib/modules", "conf/security"), ("jre/lib/rt.jar",)),
)
# What an installer leaves in a prefix, and in its `lib`.
_MARKS_OF_AN_INSTALLATION = ("pyvenv.cfg", "share/man", "lib/pkgconfig", "libexec/gcc")
_RUNTIME = re.compile(r"(?:python|pypy)\d.*|node_modules|gcc|clang|rustlib|ruby|perl5|erlang|.+\.(?:so(?:\.\d+)*|jar)")
_MARKS_OF_A_PROJECT = (".git", ".hg", ".svn", ".jj", "moh.json")
_CREDENTIALS = (
    *(".env", ".netrc", ".git-credentials", ".git/config", ".npmrc", "etc/npmrc", "pip.conf", ".pypirc"),
    *(".condarc", "condarc", "condarc.d", "conda-meta/state", "pkgs/urls.txt", "credentials", "credentials.toml"),
    *("pipx_metadata.json", "etc/conda/activate.d/env_vars.sh", "bin/postactivate"),
)
_HOLD_MORE_PREFIXES = ("envs", "versions", "versions/node")


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def is_credential_file(path: str) -> bool:
    return any(path.endswith(f"/{name}") for name in _CREDENTIALS)


def credentials_in(prefix: str) -> Iterator[str]:
    yield from (path for name in _CREDENTIALS if os.access(path := f"{prefix}/{name}", os.F_OK))
    for folder in _HOLD_MORE_PREFIXES:
        with suppress(OSError):
            for entry in os.scandir(f"{prefix}/{folder}"):
                if entry.is_dir(follow_symlinks=False):
                    yield from credentials_in(entry.path)


def _present(prefix: str, names: Iterable[str]) -> Iterator[bool]:
    return (os.path.exists(f"{prefix}/{name}") for name in names)


def _is_in_project(prefix: str, home: str) -> bool:
    """A home that is a checkout of dot files does not make all in it a project."""
    while not within(home, prefix):
        if any(_present(prefix, _MARKS_OF_A_PROJECT)):
            return True
        prefix = os.path.dirname(prefix)
    return False


def _needed_parts(prefix: str, programs: str, home: str, *, managed: bool) -> list[str]:
    """What the programs need of their prefix. It may well be a project, whose `lib` and `share` are the person's work.

    A `managed` prefix lies where only installers put things.
    """
    runtimes = [
        f"{lib}/{name}" for lib in ("lib", "lib64") for name in names_in(f"{prefix}/{lib}") if _RUNTIME.fullmatch(name)
    ]
    installed = managed or os.path.exists(f"{prefix}/pyvenv.cfg")  # Even where it lies in a checkout.
    if any(_present(prefix, _MARKS_OF_A_PROJECT)) or (not installed and _is_in_project(prefix, home)):
        return [*runtimes, "pyvenv.cfg", "libexec"]
    if managed or runtimes or any(_present(prefix, _MARKS_OF_AN_INSTALLATION)):
        return list(_PARTS_OF_A_PREFIX)
    own = set(names_in(programs))
    return [
        "libexec",
        *(f"{part}/{name}" for part in ("lib", "share") for name in names_in(f"{prefix}/{part}") if name in own),
    ]


class ReadablePaths:
    """The resolved paths to let in, the links that lead to them, and what to hide inside them."""

    def __init__(self, project: str, home: str) -> None:
        self._project, self._home = project, home
        self.readable: list[str] = []
        self.hidden: list[str] = []
        self.links: dict[str, str] = {}

    def resolve(self, path: str, *, noting: bool = True) -> str | None:
        """Like realpath, but notes the person's links. None if it is missing, or the way leads through the project."""
        way = way_to(path)
        enters = way.enters(self._project)
        if noting and (way.end or enters):  # PATH may name the project's own programs through such a link.
            self.links |= way.links_before(self._project)
        return None if enters else way.end

    def _covers(self, path: str) -> bool:
        return any(
            within(path, root) and (within(root, self._home) or not within(path, self._home)) for root in self.readable
        )

    def add(self, path: str) -> None:
        """Lets in a whole path: one that the person named, or one that is known to hold no secret."""
        if (real := self.resolve(path)) and real not in self.readable:
            self.readable.append(real)

    def add_tool(self, path: str) -> None:
        if (real := self.resolve(path)) and not within(self._home, real) and not self._covers(real):
            self.readable.append(real)
            self.hidden += credentials_in(real)

    def add_installation(self, path: str) -> bool:
        """Lets it in, with its Python if it is an environment. Returns whether commands can now read it."""
        if not (real := self.resolve(path)):
            return False
        self.add_tool(real)
        if python := self.resolve(f"{real}/bin/python"):
            self.add_programs(os.path.dirname(python))
        return self._covers(real)

    def add_programs(self, folder: str, depth: int = 0) -> None:
        """A folder of programs, with what they need beside it and what its links lead to."""
        if not (real := self.resolve(folder)) or within(self._home, real):
            return
        prefix, name = os.path.split(real)
        if self._covers(real):
            if within(prefix, "/opt") or within(prefix, "/usr/local"):
                self.hidden += credentials_in(prefix)
            return
        if name in ("bin", "sbin", "condabin", "shims") and not within(self._home, prefix):
            if any(all(_present(prefix, marks)) for marks in _MARKS_OF_A_TOOLCHAIN):
                self.add_tool(prefix)
                return
            managed = "/node_modules/" in prefix or any(path.startswith(f"{self._home}/.") for path in (folder, real))
            for part in _needed_parts(prefix, real, self._home, managed=managed):
                path = f"{prefix}/{part}"
                if path == f"{self._home}/.local/share":  # Programs keep their data there.
                    continue
                if managed or within(os.path.realpath(path), prefix):  # A command in that project may have left a link.
                    self.add_tool(path)
        self.add_tool(real)
        with suppress(OSError):
            for entry in os.scandir(real) if depth < 2 else ():
                if entry.is_symlink() and (target := self.resolve(entry.path)) and not self._covers(target):
                    if "/node_modules/" in target:  # Its package needs those beside it.
                        self.add_tool(target.partition("/node_modules/")[0] + "/node_modules")
                    elif os.path.basename(os.path.dirname(target)) == "bin":
                        self.add_programs(os.path.dirname(target), depth + 1)
                    elif os.path.isfile(target) and os.access(target, os.X_OK):
                        self.add_tool(target)


def toolchains(project: str, home: str) -> ReadablePaths:
    reach = ReadablePaths(project, home)
    for path in SYSTEM:
        reach.add(path)
    reach.resolve(os.path.expanduser("~"))
    for path in (*(f"{home}/{name}" for name in IN_HOME), *(os.environ.get(name, "") for name in TOOLCHAIN_PATHS)):
        if os.path.isabs(path):
            reach.add_tool(path)
    for folder in dict.fromkeys(search_path()):
        reach.add_programs(folder)
    return reach
