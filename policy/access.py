"""What may be done to a path. The gate, the broker and search all ask `FilePolicy.denial`, and nothing else decides.

In order: a deny rule refuses, the fence refuses, what is protected is refused, and so is destroying a file that
may not be read. The gate can ask the person to lift all but the first, for one step.
Not hidden: a denied file's name and metadata, which git needs to see it as unchanged.
"""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cached_property, lru_cache

from msgspec import Struct

from moh.policy import gitconfig, obeyed
from moh.policy.fence import Fence, Zone, nested_git_obeys, within
from moh.policy.paths import FileTool, PathRules
from moh.policy.rules import Effect, Rule

_SAMPLE_HOOK = re.compile(r"/\.git/hooks/[^/]+\.sample\Z")
_KERNELS_OWN = re.compile(r"/proc/|/dev/(?!shm/)")
_MAX_KNOWN_FOLDERS = 4096


class Access(Enum):
    NONE = auto()
    READ = auto()
    WRITE = auto()


class Use(Enum):
    READ = auto()
    WRITE = auto()  # Create it, or change its content.
    EDIT = auto()  # Change a part of its content, as the edit tool does.
    CREATE_EMPTY = auto()  # Create it, and write nothing.
    MAKE_FOLDER = auto()
    ALTER = auto()  # Change its mode, owner, times or attributes.
    REMOVE = auto()
    PLACE = auto()  # Give its name to a link, or to something that was made elsewhere.
    MOVE_ALONG = auto()  # Give its name to a part of a folder that moves whole inside the project.
    REROUTE = auto()  # Change where the names below it lead, by placing or removing a link or a whole folder.


class Actor(Enum):
    COMMAND = auto()  # Any program, at the moment of its system call.
    SHELL_REDIRECT = auto()  # A `>` or `<` in shell text, before the text runs.
    TOOL = auto()


class FileKind(Enum):
    MISSING = auto()
    FOLDER = auto()
    EMPTY = auto()  # It has no content to lose: an empty file, a pipe or a device.
    FILE = auto()


class File(Struct, frozen=True):
    path: str  # Absolute and resolved.
    kind: FileKind = FileKind.FILE
    aliases: Sequence[str] = ()  # The names that led to it through symbolic links.
    access: Access | None = None  # In place of what the roots say, where a name alone does not tell.
    is_cleared: bool = False  # Its protection does not count for this one use: the content was judged, or allowed.


class Cause(Enum):
    RULE = auto()
    OUTSIDE = auto()
    PROTECTED = auto()
    UNREADABLE = auto()  # It would destroy content that a rule keeps from being read.


class Denial(Struct, frozen=True):
    cause: Cause
    rule: Rule | None = None


class Bounds(Struct, frozen=True):
    """What one jail may touch."""

    fenced: bool
    roots: dict[str, Access] = {}  # The longest root that holds a path decides.
    system: frozenset[str] = frozenset()  # The roots that hold the system and the toolchains.
    granted: tuple[str, ...] = ()  # What the person opened for this one step.

    def root_of(self, path: str) -> str | None:
        while path:
            if path in self.roots:
                return path
            path = path[: path.rindex("/")]
        return "/" if "/" in self.roots else None

    def access(self, path: str) -> Access:
        root = self.root_of(path)
        return Access.NONE if root is None else self.roots[root]

    def having(self, *kinds: Access) -> list[str]:
        return [path for path, access in self.roots.items() if access in kinds]


