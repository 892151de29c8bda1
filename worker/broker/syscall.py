"""System calls that the filter has paused, and the ways to answer one (see seccomp_unotify(2)).

A caller can rewrite its memory while it waits, so what is read from there is a copy to act on.
CONTINUE is sound only where the check rested on registers alone, or where Landlock backs it.
"""

import errno
import fcntl
import os
import resource
import struct
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from msgspec import Struct

from moh.worker.broker.cores import Cores
from moh.worker.confine import kernel

_RECV, _SEND, _ADDFD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_ID_VALID = 0x40082102
_NOTIFICATION, _RESPONSE, _NEW_FD = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI"), struct.Struct("Q4I")
_BLANK = bytes(_NOTIFICATION.size)
_SETFD = 1
PATH_MAX = 4096
_USUAL_TEXT = 256  # Bytes that are read at a time.


class Disposition(Enum):
    CONTINUE = auto()  # The kernel runs the call as the caller made it.
    ANSWERED = auto()  # The handler has answered, or has left that to a thread.


Result = int | Disposition  # As in the kernel, an error is its number, negated. Handlers may also raise it.
Handler = Callable[..., Result]  # Takes the call and its six arguments.


class Denied(PermissionError):
    """A refusal that the person and the model are told about."""

    def __init__(self, what: str, remedy: str) -> None:
        super().__init__(errno.EACCES, what)
        self.what, self.remedy = what, remedy


class Wait(Exception):
    """The handler cannot answer yet, and has changed nothing. Other calls go on while `until` blocks on a thread."""

    def __init__(self, until: Callable[[], object]) -> None:
        self.until = until


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def signed(argument: int) -> int:
    """A register as a C `int`."""
    return (argument + 0x80000000 & 0xFFFFFFFF) - 0x80000000


def known_flags(argument: int, known: int) -> int:
    """A register as flags. The kernel refuses those that it does not know, and so must whoever acts for it."""
    if (flags := argument & 0xFFFFFFFF) & ~known:
        raise failure(errno.EINVAL)
    return flags


def _open_status(pid: int) -> int:
    return os.open(f"/proc/{pid}/status", os.O_RDONLY)


def _field(status: int, name: bytes) -> bytes:
    return os.pread(status, 512, 0).partition(b"\n%s:\t" % name)[2].partition(b"\n")[0]


