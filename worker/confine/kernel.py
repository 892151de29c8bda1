"""The system calls that Python does not wrap. Nothing else in moh uses ctypes.

Numbers from 424 up are the same on every architecture.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterable, Sequence
from ctypes import c_long, c_uint32, c_uint64, c_void_p
from functools import cache, lru_cache

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH, AT_RECURSIVE = 0x100, 0x200, 0x400, 0x1000, 0x8000
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
CLONE_FILES, CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWUSER = 0x400, 0x20000, 0x8000000, 0x10000000
CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWUTS, CLONE_NEWCGROUP = 0x20000000, 0x40000000, 0x4000000, 0x2000000
MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REC, MS_PRIVATE = 2, 4, 8, 0x4000, 0x40000
PAGE = 4096  # The smallest there is.

_ENCODING = sys.getfilesystemencoding()  # For the calls that are made too often for os.fsencode.

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = c_long


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _syscall(number: int, *args: int | bytes | None) -> int:
    return _checked(_libc.syscall(c_long(number), *[c_long(arg) if isinstance(arg, int) else arg for arg in args]))


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def setns(fd: int) -> None:
    _checked(_libc.setns(fd, 0))


def mount(kind: str, target: str, flags: int = 0, options: str = "") -> None:
    _checked(_libc.mount(kind.encode(), os.fsencode(target), kind.encode(), c_long(flags), options.encode()))


def clone_mount(path: str, *, read_only: bool) -> int:
    """A detached copy of the tree at `path`, on which set-user-ID bits count for nothing."""
    tree = _syscall(428, AT_FDCWD, os.fsencode(path), 1 | os.O_CLOEXEC | AT_RECURSIVE)  # open_tree
    attributes = struct.pack("4Q", MS_NOSUID | read_only, 0, 0, 0)
    _syscall(442, tree, b"", AT_EMPTY_PATH | AT_RECURSIVE, attributes, len(attributes))  # mount_setattr
    return tree


def attach_mount(tree: int, target: str) -> None:
    _syscall(429, tree, b"", AT_FDCWD, os.fsencode(target), 4)  # move_mount, MOVE_MOUNT_F_EMPTY_PATH
    os.close(tree)


def unmount(target: str) -> None:
    _checked(_libc.umount2(os.fsencode(target), 2))  # MNT_DETACH


def pivot_into(folder: str) -> None:
    """Makes `folder` the root and lets go of the old one, as pivot_root(2) describes."""
    os.chdir(folder)
    _checked(_libc.pivot_root(b".", b"."))
    unmount(".")
    os.chdir("/")


def landlock_abi() -> int:
    return max(0, int(_libc.syscall(c_long(444), None, c_long(0), c_long(1))))


def landlock_ruleset(files: int, network: int, scopes: int) -> int:
    attributes = struct.pack("3Q", files, network, scopes)
    return _syscall(444, attributes, len(attributes), 0)


def landlock_grant(ruleset: int, fd: int, rights: int) -> None:
    _syscall(445, ruleset, 1, struct.pack("=Qi", rights, fd), 0)


def landlock_restrict(ruleset: int) -> None:
    """Restricts the calling thread, and what it starts."""
    _syscall(446, ruleset, 0)


def pidfd_getfd(pidfd: int, fd: int) -> int:
    return _syscall(438, pidfd, fd, 0)


def pin(path: str, flags: int = 0, folder: int = AT_FDCWD) -> int:
    """An O_PATH descriptor for exactly this path: a symbolic link anywhere on the way is ELOOP."""
    return _checked(try_pin(path, flags, folder))


def try_pin(path: str, flags: int, folder: int = AT_FDCWD) -> int:
    """The same, but an error is returned, negated. Most new files are looked for first, and raising is slow."""
    name = path.encode(_ENCODING, "surrogateescape")
    fd: int = _libc.syscall(_OPENAT2, folder, name, _without_links(os.O_PATH | flags, 0), _OPEN_HOW_SIZE)
    return fd if fd >= 0 else -ctypes.get_errno()


def create(path: str, flags: int, mode: int) -> int:
    """Opens a new file at exactly this path. As with open(2), flags that mean nothing are ignored."""
    name, how = path.encode(_ENCODING, "surrogateescape"), _without_links(flags & _OPEN_FLAGS | _NEW, mode)
    return _checked(_libc.syscall(_OPENAT2, AT_FDCWD, name, how, _OPEN_HOW_SIZE))


@lru_cache
def _without_links(flags: int, mode: int) -> bytes:
    return struct.pack("3Q", flags | os.O_CLOEXEC, mode, 4)  # RESOLVE_NO_SYMLINKS


_OPEN_FLAGS, _NEW = 0o37777703, os.O_CREAT | os.O_EXCL | os.O_NOCTTY
_OPENAT2, _OPEN_HOW_SIZE = c_long(437), c_long(24)
_ONLY_CACHED = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, 0x20)  # RESOLVE_CACHED


def cached_existence(path: bytes) -> bool | None:
    """Whether the path exists, or None if the kernel's cache of names does not say. Asking adds nothing to it."""
    if (fd := _libc.syscall(_OPENAT2, AT_FDCWD, path, _ONLY_CACHED, _OPEN_HOW_SIZE)) < 0:
        return False if ctypes.get_errno() == errno.ENOENT else None  # Raising would double the cost.
    os.close(fd)
    return True


