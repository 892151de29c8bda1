"""Measuring and removing trees that commands have written.

Guarantees: no link is followed and no mount is entered, also if the tree changes meanwhile. No file's mode is changed,
since a file may have other names. Any depth takes the same few descriptors.
"""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from stat import S_IRWXU, S_ISDIR
from typing import NamedTuple


class _Level(NamedTuple):
    name: str
    status: os.stat_result
    unvisited: list[str]


def _mount_of(fd: int) -> bytes:
    """A bind mount has the device number of the folder above it, so that cannot tell."""
    with open(f"/proc/self/fdinfo/{fd}", "rb", buffering=0) as info:
        return info.read(4096).split(b"mnt_id:")[1].split()[0]


def _enter(above: int, name: str, mount: bytes, *, unlocking: bool) -> tuple[int, _Level]:
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
    try:
        if _mount_of(handle) != mount:
            raise OSError(errno.EXDEV, "Something is mounted there", name)
        status = os.fstat(handle)
        if unlocking and status.st_mode & S_IRWXU != S_IRWXU:  # As in Go's module cache.
            os.chmod(f"/proc/self/fd/{handle}", S_IRWXU)
        readable = os.open(".", os.O_RDONLY, dir_fd=handle)
        try:
            return handle, _Level(name, status, os.listdir(readable))
        finally:
            os.close(readable)
    except OSError:
        os.close(handle)
        raise


def _entries(
    path: str, on_error: Callable[[OSError], None], *, unlocking: bool
) -> Iterator[tuple[int, str, os.stat_result]]:
    """The path and all under it, each as its folder and its name. A folder comes after what it holds."""
    parent, top = os.path.split(path)
    here = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    try:
        mount, levels = _mount_of(here), [_Level(parent, os.fstat(here), [top])]
        while levels[-1].unvisited or len(levels) > 1:
            if not levels[-1].unvisited:
                left, here, below = levels.pop(), os.open("..", os.O_PATH, dir_fd=here), here
                os.close(below)
                if not os.path.samestat(os.fstat(here), levels[-1].status):
                    raise OSError(errno.ESTALE, "It was moved meanwhile", left.name)
                yield here, left.name, left.status
                continue
            name = levels[-1].unvisited.pop()
            try:
                if S_ISDIR((status := os.lstat(name, dir_fd=here)).st_mode):
                    (here, level), above = _enter(here, name, mount, unlocking=unlocking), here
                    os.close(above)
                    levels.append(level)
                    continue
            except OSError as error:
                on_error(error)
                continue
            yield here, name, status
    finally:
        os.close(here)


def disk_use(path: str) -> int:
    """In bytes, of what can be read. A file with several names counts once."""
    blocks: dict[int, int] = {}
    with suppress(OSError):
        for _, _, status in _entries(path, lambda _: None, unlocking=False):
            blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) * 512


def remove_all(path: str) -> OSError | None:
    """Removes all that it can. Returns the first reason why something stays."""
    errors: list[OSError] = []
    try:
        for folder, name, status in _entries(path, errors.append, unlocking=True):
            try:
                (os.rmdir if S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=folder)
            except OSError as error:
                errors.append(error)
    except OSError as error:
        errors.append(error)
    return next((error for error in errors if error.errno != errno.ENOENT), None)  # Another clean may be at it too.