class Listener:
    """Make it on the thread that receives the calls."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.memory = kernel.MemoryReader()
        self._status = 0, _open_status(os.getpid())  # A thread, and its open status file.
        self.cores: Cores | None = None
        with suppress(OSError):  # From Linux 6.6: caller and broker take turns on one core, which is faster.
            fcntl.ioctl(fd, _SET_FLAGS, 1)
            self.cores = Cores()

    def umask_of(self, pid: int) -> int:
        """For handlers, which run one at a time. One thread usually makes many files, so its status stays open."""
        latest, status = self._status
        if pid == latest:
            try:
                return int(_field(status, b"Umask"), 8)
            except ProcessLookupError:  # That thread has ended, and this one has its number.
                pass
        self._status = pid, _open_status(pid)
        os.close(status)
        return int(_field(self._status[1], b"Umask"), 8)

    def receive(self) -> "Syscall":
        while True:
            try:
                fields = _NOTIFICATION.unpack(fcntl.ioctl(self.fd, _RECV, _BLANK))
            except (FileNotFoundError, InterruptedError):  # The caller died first.
                continue
            if self.cores:
                self.cores.tick()
            return Syscall(self, fields[0], fields[1], fields[2], fields[3:])


class Syscall(Struct, eq=False, gc=False):
    _listener: Listener
    _id: int
    pid: int  # Of a thread.
    number: int
    arguments: tuple[int, ...]
    has_waited: bool = False

    def read(self, address: int, size: int) -> bytes:
        if size > kernel.MemoryReader.CAPACITY:
            raise failure(errno.E2BIG)
        data = self._listener.memory.read(self.pid, address, size)
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def text(self, address: int, limit: int = PATH_MAX) -> str:
        data, at = b"", address
        while at - address < limit:
            size = min(_USUAL_TEXT, kernel.PAGE - at % kernel.PAGE)  # The next page may not be mapped.
            data += self._listener.memory.read(self.pid, at, size)
            if (end := data.find(0, 0, limit)) >= 0:
                return data[:end].decode("utf-8", "surrogateescape")
            at += size
        raise failure(errno.ENAMETOOLONG)

    def status(self, field: bytes) -> bytes:
        """A field of the caller's /proc/PID/status."""
        fd = _open_status(self.pid)
        try:
            return _field(fd, field)
        finally:
            os.close(fd)

    @property
    def process(self) -> int:
        return int(self.status(b"Tgid"))

    def is_waiting(self) -> bool:
        try:
            fcntl.ioctl(self._listener.fd, _ID_VALID, struct.pack("Q", self._id))
        except FileNotFoundError:
            return False
        return True

    def is_signalled(self) -> bool:
        """Whether the caller has a signal to handle. One moves it from an interruptible sleep to a killable one."""
        return self.status(b"State").startswith(b"D")

    def require_room(self, count: int) -> None:
        """Fails unless the caller can take this many descriptors, since one that it has got cannot be taken back."""
        limit, table = resource.prlimit(self.pid, resource.RLIMIT_NOFILE)[0], f"/proc/{self.pid}/fd"
        if limit < count or any(os.path.lexists(f"{table}/{fd}") for fd in range(limit - count, limit)):
            used = sum(int(fd) < limit for fd in os.listdir(table))
            if used + count > limit:
                raise failure(errno.EMFILE)

    def write(self, *pieces: tuple[int, bytes]) -> None:
        """Puts each piece at its address in the caller's memory."""
        memory = os.open(f"/proc/{self.pid}/mem", os.O_WRONLY)
        try:
            # While the caller waits, its pid is no other process's.
            if not self.is_waiting() or any(os.pwrite(memory, data, address) < len(data) for address, data in pieces):
                raise failure(errno.EFAULT)
        except (OSError, OverflowError):
            raise failure(errno.EFAULT) from None
        finally:
            os.close(memory)

    def adopt_umask(self) -> None:
        os.umask(self._listener.umask_of(self.pid))

    def answer(self, result: Result) -> None:
        if isinstance(result, int):
            response = _RESPONSE.pack(self._id, result, result if result < 0 else 0, 0)
        elif result is Disposition.CONTINUE:
            response = _RESPONSE.pack(self._id, 0, 0, 1)
        else:
            return
        try:
            fcntl.ioctl(self._listener.fd, _SEND, response)
        except FileNotFoundError:  # The caller was killed.
            return

    def answer_with(self, work: Callable[[], Result]) -> None:
        try:
            result = work()
        except OSError as error:
            self.answer(-(error.errno or errno.EIO))
        else:
            self.answer(result)

    def _add(self, fd: int, how: int, number: int, flags: int) -> int:
        request = bytearray(_NEW_FD.pack(self._id, how, fd, number, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener.fd, _ADDFD, request))

    def add(self, fd: int, flags: int) -> int:
        """Copies a descriptor into the caller, and returns its number there."""
        cores = self._listener.cores
        own = cores.hold(self.pid) if cores else None
        try:
            return self._add(fd, 0, 0, flags)
        finally:
            if own:
                Cores.release(self.pid, own)

    def give(self, fd: int, flags: int) -> int:
        """Like `add`, and closes it here before the caller runs on.

        The kernel could add it and answer in one step. But the copy here would then outlive the caller's close, and
        keep its `flock`, or keep a file that it wrote from being executed.
        """
        try:
            return self.add(fd, flags)
        finally:
            os.close(fd)

    def replace(self, number: int, fd: int, flags: int) -> None:
        """Puts this descriptor in place of one of the caller's."""
        self._add(fd, _SETFD, number, flags)
