"""Clearing away scratch space."""

import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from moh.worker.process.trees import way_to
from moh.worker.protocol.plan import SCRATCH_LOCK


def remove_tree(top: str, only: Callable[[str], bool] = lambda _: True) -> None:
    """Also folders that a command made read-only, as Go's module cache is.

    It follows no link, though another jail's commands may still be running and put one in a folder's place.
    """
    paths, folders = [top], []
    for path in paths:
        with suppress(OSError):
            if not only(path):
                continue
            if stat.S_ISDIR(os.lstat(path).st_mode):
                with way_to(f"{path}/") as folder:
                    os.chmod(folder, 0o700)
                    folders.append(path)
                    paths += (f"{path}/{name}" for name in os.listdir(folder))
            else:
                with way_to(path) as way:
                    os.unlink(way)
    for path in reversed(folders):
        with suppress(OSError), way_to(path) as way:
            os.rmdir(way)


def remove_if_abandoned(folder: str) -> None:
    """The supervisor holds a lock beside a conversation's scratch folder for as long as it wants it."""
    with suppress(OSError):
        with suppress(FileNotFoundError):
            fcntl.flock(os.open(folder + SCRATCH_LOCK, os.O_DIRECTORY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rmdir(folder + SCRATCH_LOCK)
        remove_tree(folder)
