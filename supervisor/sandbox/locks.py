"""Trying the lock on a file or a folder, which another process may hold."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Raises BlockingIOError rather than wait."""
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)


def is_locked(path: str) -> bool:
    """False also if there is no such path."""
    try:
        with suppress(FileNotFoundError), locked(path):
            pass
    except BlockingIOError:
        return True
    return False
