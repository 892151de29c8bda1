"""Making, removing, linking and renaming names, on the caller's behalf."""

import errno
import os
import stat
from collections.abc import Callable
from functools import partial

from moh.policy import gitconfig
from moh.worker import kernel
from moh.worker.warden.calls import Call, Handler, Result, failure
from moh.worker.warden.guard import Guard
from moh.worker.warden.lookup import Lookup, Target
from moh.worker.warden.opens import folder_of, without_setuid

_MAX_CONFIG = 1 << 20


class Entries:
    def __init__(self, lookup: Lookup, guard: Guard, reparent: Callable[[Callable[[], None]], None]) -> None:
        """`reparent` runs a call that moves a file between folders, which Landlock's first version forbids."""
        self._lookup, self._guard, self._reparent = lookup, guard, reparent

    def handlers(self) -> dict[str, Handler]:
        cwd = kernel.AT_FDCWD
        return {
            "mkdirat": self.mkdir,
            "mkdir": lambda call, path, mode, *_: self.mkdir(call, cwd, path, mode),
            "mknodat": self.mknod,
            "mknod": lambda call, path, mode, *_: self.mknod(call, cwd, path, mode),
            "unlinkat": self.unlink,
            "unlink": lambda call, path, *_: self.unlink(call, cwd, path, 0),
            "rmdir": lambda call, path, *_: self.unlink(call, cwd, path, kernel.AT_REMOVEDIR),
            "symlinkat": self.symlink,
            "symlink": lambda call, text, path, *_: self.symlink(call, text, cwd, path),
            "linkat": self.link,
            "link": lambda call, old, new, *_: self.link(call, cwd, old, cwd, new, 0),
            "renameat2": self.rename,
            "renameat": lambda call, *arguments: self.rename(call, *arguments[:4], 0),
            "rename": lambda call, old, new, *_: self.rename(call, cwd, old, cwd, new, 0),
        }

    def _entry(self, call: Call, folder: int, address: int, *, exists: bool | None, for_file: bool = False) -> Target:
        path = call.text(address)
        target = self._lookup.entry(call, self._lookup.absolute(call, folder, path))
        if exists is not None and exists != bool(target.stat):
            problem = errno.ENOENT if exists else errno.EEXIST
        elif for_file and path.endswith("/"):
            problem = errno.ENOTDIR
        elif path.rstrip("/").rpartition("/")[2] in ("", ".", ".."):
            problem = errno.EINVAL
        else:
            return target
        with target:
            raise failure(problem)

    def mkdir(self, call: Call, folder: int, address: int, mode: int, *_: int) -> Result:
        target = self._entry(call, folder, address, exists=False)
        self._guard.making_folder(call, target)
        return self._make(call, target, partial(os.mkdir, mode=mode & 0o7777))

    def mknod(self, call: Call, folder: int, address: int, mode: int, *_: int) -> Result:
        target = self._entry(call, folder, address, exists=False, for_file=True)
        self._guard.changing(call, target)
        if stat.S_IFMT(mode & 0xFFFF) in (stat.S_IFCHR, stat.S_IFBLK):
            raise failure(errno.EPERM)
        return self._make(call, target, partial(os.mknod, mode=stat.S_IFMT(mode & 0xFFFF) | without_setuid(mode)))

    def symlink(self, call: Call, text: int, folder: int, address: int, *_: int) -> Result:
        target = self._entry(call, folder, address, exists=False, for_file=True)
        self._guard.placing(call, target)
        self._guard.redirecting(target.path)
        return self._make(call, target, partial(os.symlink, call.text(text)))

    def _make(self, call: Call, target: Target, make: Callable[..., None]) -> Result:
        call.adopt_umask()
        with folder_of(target) as (folder, name):
            make(name, dir_fd=folder)
        self._guard.note_made(target.path)
        return 0

    def unlink(self, call: Call, folder: int, address: int, flags: int, *_: int) -> Result:
        with self._entry(call, folder, address, exists=True) as target, folder_of(target) as (parent, name):
            self._guard.changing(call, target, inert=True)
            if target.kind == stat.S_IFLNK:
                self._guard.redirecting(target.path)
            (os.rmdir if flags & kernel.AT_REMOVEDIR else os.unlink)(name, dir_fd=parent)
        self._guard.made.discard(target.path)
        return 0

    def link(self, call: Call, old_folder: int, old: int, new_folder: int, new: int, flags: int, *_: int) -> Result:
        with self._lookup.named(call, old_folder, old, flags, follow=bool(flags & kernel.AT_SYMLINK_FOLLOW)) as source:
            handle = source.handle
            target = self._entry(call, new_folder, new, exists=False, for_file=True)
            self._guard.reading(call, source)
            try:  # The new name would be a way to change the old file.
                self._guard.placing(call, source)
            except PermissionError:
                raise failure(errno.EXDEV) from None  # Package managers take this as the cue to copy.
            self._guard.placing(call, target)
            if source.kind == stat.S_IFLNK:
                self._guard.redirecting(target.path)
            with folder_of(target) as (folder, name):
                self._reparent(lambda: os.link(handle, name, dst_dir_fd=folder, follow_symlinks=True))
        self._guard.note_made(target.path)
        return 0

    def rename(self, call: Call, old_folder: int, old: int, new_folder: int, new: int, flags: int, *_: int) -> Result:
        flags &= 0xFFFFFFFF
        if flags & ~(kernel.RENAME_NOREPLACE | kernel.RENAME_EXCHANGE):
            raise failure(errno.EINVAL)
        exists, exchange = False if flags & kernel.RENAME_NOREPLACE else None, flags & kernel.RENAME_EXCHANGE
        with (
            self._entry(call, old_folder, old, exists=True) as source,
            self._entry(
                call, new_folder, new, exists=exists, for_file=source.kind != stat.S_IFDIR and not exchange
            ) as target,
        ):
            if not flags and self._rewrite_git_config(call, source, target):
                return 0
            self._guard.moving(call, source, target)
            if exchange:
                self._guard.moving(call, target, source)
            with folder_of(source) as old_name, folder_of(target) as new_name:
                self._reparent(lambda: kernel.rename(*old_name, *new_name, flags))
        if not os.path.lexists(source.path):
            self._guard.made.discard(source.path)
        self._guard.note_made(target.path)
        return 0

    def _rewrite_git_config(self, call: Call, lock: Target, config: Target) -> bool:
        """Lets git rewrite a protected configuration unchanged, or that of a nested repository with inert settings."""
        here = self._guard.obeyed_here(config.path)
        if lock.path != f"{config.path}.lock" or not config.path.endswith("/config") or lock.kind != stat.S_IFREG:
            return False
        if config.kind not in (None, stat.S_IFREG) or not (here or self._guard.obeyed_in_nested(config.path)):
            return False
        self._guard.changing(call, lock, inert=True)
        old, new = (_content(target) for target in (config, lock))
        if len(new) > _MAX_CONFIG or not (old == new if here else gitconfig.only_adds_inert(old, new)):
            return False
        if not here:
            self._guard.reading(call, lock)
            self._guard.changing(call, config, inert=True)
        with folder_of(lock) as (folder, name):
            os.unlink(name, dir_fd=folder)
            if not here:  # A copy, since the caller may still hold the lock file open for writing.
                with open(name, "x", opener=lambda path, flags: os.open(path, flags, 0o644, dir_fd=folder)) as copy:
                    copy.write(new)
                os.rename(name, "config", src_dir_fd=folder, dst_dir_fd=folder)
        return True


def _content(target: Target) -> str:
    if target.stat is None:
        return ""
    with open(target.handle, newline="", errors="surrogateescape") as file:
        return file.read(_MAX_CONFIG + 1)
