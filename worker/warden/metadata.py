"""Changing a file's mode, owner, times, size and attributes, on the caller's behalf. Landlock covers few of these."""

import errno
import os
import struct
from collections.abc import Callable
from functools import partial

from moh.worker import kernel
from moh.worker.warden.calls import Call, Handler, Result, failure, signed
from moh.worker.warden.guard import Guard
from moh.worker.warden.lookup import Lookup, Target
from moh.worker.warden.opens import without_setuid

# Each takes a path to the checked file, the call, and the arguments that follow the file's.
Change = Callable[..., None]


def _chmod(handle: str, call: Call, mode: int, *_: int) -> None:
    os.chmod(handle, without_setuid(mode))


def _chown(handle: str, call: Call, user: int, group: int, *_: int) -> None:
    os.chown(handle, signed(user), signed(group))


def _truncate(handle: str, call: Call, size: int, *_: int) -> None:
    if size >> 63:
        raise failure(errno.EINVAL)
    os.truncate(handle, size)


def _utimensat(handle: str, call: Call, times: int, *_: int) -> None:
    kernel.set_times(handle, call.read(times, 32) if times else None)


def _utimes(handle: str, call: Call, times: int, *_: int) -> None:
    pairs = struct.iter_unpack("2q", call.read(times, 32)) if times else ()
    kernel.set_times(handle, b"".join(struct.pack("2q", s, micro % 10**6 * 1000) for s, micro in pairs) or None)


def _utime(handle: str, call: Call, times: int, *_: int) -> None:
    os.utime(handle, struct.unpack("2q", call.read(times, 16)) if times else None)


def _setxattr(handle: str, call: Call, name: int, value: int, size: int, flags: int, *_: int) -> None:
    os.setxattr(handle, call.text(name), call.read(value, size), signed(flags))


def _removexattr(handle: str, call: Call, name: int, *_: int) -> None:
    os.removexattr(handle, call.text(name))


class Metadata:
    def __init__(self, lookup: Lookup, guard: Guard) -> None:
        self._lookup, self._guard = lookup, guard

    def handlers(self) -> dict[str, Handler]:
        table: dict[str, Handler] = {
            "truncate": partial(self._by_path, _truncate, 0),
            "utime": partial(self._by_path, _utime, 0),
            "utimes": partial(self._by_path, _utimes, 0),
            "futimesat": partial(self._at, _utimes, None),
            "utimensat": partial(self._at, _utimensat, 1),
            "fchmodat": partial(self._at, _chmod, None),
            "fchownat": partial(self._at, _chown, 2),
        }
        changes: dict[str, Change] = {
            "chmod": _chmod,
            "chown": _chown,
            "setxattr": _setxattr,
            "removexattr": _removexattr,
        }
        for name, change in changes.items():
            table[name] = partial(self._by_path, change, 0)
            table[f"l{name}"] = partial(self._by_path, change, kernel.AT_SYMLINK_NOFOLLOW)
            table[f"f{name}"] = partial(self._by_descriptor, change)
        return table

    def _by_path(self, change: Change, flags: int, call: Call, path: int, *rest: int) -> Result:
        return self._apply(change, call, self._lookup.named(call, kernel.AT_FDCWD, path, 0, follow=not flags), rest)

    def _by_descriptor(self, change: Change, call: Call, fd: int, *rest: int) -> Result:
        return self._apply(change, call, self._lookup.descriptor(call, fd), rest)

    def _at(self, change: Change, flags_at: int | None, call: Call, folder: int, path: int, *rest: int) -> Result:
        if not path:
            return self._by_descriptor(change, call, folder, *rest)
        flags = 0 if flags_at is None else rest[flags_at]
        target = self._lookup.named(call, folder, path, flags, follow=not flags & kernel.AT_SYMLINK_NOFOLLOW)
        return self._apply(change, call, target, rest)

    def _apply(self, change: Change, call: Call, target: Target, arguments: tuple[int, ...]) -> Result:
        with target:
            handle = target.handle
            self._guard.altering(call, target, only_mode=change is _chmod)
            change(handle, call, *arguments)
        return 0
