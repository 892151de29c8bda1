"""Hearing from the kernel that a folder's entries have changed (see inotify(7))."""

import ctypes
import os
import struct
from contextlib import suppress

_ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x40, 0x80, 0x100, 0x200
_ONLYDIR, _DONT_FOLLOW = 0x1000000, 0x2000000
_MASK = _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLYDIR | _DONT_FOLLOW
_HEADER = 16  # Of struct inotify_event: the watch, the mask, a cookie, and the length of the name that follows.
_OVERFLOW = -1


class FolderWatch:
    """Its methods raise OSError at the kernel's limits."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, bytes] = {}

    def add(self, folder: bytes) -> None:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # Its parent tells when that changes.
            self._folders[_checked(self._libc.inotify_add_watch(self._fd, folder, _MASK))] = folder

    def changed(self) -> set[bytes] | None:
        """The folders that changed since the last call. None if there were too many changes to tell."""
        watches = set()
        with suppress(BlockingIOError):
            while events := os.read(self._fd, 1 << 16):
                at = 0
                while at < len(events):
                    watch, _, _, length = struct.unpack_from("iIII", events, at)
                    watches.add(watch)
                    at += _HEADER + length
        return None if _OVERFLOW in watches else {self._folders[watch] for watch in watches}

    def close(self) -> None:
        os.close(self._fd)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
