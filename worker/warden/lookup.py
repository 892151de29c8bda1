"""Resolving a caller's path to the one real name that is then both checked and used.

No command can change a name in between, since every such change waits its turn in the same thread.
Against changes from outside, the name is used only through `kernel.pin`, which follows no link.
"""

import errno
import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType

from moh.worker import kernel
from moh.worker.warden.calls import Call, failure, signed
from moh.worker.warden.processes import Lanes

_MAX_LINKS = 40
_OF_A_PROCESS = re.compile(r"/proc/(\d+)(?:/|\Z)")


def process_behind(path: str) -> int | None:
    found = _OF_A_PROCESS.match(path)
    return int(found[1]) if found else None


def self_path(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


class Target:
    """What a path names, held by an O_PATH descriptor if it exists."""

    __slots__ = ("aliases", "fd", "path", "stat")

    def __init__(self, path: str, fd: int | None) -> None:
        self.path, self.fd = path, fd
        self.aliases: Sequence[str] = ()  # How it was named at each link on the way.
        self.stat = None if fd is None else os.fstat(fd)

    @property
    def kind(self) -> int | None:
        return self.stat and stat.S_IFMT(self.stat.st_mode)

    @property
    def nameless(self) -> bool:
        """A pipe, a socket or a memfd, reached through /proc/PID/fd."""
        return self.path[0] != "/" or (self.path.startswith("/memfd:") and bool(self.stat and not self.stat.st_nlink))

    @property
    def handle(self) -> str:
        """A path that leads to this very file, whatever is renamed meanwhile."""
        if self.fd is None:
            raise failure(errno.ENOENT)
        return self_path(self.fd)

    def __enter__(self) -> "Target":
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if self.fd is not None:
            os.close(self.fd)


def at(path: str) -> Target:
    """For a path that is already resolved."""
    try:
        return Target(path, kernel.pin(path, os.O_NOFOLLOW))
    except FileNotFoundError:
        return Target(path, None)


class Lookup:
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes

    def may_inspect(self, call: Call, pid: int) -> bool:
        """The warden's view of /proc is wider than a command's may be: it includes the warden."""
        return pid == call.pid or self._lanes.is_command(pid) or pid == call.process

    def absolute(self, call: Call, folder: int, path: str) -> str:
        if not path:
            raise failure(errno.ENOENT)
        if path[0] == "/":
            return path
        folder = signed(folder)
        try:
            base = os.readlink(
                f"/proc/{call.pid}/cwd" if folder == kernel.AT_FDCWD else f"/proc/{call.pid}/fd/{folder}"
            )
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        if base[0] != "/":
            raise failure(errno.ENOTDIR)
        return f"{base.rstrip('/')}/{path}"

    def descriptor(self, call: Call, fd: int) -> Target:
        try:
            return _through(f"/proc/{call.pid}/fd/{signed(fd)}")
        except FileNotFoundError:
            raise failure(errno.EBADF) from None

    def named(self, call: Call, folder: int, address: int, flags: int, *, follow: bool) -> Target:
        """For the arguments of an *at call."""
        path = call.text(address)
        if not path and flags & kernel.AT_EMPTY_PATH:
            if signed(folder) != kernel.AT_FDCWD:
                return self.descriptor(call, folder)
            path = "."
        return self.target(call, self.absolute(call, folder, path), follow=follow)

    def target(self, call: Call, path: str, *, follow: bool) -> Target:
        """Resolves an absolute path as the kernel would for the caller."""
        if path[-1] != "/" and "//" not in path and "/./" not in path and "/../" not in path and path[-1] != ".":
            try:
                return Target(path, kernel.pin(path, 0 if follow else os.O_NOFOLLOW))
            except FileNotFoundError:
                return Target(path, None)
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
        return self._walk(call, path, follow)

    def entry(self, call: Call, path: str) -> Target:
        """The name in a folder that is to be made, removed or renamed."""
        bare = path.rstrip("/") or "/"
        target = self.target(call, bare, follow=False)
        if target.stat and bare != path and target.kind != stat.S_IFDIR:
            with target:
                raise failure(errno.ENOTDIR)
        return target

    def _walk(self, call: Call, path: str, follow: bool) -> Target:
        real, pending, aliases = "", path.split("/")[::-1], list[str]()
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                # A final slash may follow a name that is not there yet; a dot may not.
                if (name or os.path.lexists(real)) and not stat.S_ISDIR(os.stat(real or "/").st_mode):
                    raise failure(errno.ENOTDIR)
                real = real.rpartition("/")[0] if name == ".." else real
                continue
            step = f"{real}/{name}"
            link = self._link(call, step) if pending or follow else None
            if link is None:
                real = step
                continue
            aliases.append(os.path.normpath("/".join([step, *pending[::-1]])))
            if len(aliases) > _MAX_LINKS:
                raise failure(errno.ELOOP)
            if not pending and process_behind(step):
                return _through(step)
            pending += link.split("/")[::-1]
            real = "" if link[0] == "/" else real
        target = at(real or "/")
        target.aliases = aliases
        return target

    def _link(self, call: Call, path: str) -> str | None:
        if path == "/proc/self":
            return str(call.process)
        if path == "/proc/thread-self":
            return f"{call.process}/task/{call.pid}"
        with suppress(OSError):
            link = os.readlink(path)
            if (pid := process_behind(path)) is None or self.may_inspect(call, pid):
                return link
        return None


def _through(magic_link: str) -> Target:
    """What a link such as /proc/PID/fd/N leads to. Its name is read from our own descriptor, which cannot change."""
    fd = os.open(magic_link, os.O_PATH)
    target = Target(os.readlink(self_path(fd)), fd)
    with suppress(OSError):
        if os.path.samestat(os.lstat(target.path), os.fstat(fd)):
            return target
    target.path = target.path.removesuffix(" (deleted)")
    return target