def open_once(path: str, flags: int) -> int:
    """Unlike os.open, it gives up when a signal interrupts it."""
    return _checked(_libc.open(os.fsencode(path), flags | os.O_CLOEXEC))


def signal_thread(thread: int, number: int) -> None:
    """Unlike pthread_kill, it is safe on a thread that has ended."""
    _syscall(syscall_number("tgkill"), os.getpid(), thread, number)


def current_core() -> int:
    return _checked(_libc.sched_getcpu())


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    _checked(_libc.renameat2(old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags))


def set_times(path: str, timespecs: Sequence[int] | None) -> None:
    name = path.encode(_ENCODING, "surrogateescape")
    _checked(_libc.utimensat(AT_FDCWD, name, timespecs and struct.pack("4q", *timespecs), 0))


Identity = tuple[int, ...]


def identity(path: str, *, follow: bool = True) -> Identity:
    """The inode, the time of its birth where the file system keeps one, and the device. Inode numbers are reused."""
    flags, inode_and_birth = 0 if follow else AT_SYMLINK_NOFOLLOW, 0x900
    return struct.unpack_from("32xQ40xqI44x2I", _statx(path, flags, inode_and_birth))


def raw_stat(path: str) -> bytes:
    """The kernel's `struct stat`, which begins with the device and the inode."""
    status = ctypes.create_string_buffer(256)
    _checked(_libc.syscall(c_long(syscall_number("newfstatat")), AT_FDCWD, os.fsencode(path), status, 0))
    return status.raw[: 144 if os.uname().machine == "x86_64" else 128]


def is_mount_point(path: str) -> bool:
    """Unlike os.path.ismount, it also knows a bind mount from the same file system."""
    try:
        (attributes,) = struct.unpack_from("8xQ", _statx(path, AT_SYMLINK_NOFOLLOW, 0))
    except OSError:
        return False
    return bool(attributes & 0x2000)  # STATX_ATTR_MOUNT_ROOT


def mount_id(fd: int) -> int:
    return int(struct.unpack_from("144xQ", _statx("", AT_EMPTY_PATH, 0x1000, fd))[0])  # STATX_MNT_ID


def _statx(path: str, flags: int, fields: int, folder: int = AT_FDCWD) -> bytes:
    status = ctypes.create_string_buffer(256)
    _checked(_libc.syscall(c_long(syscall_number("statx")), folder, os.fsencode(path), flags, fields, status))
    return status.raw


def connect(fd: int, address: bytes) -> None:
    _checked(_libc.connect(fd, address, len(address)))


def bind(fd: int, address: bytes) -> None:
    _checked(_libc.bind(fd, address, len(address)))


def accept(fd: int, flags: int) -> tuple[int, bytes]:
    """The connection, and its other end's address as the kernel spells it."""
    address, size = ctypes.create_string_buffer(128), c_uint32(128)
    return _checked(_libc.accept4(fd, address, ctypes.byref(size), flags | os.O_CLOEXEC)), address.raw[: size.value]


