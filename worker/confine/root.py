"""What to hide when moh runs as root, which owns the system's secrets and needs no capability to read them."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress


def secrets_in(folder: str) -> tuple[str, ...]:
    """What other users cannot read there. Nothing, for any other user."""
    return tuple(_unshared(folder)) if os.geteuid() == 0 else ()


def _unshared(folder: str) -> Iterator[str]:
    """An entry that cannot be looked at, or has just gone, must not keep the others from being hidden."""
    with suppress(OSError):
        for entry in os.scandir(folder):
            with suppress(OSError):
                mode = entry.stat(follow_symlinks=False).st_mode
                if not mode & stat.S_IROTH:
                    yield entry.path
                elif stat.S_ISDIR(mode) and entry.path not in ("/dev/shm", "/dev/pts"):
                    yield from _unshared(entry.path)
