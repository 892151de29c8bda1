"""Keeping `moh clean` away from a project while moh works in it.

Each project has a file STATE/projects/KEYS, which holds its path and has the time of its last use. A running moh holds
a shared lock on it. It takes that lock under a shared one on STATE, which `moh clean` holds alone while it picks and
takes things away. So a moh either is seen as running, or starts after they are gone.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from moh.supervisor.conversations.layout import project_keys
from moh.supervisor.errors import Failure
from moh.supervisor.settings.folders import private_folder

PROJECTS = "projects"


@contextmanager
def _state_locked(state: str, how: int) -> Iterator[None]:
    fd = os.open(private_folder(state), os.O_RDONLY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        os.close(fd)


@contextmanager
def starts_held_back(state: str) -> Iterator[None]:
    with _state_locked(state, fcntl.LOCK_EX):
        yield


class ProjectLock:
    """Take it before looking for the project's home, undo store or logs."""

    def __init__(self, state: str, project: str) -> None:
        try:
            with _state_locked(state, fcntl.LOCK_SH):
                path = f"{private_folder(f'{state}/{PROJECTS}')}/{'-'.join(project_keys(project))}"
                self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                fcntl.flock(self._fd, fcntl.LOCK_SH)
        except OSError as error:
            raise Failure(
                f"cannot write in {state}: {error.strerror}. Make room there, or set MOH_HOME to another folder."
            ) from None
        with suppress(OSError):  # An undo must work on a full disk, and the logs name the project too.
            os.pwrite(self._fd, os.fsencode(project), 0)

    def close(self) -> None:
        with suppress(OSError):
            os.utime(self._fd)
        os.close(self._fd)
