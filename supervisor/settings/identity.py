"""Telling a folder from another that takes its path."""

import ctypes
import os
import struct

_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # Of struct statx: stx_mask, and stx_btime's seconds and nanoseconds.
_statx = getattr(ctypes.CDLL(None), "statx", None)  # musl has it since 1.2.5.


def birth_time(path: str) -> tuple[int, int] | None:
    """None if the file is missing, or its file system does not say. os.stat does not ask for it on Linux."""
    status = ctypes.create_string_buffer(_STATX.size)
    if _statx is None or _statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status) != 0:
        return None
    mask, seconds, nanoseconds = _STATX.unpack(status.raw)
    return (seconds, nanoseconds) if mask & _STATX_BTIME and seconds else None


def identity(folder: str) -> str:
    """It lasts through a rename, and is never another folder's, though inode numbers are reused.

    Where there are no birth times, the path stands in, and a new folder that gets the same number passes for the old.
    """
    return f"{os.stat(folder).st_ino} {birth_time(folder) or folder}"


class HeldFolder:
    """A folder that is kept open, so that no other can get its inode number."""

    def __init__(self, path: str) -> None:
        self._path, self._fd = path, os.open(path, os.O_PATH | os.O_DIRECTORY)
        self._first_name = self._name()

    def _name(self) -> str:
        return os.readlink(f"/proc/self/fd/{self._fd}")

    def is_in_place(self) -> bool:
        try:
            same = os.path.samestat(os.stat(self._path), os.fstat(self._fd))
            return same and self._name() == self._first_name  # Or it has moved, and a link leads to it now.
        except OSError:
            return False

    def close(self) -> None:
        os.close(self._fd)