def drop_all_packets(fd: int) -> None:
    """Gives a socket a filter that lets nothing in, and that cannot be taken off."""
    code = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # Return 0.
    program = struct.pack("HP", 1, ctypes.addressof(code))
    _checked(_libc.setsockopt(fd, 1, 26, program, len(program)))  # SOL_SOCKET, SO_ATTACH_FILTER
    _checked(_libc.setsockopt(fd, 1, 44, struct.pack("i", 1), 4))  # SO_LOCK_FILTER


def epoll_add(epoll: int, fd: int, events: int, data: int) -> None:
    layout = "=IQ" if os.uname().machine == "x86_64" else "IQ"  # Packed on that one alone.
    _checked(_libc.epoll_ctl(epoll, 1, fd, struct.pack(layout, events, data)))


def shmget(key: int, size: int, flags: int) -> int:
    return _checked(_libc.shmget(key, c_long(size), flags))


def semget(key: int, count: int, flags: int) -> int:
    return _checked(_libc.semget(key, count, flags))


def msgget(key: int, flags: int) -> int:
    return _checked(_libc.msgget(key, flags))


def msgrm(identifier: int) -> None:
    _checked(_libc.msgctl(identifier, 0, None))


def shmrm(identifier: int) -> None:
    _checked(_libc.shmctl(identifier, 0, None))


def shm_creator(identifier: int) -> int:
    """The pid of the process that made a segment."""
    status = ctypes.create_string_buffer(256)
    _checked(_libc.shmctl(identifier, 2, status))  # IPC_STAT
    return int(struct.unpack_from("i", status, 80)[0])


def semrm(identifier: int) -> None:
    _checked(_libc.semctl(identifier, 0, 0))


class MemoryReader:
    """Reads other processes' memory. One thread may use it."""

    CAPACITY = 1 << 16
    _ONE, _ZERO = c_long(1), c_long(0)

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(self.CAPACITY)
        self._view = memoryview(self._buffer).cast("B")
        self._local = (c_uint64 * 2)(ctypes.addressof(self._buffer), self.CAPACITY)
        self._remote = (c_uint64 * 2)()

    def read(self, pid: int, address: int, size: int) -> bytes:
        self._remote[0], self._remote[1] = address, size
        got = _checked(_libc.process_vm_readv(pid, self._local, self._ONE, self._remote, self._ONE, self._ZERO))
        return self._view[:got].tobytes()


# libseccomp turns names and conditions into a filter for this architecture.

Condition = tuple[int, int, int, int]  # Argument, libseccomp's comparison, and its two operands.


@cache
def _libseccomp() -> ctypes.CDLL:
    bundled = f"{os.path.dirname(os.path.dirname(__file__))}/bundled/libseccomp.so.2"  # By scripts/dist.
    library = ctypes.CDLL(bundled if os.path.exists(bundled) else "libseccomp.so.2")
    library.seccomp_init.restype = c_void_p
    return library


@cache
def syscall_number(name: str) -> int:
    """Negative if this architecture has no such call."""
    return int(_libseccomp().seccomp_syscall_resolve_name(name.encode()))


def compile_filter(default: int, rules: Iterable[tuple[int, int, Sequence[Condition]]]) -> bytes:
    """BPF for (action, call number, conditions) rules. A call in a foreign ABI kills its process."""
    library = _libseccomp()
    context = c_void_p(library.seccomp_init(c_uint32(default)))
    results = [library.seccomp_attr_set(context, 2, c_uint32(0x80000000))]  # SCMP_FLTATR_ACT_BADARCH
    for action, number, conditions in rules:
        packed = b"".join(struct.pack("IIQQ", *condition) for condition in conditions)
        results.append(library.seccomp_rule_add_array(context, c_uint32(action), number, len(conditions), packed))
    with open(os.memfd_create("filter"), "rb") as program:
        results.append(library.seccomp_export_bpf(context, program.fileno()))
        library.seccomp_release(context)
        if min(results) < 0:
            raise OSError(-min(results), "libseccomp could not build the filter")
        program.seek(0)
        return program.read()


def load_filter(program: bytes, flags: int) -> int:
    code = ctypes.create_string_buffer(program, len(program))
    return _syscall(syscall_number("seccomp"), 1, flags, struct.pack("HP", len(program) // 8, ctypes.addressof(code)))
