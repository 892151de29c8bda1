"""Asking the kernel's cache of names, which also remembers the look-ups that found nothing."""

import os
import struct

from moh.worker.confine.kernel import AT_FDCWD, _syscall

_OPENAT2 = 437
_ONLY_CACHED = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, 0x20)  # RESOLVE_CACHED


def cached_existence(path: bytes) -> bool | None:
    """Whether the path exists, or None if the cache does not say. Asking adds nothing to the cache."""
    try:
        os.close(_syscall(_OPENAT2, AT_FDCWD, path, _ONLY_CACHED, len(_ONLY_CACHED)))
    except FileNotFoundError:
        return False
    except OSError:
        return None
    return True
