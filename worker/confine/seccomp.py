"""The system call filter: what is refused outright, and what is paused for the broker.

A call newer than the newest that was reviewed here looks unimplemented, so a later kernel opens no new way.
"""

import errno
import os
import socket
import struct
import termios
from collections.abc import Iterator

from moh.worker.confine import kernel
from moh.worker.confine.kernel import Condition

_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_REFUSE = _ERRNO | errno.EPERM
_NEW_LISTENER, _WAIT_KILLABLE_RECV = 1 << 3, 1 << 5
_NEWEST_REVIEWED = 451  # cachestat

ALLOW_ALL = struct.pack("HBBI", 0x06, 0, 0, _ALLOW)
_ONLY_REVIEWED = b"".join(
    struct.pack("HBBI", *instruction)
    for instruction in (
        (0x20, 0, 0, 0),  # Load the call's number.
        (0x25, 0, 1, _NEWEST_REVIEWED),  # If it is greater,
        (0x06, 0, 0, _ERRNO | errno.ENOSYS),  # return this.
    )
)

_REFUSED = """
    mount umount2 pivot_root chroot open_tree move_mount fsopen fsconfig fsmount fspick mount_setattr setns
    bpf perf_event_open userfaultfd keyctl add_key request_key open_by_handle_at fanotify_init uselib
    kexec_load kexec_file_load init_module finit_module delete_module syslog acct swapon swapoff quotactl vhangup
"""
# Their arguments lie in memory or behind a descriptor, out of a filter's sight. Their users fall back to older calls.
_UNIMPLEMENTED = "clone3 openat2 io_uring_setup io_uring_enter io_uring_register pidfd_send_signal"
_NEW_NAMESPACES = (
    *(kernel.CLONE_NEWNS, kernel.CLONE_NEWIPC, kernel.CLONE_NEWUSER, kernel.CLONE_NEWPID),
    *(kernel.CLONE_NEWNET, kernel.CLONE_NEWUTS, kernel.CLONE_NEWCGROUP),
)
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
# Requests that change a file through a read-only descriptor, by their low 16 bits: attribute flags, verity and
# encryption, and the making and removing of btrfs subvolumes and snapshots.
_FILE_IOCTLS = (0x6602, 0x5820, 0x6685, 0x6613, 0x9401, 0x940E, 0x940F, 0x9417, 0x9418, 0x943F)
# Options that send a connection's packets by way of an address that was not judged: IP_OPTIONS, and three for IPv6.
_SOURCE_ROUTES = ((socket.IPPROTO_IP, 4), *((socket.IPPROTO_IPV6, option) for option in (5, 6, 57)))
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902
_PR_SET_DUMPABLE, _PR_SET_MM = 4, 35

# Requests of moh's own to ioctl, with which a runner tells the broker of its step.
STEP_ENDED, STEP_INSPECTS = 0x6D6F68, 0x6D6F69
# `fstat` is paused for this descriptor alone. See broker/files/substitutes.py.
SUBSTITUTE_FD = 997

_CHANGE_FILES = """
    creat mkdir mkdirat mknod mknodat unlink unlinkat rmdir rename renameat renameat2 link linkat symlink symlinkat
    truncate chmod fchmod fchmodat chown lchown fchown fchownat utime utimes futimesat utimensat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
"""
_OPEN_FLAGS = {"open": 1, "openat": 2}  # Which argument they are.

FilterRule = tuple[int, str, list[Condition]]


def _bits(argument: int, mask: int, value: int) -> Condition:
    return argument, 7, mask, value


def _is(argument: int, value: int) -> Condition:
    """For an `int` argument: the kernel ignores the register's upper half, so the filter must too."""
    return _bits(argument, 0xFFFFFFFF, value)


def _above(argument: int, value: int) -> Condition:
    return argument, 6, value, 0


def _each(action: int, names: str) -> list[FilterRule]:
    return [(action, name, []) for name in names.split()]


def refuse(names: str) -> list[FilterRule]:
    return _each(_REFUSE, names)


def pause(names: str) -> list[FilterRule]:
    return _each(_NOTIFY, names)


