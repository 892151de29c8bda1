"""Clearing away scratch space."""

import fcntl
import os
from contextlib import suppress


def remove_tree(path: str) -> None:
    """Also folders that a command made read-only, as Go's module cache is. Follows no link."""
    with suppress(OSError):
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
            return
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove_tree(f"{path}/{name}")
        os.rmdir(path)


def remove_if_abandoned(folder: str) -> None:
    """The supervisor holds a lock on a conversation's scratch folder for as long as it wants it."""
    with suppress(OSError):
        fcntl.flock(os.open(folder, os.O_DIRECTORY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        remove_tree(folder)
