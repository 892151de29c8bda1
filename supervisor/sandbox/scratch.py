"""Making scratch folders, so that `moh clean` can tell those of a running moh from those that a kill left.

A conversation locks an empty folder beside its own, which commands may want to lock themselves. The names of its other
jails' folders begin as that name does.
"""

import fcntl
import os
import re
from contextlib import suppress

from moh.supervisor.errors import Failure
from moh.worker.protocol.plan import SCRATCH_LOCK

SCRATCH_NAME = re.compile(rf"moh-(?P<maker>[0-9a-f]{{4}})\.[0-9a-f]{{8}}(?:{re.escape(SCRATCH_LOCK)})?")
_THIS_MOH = os.urandom(2).hex()


def scratch_parent() -> str:
    return os.path.realpath(os.environ.get("TMPDIR") or "/tmp")


def _new_path() -> str:
    return f"{scratch_parent()}/moh-{_THIS_MOH}.{os.urandom(4).hex()}"


def _make(path: str) -> str:
    try:
        os.mkdir(path, 0o700)
    except OSError as error:
        problem = f"cannot make the scratch folder {path}: {error.strerror}. Set TMPDIR to another place."
        raise Failure(problem) from None
    return path


def new_scratch() -> str:
    return _make(_new_path())


def locked_scratch() -> tuple[str, int]:
    """A new folder and its lock. Until the lock is held, `moh clean` may take it for an abandoned one."""
    while True:
        path = _new_path()
        beside = _make(path + SCRATCH_LOCK)
        with suppress(FileNotFoundError):
            lock = os.open(beside, os.O_DIRECTORY)
            fcntl.flock(lock, fcntl.LOCK_SH)
            if os.path.isdir(beside):
                return _make(path), lock
            os.close(lock)


def unlock_scratch(path: str, lock: int) -> None:
    with suppress(OSError):
        os.rmdir(path + SCRATCH_LOCK)
    os.close(lock)
