"""What a file is like at one moment, and copying its content."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from msgspec import Struct

MAX_HASHED = 16 << 20  # A larger file is known by its size and time.
_REMOTE = (b"nfs", b"nfs4", b"cifs", b"smb3")  # These refuse a lease unless the server has granted one.


class State(Struct, frozen=True, array_like=True):
    mode: int  # With the file's type.
    size: int
    mtime: int  # In nanoseconds.
    digest: bytes | None = None  # The hash of a file's content, or the text of a symbolic link.

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def same(one: State | None, other: State | None) -> bool:
    """None stands for no file. Of a folder only the mode counts."""
    if one is None or other is None:
        return one is other
    if one.mode != other.mode:
        return False
    if one.digest is not None and other.digest is not None:
        return one.digest == other.digest
    return not one.is_file or (one.size, one.mtime) == (other.size, other.mtime)


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def outline(path: str, status: os.stat_result) -> State:
    """Its state without reading its content."""
    text = os.readlink(os.fsencode(path)) if stat.S_ISLNK(status.st_mode) else None
    return State(status.st_mode, status.st_size, status.st_mtime_ns, text)


def examine(path: str, status: os.stat_result) -> tuple[State, bytes | None]:
    """Its state, and its content if that is small enough to hash and can be read."""
    if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_HASHED:
        with suppress(PermissionError), opened(path, status) as fd:
            content = os.read(fd, status.st_size)
            return holding(content, status), content
    return outline(path, status), None


def holding(content: bytes, status: os.stat_result) -> State:
    return State(status.st_mode, len(content), status.st_mtime_ns, sha256(content).digest())


def read_if_closed(path: str) -> tuple[os.stat_result, bytes] | tuple[None, None]:
    """For a regular file that is small enough to hash, and that surely has no writer."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None, None
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        status = os.fstat(fd)
        return (status, os.read(fd, status.st_size)) if status.st_size <= MAX_HASHED else (None, None)
    except OSError:
        return None, None
    finally:
        os.close(fd)


def has_writer(path: str) -> bool:
    """In doubt, it has one."""
    return _lease_refusal(path) is not None


def surely_has_writer(path: str) -> bool:
    """Not where that cannot be told: for another user's file, or on a file system without leases."""
    if not isinstance(_lease_refusal(path), BlockingIOError):
        return False
    device = os.lstat(path).st_dev
    number = b"%d:%d" % (os.major(device), os.minor(device))
    with open("/proc/self/mountinfo", "rb") as mounts:
        return not any(line.split()[2] == number and line.partition(b" - ")[2].split()[0] in _REMOTE for line in mounts)


def _lease_refusal(path: str) -> OSError | None:
    """The kernel refuses a read lease on a file that is open or mapped for writing. The caller must ignore SIGIO."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        return error if isinstance(error, PermissionError) else None
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error if stat.S_ISREG(os.fstat(fd).st_mode) else None
    finally:
        os.close(fd)
    return None


@contextmanager
def opened(path: str, status: os.stat_result) -> Iterator[int]:
    """Opens the very file that `status` describes, to read it."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if not os.path.samestat(os.fstat(fd), status):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        yield fd
    finally:
        os.close(fd)


def copy(source: int, sink: int) -> None:
    """Into an empty file. Holes stay holes, and a file system that can share the blocks does."""
    size, at = os.fstat(source).st_size, 0
    while at < size:
        try:
            at = os.lseek(source, at, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # Only a hole is left.
                raise
            break
        end = os.lseek(source, at, os.SEEK_HOLE)
        while at < end and (copied := _copy_range(source, sink, at, end - at)):
            at += copied
        at = end
    os.ftruncate(sink, size)


def _copy_range(source: int, sink: int, at: int, length: int) -> int:
    try:
        return os.copy_file_range(source, sink, length, at, at)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS):
            raise
    os.lseek(sink, at, os.SEEK_SET)
    return os.sendfile(sink, source, at, length)
