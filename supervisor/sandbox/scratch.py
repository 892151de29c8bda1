"""Making scratch folders, so that `moh clean` can tell those of a running moh from those that a kill left.

A conversation's own folder is locked. Those of its other jails are not, but their names begin as its name does.
"""

import fcntl
import os
import re
from contextlib import suppress

from moh.supervisor.errors import Failure

SCRATCH_NAME = re.compile(r"moh-(?P<maker>[0-9a-f]{4})\.[0-9a-f]{8}")
_THIS_MOH = os.urandom(2).hex()


def scratch_parent() -> str:
    return os.path.realpath(os.environ.get("TMPDIR") or "/tmp")


def new_scratch() -> str:
    path = f"{scratch_parent()}/moh-{_THIS_MOH}.{os.urandom(4).hex()}"
    try:
        os.mkdir(path, 0o700)
    except OSError as error:
        problem = f"cannot make the scratch folder {path}: {error.strerror}. Set TMPDIR to another place."
        raise Failure(problem) from None
    return path


def locked_scratch() -> tuple[str, int]:
    """A new folder and its lock. Until it is locked, `moh clean` may take it for an abandoned one."""
    while True:
        path = new_scratch()
        with suppress(FileNotFoundError):
            lock = os.open(path, os.O_DIRECTORY)
            fcntl.flock(lock, fcntl.LOCK_SH)
            if os.path.isdir(path):
                return path, lock
            os.close(lock)