class FilePolicy:
    def __init__(self, rules: Iterable[Rule], fence: Fence, bounds: Bounds) -> None:
        self.rules, self.fence, self.bounds = PathRules(rules, fence), fence, bounds
        self.protected = [path.lower() for path in (*fence.protected, *fence.git_dirs, *fence.named)]
        # With no fence the root is `/`. Its `//` matches nothing, so only `denial` speaks for the rest of the host.
        self._readable_trees = tuple(f"{root}/" for root in bounds.having(Access.READ, Access.WRITE))
        self._closed_trees = tuple(f"{root}/" for root in (*bounds.having(Access.NONE), "/proc"))
        self._granted_trees = tuple(f"{root.rstrip('/')}/" for root in bounds.granted)
        self._listed_names = {path.rpartition("/")[2].lower() for path in (*self.protected, *bounds.roots, "/proc")}
        self._has_open_entries = lru_cache(_MAX_KNOWN_FOLDERS)(self._are_entries_open)

    def is_plainly_readable(self, names: Sequence[str]) -> bool:
        """A quick yes for most reads, by the resolved path and then its aliases. After a no, `denial` decides."""
        tree = f"{names[0]}/"
        is_open = tree.startswith(self._readable_trees) and not tree.startswith(self._closed_trees)
        return is_open and not self.rules.may_deny("read", names)

    def is_plainly_changeable(self, names: Sequence[str]) -> bool:
        """The same for a command's changes. It does not speak for `Use.REROUTE`."""
        if self.rules.may_deny_change(names):
            return False
        folder, _, name = names[0].rpartition("/")
        return (self._has_open_entries(folder) and not self._is_telling(name)) or self._lies_open_to_change(names[0])

    def _is_telling(self, name: str) -> bool:
        """Whether a file of this name may be treated otherwise than the files beside it."""
        return name.lower() in self._listed_names or self._telling_names.match(name) is not None

    @cached_property
    def _telling_names(self) -> re.Pattern[str]:
        return re.compile(obeyed.TELLING_NAMES)

    def _are_entries_open(self, folder: str) -> bool:
        """Whether all in this folder may be changed, but for telling names. In git's folders, many more names tell."""
        inside = f"{folder}/".lower()
        if "/.git/" in inside or any(within(inside, git_dir.lower()) for git_dir in self.fence.git_dirs):
            return False
        return not self._telling_names.match(folder.rpartition("/")[2]) and self._lies_open_to_change(folder)

    def _lies_open_to_change(self, path: str) -> bool:
        is_writable = self.bounds.access(path) is Access.WRITE and not f"{path}/".startswith(self._closed_trees)
        return is_writable and not self.fence.protects(path)

    def denial(self, use: Use, file: File, by: Actor = Actor.COMMAND) -> Denial | None:
        if use is Use.REROUTE:
            return Denial(Cause.PROTECTED) if self._leads_to_protected(file.path) and not file.is_cleared else None
        if use is Use.READ:
            if file.kind is not FileKind.FOLDER and (rule := self._deny("read", "read", file, by)):
                return Denial(Cause.RULE, rule)
            # Programs that walk down a path begin at the root.
            readable = (file.access or self.bounds.access(file.path)) is not Access.NONE or file.path == "/"
            return None if readable else Denial(Cause.OUTSIDE)
        if rule := self._deny_of_change(use, file, by):
            return Denial(Cause.RULE, rule)
        if use is Use.MAKE_FOLDER and any(within(path, file.path) for path in self.bounds.granted):
            return None
        if (file.access or self.bounds.access(file.path)) is not Access.WRITE:
            return Denial(Cause.OUTSIDE)
        if not file.is_cleared and self._is_protected(use, file, by):
            return Denial(Cause.PROTECTED)
        destroys = file.kind is FileKind.FILE and use is not Use.ALTER and file.path not in self.bounds.granted
        if destroys and (rule := self._deny("read", "read", file, by)):
            return Denial(Cause.UNREADABLE, rule)
        return None

    def is_installed_from(self, name: str, source: str) -> bool:
        """For two names of one file. A deny such as `*.pem` must not close a package cache by a dependency's name."""
        fence = self.fence
        return within(source, fence.private_home) and obeyed.is_in_dependencies(name.removeprefix(fence.project))

    def holds_a_root(self, folder: str) -> bool:
        """Whether the project, the private home or scratch space would go along, were this folder moved or removed."""
        roots = (self.fence.project, self.fence.private_home, self.fence.private_tmp)
        return self.bounds.fenced and any(within(root, folder) for root in roots) and not self._is_granted(folder)

    def guards_bare(self, folder: str) -> bool:
        """Whether a bare repository here is protected as one. A work tree's git folder is protected by its name."""
        fence = self.fence
        if not self.bounds.fenced or self._is_granted(folder) or not within(folder, fence.project):
            return False
        return not (fence.protects(f"{folder}/config") or obeyed.is_in_dependencies(folder[len(fence.project) :]))

    def accepts_content(self, path: str, old: str, new: str, *, bare: str | None = None) -> bool:
        """For git's own files, which may gain nothing that names a program. This repository must keep its remotes.

        `bare` is the bare repository whose file it is.
        """
        fence, (folder, _, name) = self.fence, path.rpartition("/")
        is_config = name in ("config", "config.worktree")
        if fence.git_obeys(path):
            is_own = is_config and folder in fence.git_dirs
            return is_own and gitconfig.is_harmless_change(old, new, fence.remotes, may_add_remotes=name == "config")
        if fence.is_rebase_file(path):
            return obeyed.rebase_gains_no_program(path, old, new)
        is_hook = "/hooks/" in path.removeprefix(bare or "").rpartition("/.git")[2].lower()
        return is_config and not is_hook and gitconfig.only_adds_inert(old, new)

    def _deny_of_change(self, use: Use, file: File, by: Actor) -> Rule | None:
        if use is Use.EDIT:  # It reads the file first, and whether its text matched would tell what the file holds.
            return self._deny("read", "read", file, by) or self._deny("edit", "edit", file, by)
        tool: FileTool = "write" if file.kind is FileKind.MISSING else "edit"
        # An edit allow does not permit overwriting. A command's edit and overwrite look alike.
        return self._deny(tool, tool if by is Actor.COMMAND else "write", file, by)

    def _deny(self, denied_as: FileTool, allowed_as: FileTool, file: File, by: Actor) -> Rule | None:
        """A deny matches any of the file's names, and an allow can beat it only by the resolved one."""
        names = (file.path, *file.aliases)
        if not self.rules.may_deny(denied_as, names):
            return None
        denies = []
        for name in names:
            any_depth = by is not Actor.COMMAND or self._is_the_persons(name, reading=denied_as == "read")
            matching = self.rules.denies(denied_as, name, any_depth=any_depth)
            if by is not Actor.TOOL and self.fence.zone(name) is Zone.SCRATCH:  # Few programs run without it.
                matching = [rule for rule in matching if rule.pattern]
            denies += matching
        rule = self.rules.winner(denies, allowed_as, file.path) if denies else None
        return rule if rule and rule.effect is Effect.DENY else None

    def _is_the_persons(self, path: str, *, reading: bool) -> bool:
        """`*.pem` is about the person's files, not the system's certificates, a package cache or a test's scratch."""
        zone, bounds = self.fence.zone(path), self.bounds
        if zone is Zone.PROJECT:
            return True
        if (zone is Zone.SCRATCH and bounds.fenced) or _KERNELS_OWN.match(path):
            return False
        # A folder that the person let in is theirs, also where it lies inside one of the system's.
        root = bounds.root_of(path) or "/"
        return not (reading and any(within(path, folder) and within(folder, root) for folder in bounds.system))

    def _is_granted(self, path: str) -> bool:
        return f"{path}/".startswith(self._granted_trees)

    def _is_protected(self, use: Use, file: File, by: Actor) -> bool:
        path, project = file.path, self.fence.project
        if not self.bounds.fenced or self._is_granted(path):
            return False
        if by is not Actor.COMMAND:
            return any(map(self.fence.protects, (path, *file.aliases)))
        if self.fence.git_obeys(path):
            return True
        if self.fence.settings_root(path):
            return use is not Use.MOVE_ALONG
        if self.fence.is_rebase_file(path):
            return use not in (Use.REMOVE, Use.MOVE_ALONG)
        return within(path, project) and nested_git_obeys(path[len(project) :]) and arms_nested(use, file)

    def _leads_to_protected(self, path: str) -> bool:
        if not self.bounds.fenced or self._is_granted(path):
            return False
        if within(path, self.fence.project) and obeyed.is_parent(path[len(self.fence.project) :]):
            return True
        if self.fence.is_rebase_file(f"{path}/git-rebase-todo"):
            return True
        return any(within(name, path.lower()) for name in self.protected) or self.fence.git_obeys(f"{path}/config")


def arms_nested(use: Use, file: File) -> bool:
    """Whether this use of a nested repository's config or hook could give git something to run."""
    if use in (Use.REMOVE, Use.MAKE_FOLDER, Use.MOVE_ALONG) or (use is Use.ALTER and file.kind is FileKind.FOLDER):
        return False
    # `git init` tries a chmod on the new config, and libgit2 begins with an empty one.
    if use in (Use.ALTER, Use.CREATE_EMPTY) and file.path.endswith("/.git/config"):
        return False
    return use is Use.PLACE or not _SAMPLE_HOOK.search(file.path)