def refusals(*, scoped: bool) -> Iterator[FilterRule]:
    """Those of every jail. `scoped` says that Landlock keeps signals inside the jail."""
    yield from refuse(_REFUSED)
    yield from _each(_ERRNO | errno.ENOSYS, _UNIMPLEMENTED)
    for flag in _NEW_NAMESPACES:
        yield from ((_REFUSE, name, [_bits(0, flag, flag)]) for name in ("clone", "unshare"))
    for request in (termios.TIOCSTI, termios.TIOCLINUX, *_FILE_IOCTLS):
        yield _REFUSE, "ioctl", [_bits(1, 0xFFFF, request)]
    # Fast Open connects by sending.
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        yield _ERRNO | errno.EOPNOTSUPP, name, [_bits(flags, socket.MSG_FASTOPEN, socket.MSG_FASTOPEN)]
    for level, option in _SOURCE_ROUTES:
        yield _ERRNO | errno.ENOPROTOOPT, "setsockopt", [_is(1, level), _is(2, option)]
    # Succeeds and does nothing: the broker must be able to read the caller.
    yield _ERRNO, "prctl", [_is(0, _PR_SET_DUMPABLE)]
    yield _REFUSE, "prctl", [_is(0, _PR_SET_MM)]  # It would let a process pretend to have started another program.
    if not scoped:  # These aim signals at a process that no register names.
        yield _REFUSE, "fcntl", [_is(1, _F_SETOWN_EX)]
        yield from ((_REFUSE, "ioctl", [_bits(1, 0xFFFF, request)]) for request in (_FIOSETOWN, _SIOCSPGRP))


def refuse_other_families() -> list[FilterRule]:
    """Some socket families, such as vsock, reach past a network namespace."""
    unknown = [_is(0, family) for family in range(max(_FAMILIES)) if family not in _FAMILIES]
    return [(_ERRNO | errno.EAFNOSUPPORT, "socket", [family]) for family in (*unknown, _above(0, max(_FAMILIES)))]


def pauses(*, scoped: bool, execs: bool) -> Iterator[FilterRule]:
    """Those of every jail."""
    yield from pause(f"{_CHANGE_FILES} connect bind listen kill setpriority ioprio_set")
    for name, flags in _OPEN_FLAGS.items():
        for flag in (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC):
            yield _NOTIFY, name, [_bits(flags, os.O_PATH | flag, flag)]
    for name in ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr"):
        yield _NOTIFY, name, [_above(0, 0)]  # Pid 0 is the caller itself.
    yield from ((_NOTIFY, "ioctl", [_is(1, request)]) for request in (STEP_ENDED, STEP_INSPECTS))
    if execs:
        yield from pause("execve execveat")
    if not scoped:
        yield from pause("tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo")
        yield _NOTIFY, "fcntl", [_is(1, _F_SETOWN)]


def pause_reads(*, folders_too: bool) -> list[FilterRule]:
    """An open with O_PATH gives no content, so it is never paused."""
    unpaused = os.O_PATH if folders_too else os.O_PATH | os.O_DIRECTORY
    opens = [(_NOTIFY, name, [_bits(flags, unpaused, 0)]) for name, flags in _OPEN_FLAGS.items()]
    return [*opens, *((_NOTIFY, name, [_is(0, SUBSTITUTE_FD)]) for name in ("fstat", "newfstatat"))]


def pause_write_checks() -> list[FilterRule]:
    """Not W_OK alone: a signal can interrupt a paused call, and `test -w` and `os.access` would take that for a no."""
    modes = {"access": 1, "faccessat": 2, "faccessat2": 2}  # Which argument they are.
    both = os.W_OK | os.X_OK
    return [(_NOTIFY, name, [_bits(mode, both, both)]) for name, mode in modes.items()]


def pause_unix_datagrams(*names: str) -> list[FilterRule]:
    kinds = (socket.SOCK_DGRAM, socket.SOCK_RAW)
    return [(_NOTIFY, name, [_is(0, socket.AF_UNIX), _bits(1, 0xF, kind)]) for name in names for kind in kinds]


def only_reading(rules: list[FilterRule]) -> list[FilterRule]:
    """The same filter with no pause: reading and executing are left to Landlock, and every other pause is a refusal."""
    left = [*pause("execve execveat"), *pause_reads(folders_too=True), *pause_reads(folders_too=False)]
    kept = [rule for rule in rules if rule not in left]
    return [(_REFUSE if action == _NOTIFY else action, name, conditions) for action, name, conditions in kept]


def program(rules: list[FilterRule]) -> bytes:
    numbered = [(action, kernel.syscall_number(name), conditions) for action, name, conditions in rules]
    if unknown := [name for (_, name, _), (_, number, _) in zip(rules, numbered, strict=True) if number == -1]:
        raise OSError(errno.ENOSYS, f"libseccomp is too old to know {unknown[0]}: install 2.5.2 or later")
    return _ONLY_REVIEWED + kernel.compile_filter(_ALLOW, [rule for rule in numbered if rule[1] >= 0])


def load(code: bytes, *, listener: bool) -> list[int]:
    """Filters the calling thread and all it starts. Returns the listener, if there is to be one."""
    if not listener:
        kernel.load_filter(code, 0)
        return []
    try:  # Without this flag, which came in Linux 5.19, a signal can interrupt a call that the broker is making.
        return [kernel.load_filter(code, _NEW_LISTENER | _WAIT_KILLABLE_RECV)]
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return [kernel.load_filter(code, _NEW_LISTENER)]
