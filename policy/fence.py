"""Where a path lies: in the project, in the sandbox's scratch space, or outside; and what is protected.

Protected paths are those that git, moh or another tool would obey outside the sandbox. They are compared
without regard to case, because some file systems ignore it. All paths here are absolute and resolved.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from msgspec import Struct

from moh.policy import obeyed

SHARED_SCRATCH = ("/tmp", "/dev/shm")

_OBEYED = r"(?:config|config\.worktree|commondir|hooks(?:/.*)?)"
_OBEYED_IN_GIT_DIR = re.compile(rf"(?:(?:modules|worktrees)/.+/)?{_OBEYED}|worktrees/[^/]+/gitdir", re.DOTALL)


class Zone(Enum):
    PROJECT = auto()
    SCRATCH = auto()
    OUTSIDE = auto()


def within(path: str, folder: str) -> bool:
    return path.startswith(folder) and (len(path) == len(folder) or path[len(folder)] == "/" or folder == "/")


def _within_any_ignoring_case(path: str, folders: tuple[str, ...]) -> bool:
    return f"{path}/".lower().startswith(_lower_prefixes(folders))


@lru_cache
def _lower_prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{folder.rstrip('/')}/".lower() for folder in folders)


class Fence(Struct, frozen=True):
    project: str
    home: str  # The person's home folder: `~` in rules and for file tools.
    private_home: str  # `~` for commands while there is a fence.
    private_tmp: str = "/tmp"  # $TMPDIR for commands.
    git_dirs: tuple[str, ...] = ()  # Of this repository and its submodules, wherever they lie.
    protected: tuple[str, ...] = ()  # Other files and folders that git or moh obeys: `.git` files, hooksPath, includes.
    named: tuple[str, ...] = ()  # Settings in the work tree that hooksPath or a link names, whatever they are called.
    remotes: tuple[str, ...] = ()  # Those that have an address elsewhere than in a repository's `config`.

    def zone(self, path: str) -> Zone:
        if within(path, self.project):
            return Zone.PROJECT
        if within(path, self.private_home) or (self.private_tmp != "/tmp" and within(path, self.private_tmp)):
            return Zone.SCRATCH
        for shared in SHARED_SCRATCH:
            if within(path, shared):
                # A project or home kept under /tmp has real neighbours there, which are not scratch.
                top = "/".join(path.split("/")[: shared.count("/") + 2])
                if top == shared or not (within(self.project, top) or within(self.home, top)):
                    return Zone.SCRATCH
        return Zone.OUTSIDE

    def protects(self, path: str) -> bool:
        """Whether a file tool's write to this path is asked about every time.

        Outside git's folders, each name that it looks for must also match `obeyed.TELLING_NAMES`.
        """
        if self.git_obeys(path) or self.settings_root(path) or self.is_rebase_file(path):
            return True
        in_project = within(path, self.project)
        return in_project and (path.lower().endswith("/moh.json") or nested_git_obeys(path[len(self.project) :]))

    def who_obeys(self, path: str) -> str:
        """In words, for a path that it protects."""
        return "another program" if self.settings_root(path) else "git or moh"

    def settings_root(self, path: str) -> str | None:
        """The file or folder of an editor's, a hook manager's or an agent's settings that this path is, or lies in."""
        if not within(path, self.project):
            return None
        if root := obeyed.settings_root(path[len(self.project) :]):
            return self.project + root
        if not self.is_named(path):
            return None
        return next(name for name in self.named if _within_any_ignoring_case(path, (name,)))

    def is_named(self, path: str) -> bool:
        return _within_any_ignoring_case(path, self.named)

    def is_rebase_file(self, path: str) -> bool:
        return obeyed.is_rebase_file(path) and any(within(path, folder) for folder in (self.project, *self.git_dirs))

    def protected_root(self, path: str) -> str:
        """What one question about this protected path covers."""
        if root := self.settings_root(path):
            return root
        if found := re.match(r"(?s).*?/\.git/(?:worktrees/[^/]+|modules)(?=/)|.*/hooks(?=/)", path):
            return found[0] if len(found[0]) > len(self.project) or not within(path, self.project) else path
        return next((name for name in self.protected if within(path, name)), path)

    def git_obeys(self, path: str) -> bool:
        """Whether git obeys this path in this repository or one of its submodules."""
        if _within_any_ignoring_case(path, self.protected):
            return True
        path = path.lower()
        for folder in self.git_dirs:
            if within(path, folder.lower()) and (
                len(path) == len(folder) or _OBEYED_IN_GIT_DIR.fullmatch(path, len(folder) + 1)
            ):
                return True
        return False


def nested_git_obeys(path: str) -> bool:
    """Whether git would obey this path in a repository nested in the project: one `git add` makes it a submodule."""
    path = path.lower()
    return "/.git" in path and any(
        found.end() == len(path) or _OBEYED_IN_GIT_DIR.fullmatch(path, found.end() + 1)
        for found in re.finditer(r"/\.git(?=/|\Z)", path)
    )
