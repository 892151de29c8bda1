"""Asking the kernel's cache of names, which also remembers the look-ups that found nothing."""

import ctypes
import errno
import os
import struct

from moh.worker.confine.kernel import _OPEN_HOW_SIZE, _OPENAT2, AT_FDCWD, _libc

_ONLY_CACHED = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, 0x20)  # RESOLVE_CACHED


def cached_existence(path: bytes) -> bool | None:
    """Whether the path exists, or None if the cache does not say. Asking adds nothing to the cache."""
    if (fd := _libc.syscall(_OPENAT2, AT_FDCWD, path, _ONLY_CACHED, _OPEN_HOW_SIZE)) < 0:
        return False if ctypes.get_errno() == errno.ENOENT else None  # Raising would double the cost.
    os.close(fd)
    return True
