"""open(2): the warden opens the file that it checked, and hands the caller the descriptor."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from moh.policy.fence import within
from moh.worker import kernel
from moh.worker.jail.walls import Access, Walls
from moh.worker.warden import processes
from moh.worker.warden.calls import Call, Handler, Outcome, Result, failure
from moh.worker.warden.fifos import Fifos
from moh.worker.warden.guard import Guard
from moh.worker.warden.lookup import Lookup, Target, at

_PTMX, _TTY, _TERMINAL_MAJOR, _TIOCGPTN = os.makedev(5, 2), os.makedev(5, 0), 136, 0x80045430
_CHANGES = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC


def without_setuid(mode: int) -> int:
    """A set-user-ID program would lend the person's rights to every other user of the machine."""
    return mode & 0o3777


@contextmanager
def folder_of(target: Target) -> Iterator[tuple[int, str]]:
    folder, _, name = target.path.rpartition("/")
    fd = kernel.pin(folder or "/", os.O_DIRECTORY)
    try:
        yield fd, name
    finally:
        os.close(fd)


class Opens:
    def __init__(self, walls: Walls, lookup: Lookup, guard: Guard, stand_ins: dict[str, str], namespaces: bool) -> None:
        self._lookup, self._guard, self._namespaces = lookup, guard, namespaces
        self._stand_ins = {} if namespaces else stand_ins  # A view of its own has them mounted.
        self._fifos = Fifos()
        self._terminals: dict[str, Target] = {}
        # Where most reads go, and nothing is stood in for: Landlock can judge these alone.
        plain = [path for path in walls.having(Access.READ) if not within(path, "/etc")] + ["/lib", "/lib64"]
        self._left_to_landlock = tuple(f"{path}/" for path in plain) if walls.landlock_suffices else ()
        # And these, once it is known that no link leads out of them to something that only the warden may open.
        own = [path for path in walls.having(Access.WRITE) if not within(path, "/dev")]
        self._granted_whole = tuple(f"{path}/" for path in own) if walls.landlock_suffices else ()

    def handlers(self) -> dict[str, Handler]:
        cwd, create = kernel.AT_FDCWD, os.O_CREAT | os.O_WRONLY | os.O_TRUNC
        return {
            "openat": self.open,
            "open": lambda call, path, flags, mode, *_: self.open(call, cwd, path, flags, mode),
            "creat": lambda call, path, mode, *_: self.open(call, cwd, path, create, mode),
        }

    def open(self, call: Call, folder: int, address: int, flags: int, mode: int, *_: int) -> Result:
        flags &= 0x7FFFFFFF
        path = call.text(address)
        # Landlock cannot let a folder be listed if something in it is hidden.
        if not flags & (_CHANGES | os.O_DIRECTORY) and path.startswith(self._left_to_landlock):
            return Outcome.CONTINUE
        path = self._lookup.absolute(call, folder, path)
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        with self._lookup.target(call, path, follow=not (exclusive or flags & os.O_NOFOLLOW)) as target:
            if target.stat is None:
                if not flags & os.O_CREAT:
                    raise failure(errno.ENOENT)
                if path[-1] == "/":
                    raise failure(errno.EISDIR)
                return self._create(call, target, flags, mode)
            if not flags & _CHANGES and target.path.startswith(self._granted_whole):
                return Outcome.CONTINUE
            if exclusive:
                raise failure(errno.EEXIST)
            if flags & os.O_CREAT and target.kind == stat.S_IFDIR:
                raise failure(errno.EISDIR)
            if flags & os.O_TMPFILE == os.O_TMPFILE:
                self._guard.changing(call, Target(f"{target.path}/#unnamed", None))
                call.adopt_umask()
                return call.give(os.open(target.handle, flags & ~os.O_NOFOLLOW, without_setuid(mode)), flags)
            if target.kind == stat.S_IFCHR and (result := self._terminal(call, target, flags)) is not None:
                return result
            return self._existing(call, target, flags)

    def _create(self, call: Call, target: Target, flags: int, mode: int) -> Result:
        if flags & os.O_ACCMODE != os.O_WRONLY:
            self._guard.reading(call, target)
        if target.path.endswith("/.git/config") and not self._guard.obeyed_here(target.path):
            if self._guard.obeyed_in_nested(target.path):
                flags &= ~os.O_ACCMODE  # libgit2 begins with an empty one. Content comes by rename, and is read first.
            self._guard.changing(call, target, inert=True)
        else:
            self._guard.changing(call, target)
        call.adopt_umask()
        with folder_of(target) as (folder, name):
            fd = os.open(name, flags | os.O_EXCL | os.O_NOCTTY, without_setuid(mode), dir_fd=folder)
        self._guard.note_made(target.path)
        return call.give(fd, flags)

    def _existing(self, call: Call, target: Target, flags: int) -> Result:
        if flags & os.O_ACCMODE != os.O_WRONLY:
            self._guard.reading(call, target)
        if flags & (os.O_ACCMODE | os.O_TRUNC):
            self._guard.changing(call, target)
        elif (text := self._stand_ins.get(target.path)) is not None:
            stand_in = os.memfd_create("stand-in")
            os.pwrite(stand_in, text.encode(), 0)
            return call.give(stand_in, flags)
        if target.kind == stat.S_IFIFO and not target.nameless:  # A pipe with no name never waits.
            return self._fifos.open(call, target, flags)
        return call.give(_reopen(target.handle, flags), flags)

    def _terminal(self, call: Call, target: Target, flags: int) -> Result | None:
        """Commands may make terminals and use those. The person's own are out of reach."""
        assert target.stat
        device, path = target.stat.st_rdev, target.path
        if device not in (_PTMX, _TTY) and os.major(device) != _TERMINAL_MAJOR:
            return None
        if self._namespaces and flags & os.O_ACCMODE and not flags & os.O_TRUNC:
            return Outcome.CONTINUE  # All in view are the jail's, and Landlock lets it write nothing else.
        if device == _PTMX:
            master = _reopen(target.path, flags)
            path = f"/dev/pts/{memoryview(fcntl.ioctl(master, _TIOCGPTN, bytes(4))).cast('I')[0]}"
            with self._terminals.pop(path, Target(path, None)):
                self._terminals[path] = at(path)  # Held, so that a later terminal with this number is not mistaken.
            return call.give(master, flags)
        if device == _TTY:
            caller = processes.inspect(call.pid)
            if not (caller and caller.terminal):
                raise failure(errno.ENXIO)
            path = f"/dev/pts/{os.minor(caller.terminal)}"
        if path in self._terminals:
            return call.give(_reopen(self._terminals[path].handle, flags), flags)
        if self._namespaces:
            return call.give(_reopen(path, flags), flags)
        raise failure(errno.EACCES)


def _reopen(handle: str, flags: int) -> int:
    return os.open(handle, flags & ~(os.O_NOFOLLOW | os.O_CREAT) | os.O_NOCTTY)
