"""Making, removing, linking and renaming names, on the caller's behalf.

A call that cannot succeed gets the kernel's error before it is judged, so `mkdir -p` can pass over `/usr`.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from moh.policy.access import Use
from moh.worker.broker.files.drafts import without_set_id
from moh.worker.broker.files.guard import FileGuard
from moh.worker.broker.files.lookup import FolderEntry, Lookup, NoFolder, Resolved, is_there, self_path
from moh.worker.broker.files.mounts import Mounts
from moh.worker.broker.files.umask import with_umask
from moh.worker.broker.files.vetting import Vetting
from moh.worker.broker.syscall import Handler, Result, Syscall, failure, known_flags
from moh.worker.confine import kernel
from moh.worker.record.recorder import How

_RMDIR_ERRORS = {".": errno.EINVAL, "..": errno.ENOTEMPTY, "": errno.EBUSY}


class Entries:
    def __init__(
        self,
        lookup: Lookup,
        guard: FileGuard,
        vetting: Vetting,
        mounts: Mounts,
        reparent: Callable[[Callable[[], None]], None],
    ) -> None:
        """`reparent` runs a call that moves a file between folders, which Landlock's first version forbids."""
        self._lookup, self._guard, self._vetting, self._reparent = lookup, guard, vetting, reparent
        self._mounts = mounts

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

    def _destination(self, call: Syscall, folder: int, path: str, use: Use) -> FolderEntry:
        try:
            return self._lookup.entry(call, folder, path)
        except NoFolder as missing:  # If it only lies outside the jail's view, that is what the caller should hear.
            self._guard.require(call, use, Resolved(missing.path, None))
            raise

    def _require_new(self, call: Syscall, use: Use, entry: FolderEntry) -> None:
        if entry.stat:
            raise failure(errno.EEXIST)
        if self._guard.is_plainly_changeable(entry):
            return
        if use is Use.MAKE_FOLDER and self._vetting.clears_folder(call, entry):
            self._guard.require_all_but_protection(call, use, entry)
        else:
            self._guard.require(call, use, entry)

    def mkdir(self, call: Syscall, folder: int, address: int, mode: int, *_: int) -> Result:
        path = self._lookup.absolute(call, folder, call.text(address))
        if is_there(path):  # Installers ask for a file's folder before each file.
            return -errno.EEXIST
        return self._make(call, path, Use.MAKE_FOLDER, partial(os.mkdir, mode=mode & 0o7777))

    def mknod(self, call: Syscall, folder: int, address: int, mode: int, *_: int) -> Result:
        if (kind := stat.S_IFMT(mode & 0xFFFF)) in (stat.S_IFCHR, stat.S_IFBLK, stat.S_IFDIR):
            raise failure(errno.EPERM)
        if kind not in (0, stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            raise failure(errno.EINVAL)
        path = self._lookup.absolute(call, folder, call.text(address))
        return self._make(call, path, Use.WRITE, partial(os.mknod, mode=kind | without_set_id(mode)))

    def symlink(self, call: Syscall, text: int, folder: int, address: int, *_: int) -> Result:
        if not (leads_to := call.text(text)):
            raise failure(errno.ENOENT)
        guard = self._guard
        with self._destination(call, folder, call.text(address), Use.PLACE) as entry:
            if entry.stat:
                raise failure(errno.EEXIST)
            target = self._vetting.cleared_link_target(call, entry, leads_to)
            require = guard.require_all_but_protection if target else guard.require
            require(call, Use.PLACE, entry)
            require(call, Use.REROUTE, entry)
            with guard.recording.changing(call, entry, How.REPLACE):
                os.symlink(leads_to, entry.name, dir_fd=entry.folder)
        if target:
            guard.follow_link(entry.path, target)
        guard.shared.named(entry.path)
        return 0

    def _make(self, call: Syscall, path: str, use: Use, make: Callable[..., None]) -> Result:
        with self._destination(call, kernel.AT_FDCWD, path, use) as entry:
            self._require_new(call, use, entry)

            def make_entry() -> tuple[None, os.stat_result]:
                with_umask(call, make, entry.name, dir_fd=entry.folder)
                return None, os.lstat(entry.name, dir_fd=entry.folder)

            self._guard.recording.making(call, entry, make_entry)
        self._guard.shared.named(entry.path)
        self._guard.inspected.made_pipe(call, entry.path)
        return 0

    def unlink(self, call: Syscall, folder: int, address: int, flags: int, *_: int) -> Result:
        is_rmdir = known_flags(flags, kernel.AT_REMOVEDIR)
        with self._lookup.entry(call, folder, call.text(address)) as entry:
            if entry.is_dots:
                raise failure(_RMDIR_ERRORS[entry.name.rstrip("/")] if is_rmdir else errno.EISDIR)
            if entry.stat is None:
                raise failure(errno.ENOENT)
            if entry.kind == stat.S_IFLNK or not self._guard.is_plainly_changeable(entry):
                self._require_removal(call, entry, is_rmdir=bool(is_rmdir))
            if is_rmdir:
                self._guard.require_movable(entry)
            with self._guard.recording.changing(call, entry, How.REMOVE):
                (os.rmdir if is_rmdir else os.unlink)(entry.name, dir_fd=entry.folder)
            self._guard.links.removed(entry)
            self._guard.unfollow_link(entry.path)
            self._guard.shared.unnamed(entry)
        return 0

    def _require_removal(self, call: Syscall, entry: FolderEntry, *, is_rmdir: bool) -> None:
        if entry.kind == stat.S_IFDIR and self._guard.is_only_protected(call, Use.REMOVE, entry):
            _require_removable_folder(entry, is_rmdir=is_rmdir)
        is_cleared = self._vetting.clears_removal(call, entry)
        require = self._guard.require_all_but_protection if is_cleared else self._guard.require
        require(call, Use.REMOVE, entry)
        if entry.kind == stat.S_IFLNK:
            require(call, Use.REROUTE, entry)

    def link(self, call: Syscall, old_folder: int, old: int, new_folder: int, new: int, flags: int, *_: int) -> Result:
        guard, flags = self._guard, known_flags(flags, kernel.AT_SYMLINK_FOLLOW | kernel.AT_EMPTY_PATH)
        follow = bool(flags & kernel.AT_SYMLINK_FOLLOW)
        with self._lookup.named(call, old_folder, call.text(old), flags, follow=follow) as source:
            # The other name of a removed file may be the one by which undo keeps it.
            if source.fd is None or (source.unlinked and guard.links.are_foreign(source)):
                raise failure(errno.ENOENT)
            with self._destination(call, new_folder, call.text(new), Use.PLACE) as entry, ExitStack() as stack:
                self._require_new(call, Use.PLACE, entry)
                guard.require(call, Use.READ, source)
                # The new name would be a way to change the old file.
                if not (guard.allows(call, Use.PLACE, source) and guard.inspected.may_link(call, source)):
                    raise failure(errno.EXDEV)  # Package managers take this as the cue to copy.
                if source.kind == stat.S_IFLNK:
                    guard.require(call, Use.REROUTE, entry)
                self._vetting.masks.before_new_name(call, source)
                file, into = self._mounts.on_one(stack, (source.fd, source.path), entry.above)
                with guard.recording.linking(call, source, entry):
                    self._reparent(lambda: os.link(self_path(file), entry.name, dst_dir_fd=into, follow_symlinks=True))
                    guard.shared.restore_modes(entry.path)
            guard.links.added(source, entry.path)
        guard.shared.named(entry.path)
        return 0

    def rename(
        self, call: Syscall, old_folder: int, old: int, new_folder: int, new: int, flags: int, *_: int
    ) -> Result:
        flags = known_flags(flags, kernel.RENAME_NOREPLACE | kernel.RENAME_EXCHANGE)
        if flags == kernel.RENAME_NOREPLACE | kernel.RENAME_EXCHANGE:
            raise failure(errno.EINVAL)
        guard, exchange = self._guard, flags == kernel.RENAME_EXCHANGE
        with (
            self._lookup.entry(call, old_folder, call.text(old)) as source,
            self._destination(call, new_folder, call.text(new), Use.PLACE) as target,
            ExitStack() as stack,
        ):
            if problem := _why_no_rename(source, target, flags):
                self._mounts.on_one(stack, source.above, target.above)  # The kernel gives that error first.
                raise failure(problem)
            if not exchange and self._vetting.save(call, source, target):
                return 0
            guard.require_move(call, source, target)
            self._vetting.masks.before_new_name(call, source)
            if exchange:
                guard.require_move(call, target, source)
                self._vetting.masks.before_new_name(call, target)
            moving = (source.path, target.path) if exchange else (source.path,)
            out_of, into = self._mounts.on_one(stack, source.above, target.above, moving=moving)
            with guard.recording.moving(call, source, target, exchange=exchange):
                self._reparent(lambda: kernel.rename(out_of, source.name, into, target.name, flags))
                guard.shared.restore_modes(source.path, target.path)
            if source.stat and target.stat and os.path.samestat(source.stat, target.stat):
                return 0  # Between two names of one file, rename does nothing.
            if exchange:
                guard.shared.named(source.path, moved_in=True)
            else:
                guard.links.removed(target)
                guard.shared.unnamed(target)
                guard.shared.unnamed(source)
            guard.links.renamed(source, target, exchange=exchange)
            guard.shared.named(target.path, moved_in=True)
            guard.written.add(call, target.path)
        return 0


def _require_removable_folder(folder: FolderEntry, *, is_rmdir: bool) -> None:
    """git tries to remove the folders above each file that it removes, `.git` included. That is worth no question."""
    if not is_rmdir:
        raise failure(errno.EISDIR)
    if os.listdir(folder.handle):
        raise failure(errno.ENOTEMPTY)


def _why_no_rename(source: FolderEntry, target: FolderEntry, flags: int) -> int | None:
    if source.is_dots:
        return errno.EBUSY
    if target.is_dots:
        return errno.EEXIST if flags == kernel.RENAME_NOREPLACE else errno.EBUSY
    if source.stat is None or (flags == kernel.RENAME_EXCHANGE and target.stat is None):
        return errno.ENOENT
    return errno.EEXIST if flags == kernel.RENAME_NOREPLACE and target.stat else None
