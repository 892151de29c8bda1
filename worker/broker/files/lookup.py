"""Resolving a caller's path to the one real name that is then both checked and used.

No command can change a name in between, since the broker handles one call at a time.
Against changes from outside, the name is used only through `kernel.pin`, which follows no link.
"""

import errno
import os
import re
import stat
from collections.abc import Sequence
from typing import Self

from moh.policy.access import FileKind
from moh.worker.broker.inspections import Inspections
from moh.worker.broker.syscall import Syscall, failure, signed
from moh.worker.confine import kernel
from moh.worker.process.processes import Runners

_MAX_LINKS = 40
_OF_A_PROCESS = re.compile(r"/proc/(\d+)(?:/|\Z)")
_DELETED = " (deleted)"  # What the kernel adds to the last name of a file that has lost it.
_DOTS = ("", ".", "..")
_IDLE_STEPS = re.compile(r"/(?:\.?/)+(?=[^/])")  # Before a name, `//` and `/./` mean no more than `/`.


def process_behind(path: str) -> int | None:
    found = _OF_A_PROCESS.match(path)
    return int(found[1]) if found else None


def self_path(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


def reopen(handle: str, flags: int) -> int:
    return os.open(handle, flags & ~(os.O_NOFOLLOW | os.O_CREAT) | os.O_NOCTTY)


class Resolved:
    """What a path names, held by an O_PATH descriptor if it exists."""

    __slots__ = ("aliases", "fd", "kind", "path", "stat", "unlinked")

    def __init__(self, path: str, fd: int | None) -> None:
        self.path, self.fd = path, fd
        self.aliases: Sequence[str] = ()  # How it was named at each link on the way.
        self.stat = None if fd is None else os.fstat(fd)
        self.kind = None if self.stat is None else stat.S_IFMT(self.stat.st_mode)
        self.unlinked = False  # It was reached through a descriptor, and `path` no longer leads to it.

    @property
    def file_kind(self) -> FileKind:
        if self.stat is None:
            return FileKind.MISSING
        if stat.S_ISDIR(self.stat.st_mode):
            return FileKind.FOLDER
        return FileKind.FILE if self.stat.st_size else FileKind.EMPTY

    @property
    def nameless(self) -> bool:
        """A pipe, a socket or a memfd, reached through /proc/PID/fd."""
        return self.path[0] != "/" or (self.unlinked and self.path.startswith("/memfd:"))

    @property
    def handle(self) -> str:
        """A path that leads to this very file, whatever is renamed meanwhile."""
        if self.fd is None:
            raise failure(errno.ENOENT)
        return self_path(self.fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.fd is not None:
            os.close(self.fd)


class FolderEntry(Resolved):
    """A name in a folder, to be made, removed or renamed. A link under that name is not followed."""

    __slots__ = ("folder", "name")

    def __init__(self, path: str, folder: int, name: str) -> None:
        """`name` is as the caller spelled it, so that the kernel makes of a final slash what it would have."""
        self.folder, self.name = folder, name
        try:
            super().__init__(path, os.open(name.rstrip("/") or ".", os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        except FileNotFoundError:
            super().__init__(path, None)
        except OSError:
            os.close(folder)
            raise

    @property
    def above(self) -> tuple[int, str]:
        """Its folder, with that one's path."""
        return self.folder, self.path.rpartition("/")[0]

    @property
    def is_dots(self) -> bool:
        """Whether it is `.`, `..` or the root, with which no such call succeeds."""
        return self.name.rstrip("/") in _DOTS

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        os.close(self.folder)


def at(path: str) -> Resolved:
    """For a path that is already resolved."""
    try:
        return Resolved(path, kernel.pin(path, os.O_NOFOLLOW))
    except FileNotFoundError:
        return Resolved(path, None)


def is_there(path: str) -> bool:
    """A quick look that follows no link. After a no, the path may be there all the same."""
    if (fd := kernel.try_pin(path, os.O_NOFOLLOW)) >= 0:
        os.close(fd)
    return fd >= 0


def entry_at(path: str) -> FolderEntry:
    """For a path that is already resolved."""
    folder, _, name = path.rpartition("/")
    return FolderEntry(path, kernel.pin(folder or "/", os.O_DIRECTORY), name)


class NoFolder(FileNotFoundError):
    """The folder of this path is not there, or is not in the jail's view."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.ENOENT, os.strerror(errno.ENOENT))
        self.path = path


class Lookup:
    def __init__(self, runners: Runners, inspections: Inspections) -> None:
        self._runners, self._inspections = runners, inspections

    def may_access_process(self, call: Syscall, pid: int) -> bool:
        """The broker's view of /proc is wider than a command's may be: it includes moh's own processes."""
        if pid == call.pid or (self._runners.is_command(pid) and not self._runners.is_runner_code(pid)):
            return True
        return pid == call.process

    def absolute(self, call: Syscall, folder: int, path: str) -> str:
        if not path:
            raise failure(errno.ENOENT)
        if path[0] != "/":
            path = f"{self._folder_name(call, folder)}/{path}"
        return _IDLE_STEPS.sub("/", path) if "//" in path or "/./" in path else path

    def _folder_name(self, call: Syscall, folder: int) -> str:
        link = _link_to(call, folder)
        try:
            base = _name_behind(link)
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        if base[0] != "/":
            raise failure(errno.ENOTDIR)
        return link if base.endswith(_DELETED) else base.rstrip("/")

    def descriptor(self, call: Syscall, fd: int) -> Resolved:
        """For fchmod and the like, which take no O_PATH descriptor."""
        try:
            link = f"/proc/{call.pid}/fd/{signed(fd)}"
            if os.lstat(link).st_mode & (stat.S_IRUSR | stat.S_IWUSR):
                return _through(link)
        except FileNotFoundError:
            pass
        raise failure(errno.EBADF)

    def named(self, call: Syscall, folder: int, path: str, flags: int, *, follow: bool) -> Resolved:
        """For the arguments of an *at call."""
        if path or not flags & kernel.AT_EMPTY_PATH:
            return self.target(call, self.absolute(call, folder, path), follow=follow)
        try:
            return _through(_link_to(call, folder))
        except FileNotFoundError:
            raise failure(errno.EBADF) from None

    def target(self, call: Syscall, path: str, *, follow: bool, creating: bool = False) -> Resolved:
        """Resolves an absolute path as the kernel would for the caller."""
        if _is_plain(path):
            if (fd := kernel.try_pin(path, 0 if follow else os.O_NOFOLLOW)) >= 0:
                return Resolved(path, fd)
            if fd == -errno.ENOENT:
                return Resolved(path, None)
            if fd != -errno.ELOOP:
                raise failure(-fd)
        return self._walk(call, path, follow, creating)

    def entry(self, call: Syscall, folder: int, path: str) -> FolderEntry:
        path = self.absolute(call, folder, path)
        above, _, last = path.rstrip("/").rpartition("/")
        name = path[len(above) + 1 :] if last else ""
        if _is_plain(above):
            try:
                return FolderEntry(f"{above}/{last}", kernel.pin(above or "/", os.O_DIRECTORY), name)
            except FileNotFoundError:
                raise NoFolder(f"{above}/{last}") from None
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
        with self._walk(call, f"{above}/", follow=True, creating=False) as parent:
            real = f"{parent.path.rstrip('/')}/{last}"
            if parent.fd is None:
                raise NoFolder(real)
            entry = FolderEntry(real, os.dup(parent.fd), name)
            entry.aliases = [f"{alias}/{last}" for alias in parent.aliases]
            return entry

    def _walk(self, call: Syscall, path: str, follow: bool, creating: bool) -> Resolved:
        real, pending, aliases = "", path.split("/")[::-1], list[str]()
        while pending:
            name = pending.pop()
            if name in _DOTS:
                # The kernel says whether this is a folder, and may be searched. Only slashes may follow a new name.
                if name or os.path.lexists(real):
                    os.stat(f"{real}/{name and '.'}")
                real = real.rpartition("/")[0] if name == ".." else real
                continue
            if creating and pending and not any(pending):
                os.stat(f"{real}/.")
                raise failure(errno.EISDIR)
            step = f"{real}/{name}"
            link = self._link(call, step) if pending or follow else None
            if link is None:
                real = step
                continue
            aliases.append(os.path.normpath("/".join([step, *pending[::-1]])))
            if len(aliases) > _MAX_LINKS:
                raise failure(errno.ELOOP)
            if process_behind(step):
                if not pending:
                    return _through(step)
                if link[0] != "/" and "/fd/" in step:  # A pipe or a socket.
                    raise failure(errno.ENOTDIR)
                if link.endswith(_DELETED) and not is_named(link, os.stat(f"{step}/")):
                    # A folder that was removed holds nothing, but still has its parent.
                    while pending and pending[-1] in ("", "."):
                        pending.pop()
                    if not pending:
                        return _through(step)
                    if pending.pop() != "..":
                        raise failure(errno.ENOENT)
                    link = f"{link.rpartition('/')[0]}/"
            pending += link.split("/")[::-1]
            real = "" if link[0] == "/" else real
        target = at(real or "/")
        target.aliases = aliases
        return target

    def _link(self, call: Syscall, path: str) -> str | None:
        if path == "/proc/self":
            return str(call.process)
        if path == "/proc/thread-self":
            return f"{call.process}/task/{call.pid}"
        try:
            link = os.readlink(path)
        except OSError:
            return None
        if (pid := process_behind(path)) is not None:
            if not self.may_access_process(call, pid):
                return None
            self._inspections.require_own_process(call, pid, "contact")
            return _name_behind(path)
        if _is_planted(path):
            raise failure(errno.EACCES)
        return link


def _is_plain(path: str) -> bool:
    """Whether the path is its own real name, unless there is a link on the way."""
    return not (path.endswith(("/", ".")) or "//" in path or "/./" in path or "/../" in path)


def _is_planted(link: str) -> bool:
    """Another user's link in a folder such as /tmp, which the kernel does not follow (`fs.protected_symlinks`)."""
    if (owner := os.lstat(link).st_uid) == os.geteuid():
        return False
    folder = os.stat(os.path.dirname(link))
    return folder.st_uid != owner and folder.st_mode & 0o1002 == 0o1002


def _link_to(call: Syscall, folder: int) -> str:
    folder = signed(folder)
    return f"/proc/{call.pid}/cwd" if folder == kernel.AT_FDCWD else f"/proc/{call.pid}/fd/{folder}"


def _name_behind(magic_link: str) -> str:
    """What has been moved out of the mount that it was opened on has no path in the view. The kernel says `/`."""
    if (name := os.readlink(magic_link)) in ("/", f"/{_DELETED}") and not is_named(name, os.stat(magic_link)):
        raise failure(errno.ENOENT)
    return name


def _through(magic_link: str) -> Resolved:
    """What a link such as /proc/PID/fd/N leads to. Its name is read from our own descriptor, which cannot change."""
    fd = os.open(magic_link, os.O_PATH)
    target = Resolved("", fd)
    try:
        target.path = _name_behind(self_path(fd))
    except OSError:
        os.close(fd)
        raise
    if target.path.endswith(_DELETED) and not is_named(target.path, os.fstat(fd)):
        target.path, target.unlinked = target.path.removesuffix(_DELETED), True
    return target


def is_named(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.lstat(path), status)
    except OSError:
        return False
