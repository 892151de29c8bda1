"""Changing a file's mode, owner, times, size and attributes, on the caller's behalf. Landlock covers few of these.

As in the kernel, a call's other arguments are read and checked before its path is looked up.
"""

import errno
import os
import resource
import signal
import stat
import struct
from collections.abc import Callable
from functools import partial

from moh.policy.access import Use
from moh.worker.broker.files.drafts import without_set_id
from moh.worker.broker.files.guard import FileGuard
from moh.worker.broker.files.hardlinks import has_other_names
from moh.worker.broker.files.lookup import Lookup, Resolved
from moh.worker.broker.files.masks import Masks
from moh.worker.broker.syscall import Handler, Result, Syscall, failure, known_flags, signed
from moh.worker.confine import kernel
from moh.worker.record.recorder import How

Find = Callable[[], Resolved]  # Looks up the file that a call names.
Change = Callable[..., Result]  # Takes the call, a Find, and the arguments that follow the file's.

_AT_FLAGS = kernel.AT_SYMLINK_NOFOLLOW | kernel.AT_EMPTY_PATH
_UTIME_OMIT = (1 << 30) - 2
_UNCHANGED = 0xFFFFFFFF  # As a user or a group.
_MAX_ATTRIBUTE_NAME = 255


class Metadata:
    def __init__(self, lookup: Lookup, guard: FileGuard, masks: Masks) -> None:
        self._lookup, self._guard, self._masks = lookup, guard, masks

    def handlers(self) -> dict[str, Handler]:
        table: dict[str, Handler] = {
            "truncate": partial(self._by_path, self._truncate, 0),
            "utime": partial(self._by_path, self._utime, 0),
            "utimes": partial(self._by_path, self._utimes, 0),
            "futimesat": lambda call, at, path, times, *_: self._utimes(call, self._timed(call, at, path, 0), times),
            "utimensat": lambda call, at, path, times, flags, *_: self._utimensat(
                call, self._timed(call, at, path, flags), times
            ),
            "fchmodat": lambda call, at, path, mode, *_: self._chmod(call, self._finder(call, at, path, 0), mode),
            "fchownat": lambda call, at, path, user, group, flags, *_: self._chown(
                call, self._finder(call, at, path, flags), user, group
            ),
        }
        changes: dict[str, Change] = {
            "chmod": self._chmod,
            "chown": self._chown,
            "setxattr": self._setxattr,
            "removexattr": self._removexattr,
        }
        for name, change in changes.items():
            table[name] = partial(self._by_path, change, 0)
            table[f"f{name}"] = partial(self._by_descriptor, change)
            if name != "chmod":
                table[f"l{name}"] = partial(self._by_path, change, kernel.AT_SYMLINK_NOFOLLOW)
        return table

    def _by_path(self, change: Change, flags: int, call: Syscall, path: int, *rest: int) -> Result:
        return change(call, self._finder(call, kernel.AT_FDCWD, path, flags), *rest)

    def _by_descriptor(self, change: Change, call: Syscall, fd: int, *rest: int) -> Result:
        return change(call, partial(self._lookup.descriptor, call, fd), *rest)

    def _finder(self, call: Syscall, folder: int, path: int, flags: int) -> Find:
        def find() -> Resolved:
            follow = not known_flags(flags, _AT_FLAGS) & kernel.AT_SYMLINK_NOFOLLOW
            return self._lookup.named(call, folder, call.text(path), flags, follow=follow)

        return find

    def _timed(self, call: Syscall, folder: int, path: int, flags: int) -> Find:
        """The calls that set times take no path to mean the descriptor itself."""
        if path or signed(folder) == kernel.AT_FDCWD:
            return self._finder(call, folder, path, flags)

        def find() -> Resolved:
            known_flags(flags, 0)
            return self._lookup.descriptor(call, folder)

        return find

    def _apply(self, call: Syscall, target: Resolved, change: Callable[[str], object], use: Use = Use.ALTER) -> Result:
        if target.stat is None:
            raise failure(errno.ENOENT)
        if target.kind in (stat.S_IFCHR, stat.S_IFBLK):  # Writable, but the host's, and root owns them.
            raise failure(errno.EPERM)
        guard = self._guard
        if use is Use.ALTER and not has_other_names(target):
            guard.require(call, use, target)
            guard.recording.alter(call, target, change)
        else:
            with guard.changing(call, use, How.ALTER if use is Use.ALTER else How.REWRITE, target) as handle:
                change(handle)
        return 0

    def _alter(self, call: Syscall, find: Find, change: Callable[[str], object]) -> Result:
        with find() as target:
            return self._apply(call, target, change)

    def _needs_no_change(self, call: Syscall, target: Resolved) -> bool:
        """For a call that sets what the file already has. Whether it is answered without being made."""
        if self._guard.is_only_protected(call, Use.ALTER, target):
            return True  # Installers of hooks set the mode each time, and `chown -R` passes through `.git`.
        if has_other_names(target):
            self._guard.require(call, Use.ALTER, target)
            return True  # Or `chmod -R` would copy all that a package manager has linked.
        return False

    def _chmod(self, call: Syscall, find: Find, mode: int, *_: int) -> Result:
        with find() as target:
            # A folder's set-group-ID bit only gives its group to what is made in it.
            mode = without_set_id(mode) | (mode & stat.S_ISGID if target.kind == stat.S_IFDIR else 0)
            if target.stat and stat.S_IMODE(target.stat.st_mode) == mode and self._needs_no_change(call, target):
                return 0
            self._apply(call, target, partial(os.chmod, mode=mode))
            self._guard.shared.mode_set(target)
        return 0

    def _chown(self, call: Syscall, find: Find, user: int, group: int, *_: int) -> Result:
        wanted = user & 0xFFFFFFFF, group & 0xFFFFFFFF

        def change(handle: str) -> None:
            try:
                os.chown(handle, *wanted)
            except OSError as error:  # A user namespace has no name for other users, and calls them invalid.
                raise failure(errno.EPERM) if error.errno == errno.EINVAL else error from None

        with find() as target:
            owners = (target.stat.st_uid, target.stat.st_gid) if target.stat else ()
            is_same = owners and all(new in (old, _UNCHANGED) for old, new in zip(owners, wanted, strict=True))
            if is_same and self._needs_no_change(call, target):
                return 0
            return self._apply(call, target, change)

    def _truncate(self, call: Syscall, find: Find, size: int, *_: int) -> Result:
        if size >> 63:
            raise failure(errno.EINVAL)

        def change(handle: str) -> None:
            limit = resource.prlimit(call.pid, resource.RLIMIT_FSIZE)[0]
            if limit != resource.RLIM_INFINITY and size > max(limit, os.stat(handle).st_size):
                os.kill(call.process, signal.SIGXFSZ)
                raise failure(errno.EFBIG)
            os.truncate(handle, size)

        with find() as target:
            if target.kind not in (None, stat.S_IFREG):
                raise failure(errno.EISDIR if target.kind == stat.S_IFDIR else errno.EINVAL)
            self._masks.before_write(call, target, os.O_WRONLY)
            return self._apply(call, target, change, Use.WRITE)

    def _utimensat(self, call: Syscall, find: Find, times: int, *_: int) -> Result:
        timespecs = struct.unpack("4q", call.read(times, 32)) if times else None
        if timespecs and timespecs[1] == timespecs[3] == _UTIME_OMIT:
            return 0
        return self._set_times(call, find, timespecs)

    def _utimes(self, call: Syscall, find: Find, times: int, *_: int) -> Result:
        if not times:
            return self._set_times(call, find, None)
        accessed, accessed_micro, modified, modified_micro = struct.unpack("4q", call.read(times, 32))
        if not (0 <= accessed_micro < 10**6 and 0 <= modified_micro < 10**6):
            raise failure(errno.EINVAL)
        return self._set_times(call, find, (accessed, accessed_micro * 1000, modified, modified_micro * 1000))

    def _utime(self, call: Syscall, find: Find, times: int, *_: int) -> Result:
        if not times:
            return self._set_times(call, find, None)
        accessed, modified = struct.unpack("2q", call.read(times, 16))
        return self._set_times(call, find, (accessed, 0, modified, 0))

    def _set_times(self, call: Syscall, find: Find, timespecs: tuple[int, ...] | None) -> Result:
        with find() as target:
            if timespecs is None and target.kind == stat.S_IFCHR and self._guard.allows(call, Use.WRITE, target):
                return 0  # `touch /dev/null` succeeds outside too.
            return self._apply(call, target, partial(kernel.set_times, timespecs=timespecs))

    def _setxattr(self, call: Syscall, find: Find, name: int, value: int, size: int, flags: int, *_: int) -> Result:
        flags = known_flags(flags, os.XATTR_CREATE | os.XATTR_REPLACE)
        attribute = _attribute(call, name)
        return self._alter(
            call, find, partial(os.setxattr, attribute=attribute, value=call.read(value, size), flags=flags)
        )

    def _removexattr(self, call: Syscall, find: Find, name: int, *_: int) -> Result:
        return self._alter(call, find, partial(os.removexattr, attribute=_attribute(call, name)))


def _attribute(call: Syscall, address: int) -> str:
    if not 0 < len(os.fsencode(name := call.text(address))) <= _MAX_ATTRIBUTE_NAME:
        raise failure(errno.ERANGE)
    return name
