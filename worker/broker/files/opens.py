"""open(2): the broker opens the file that it checked, and hands the caller the descriptor.

Handing it over can fail, as when the caller has too many files open. So a file is emptied only after that, and one
that was made for the call is removed again.
"""

import errno
import os
import stat

from moh.policy.access import Access, Use
from moh.policy.fence import within
from moh.worker.broker.files import substitutes
from moh.worker.broker.files.drafts import without_set_id
from moh.worker.broker.files.fifos import Fifos
from moh.worker.broker.files.guard import FileGuard
from moh.worker.broker.files.locks import GitLocks
from moh.worker.broker.files.lookup import Lookup, Resolved, entry_at, reopen
from moh.worker.broker.files.terminals import Terminals, is_terminal
from moh.worker.broker.files.umask import with_umask
from moh.worker.broker.files.vetting import Vetting
from moh.worker.broker.syscall import Disposition, Handler, Result, Syscall, failure
from moh.worker.confine import kernel
from moh.worker.confine.restrictions import Restrictions
from moh.worker.record.recorder import How

_CHANGES = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC


class Opens:
    def __init__(
        self,
        restrictions: Restrictions,
        lookup: Lookup,
        guard: FileGuard,
        vetting: Vetting,
        locks: GitLocks,
        terminals: Terminals,
    ) -> None:
        self._locks = locks
        self._lookup, self._guard, self._vetting, self._terminals = lookup, guard, vetting, terminals
        self._stand_ins, self._fifos = restrictions.stand_ins, Fifos()
        # Landlock alone can judge a read that starts in one of these. /etc is left out, as it has the stand-ins.
        plain = [path for path in restrictions.bounds.having(Access.READ) if not within(path, "/etc")]
        plain += ["/lib", "/lib64"]
        self._left_to_landlock = tuple(f"{path}/" for path in plain) if restrictions.landlock_suffices else ()
        # It can judge a read that ends in one of these too. A link out of them may lead to what only the broker opens.
        own = [path for path in restrictions.bounds.having(Access.WRITE) if not within(path, "/dev")]
        self._granted_whole = tuple(f"{path}/" for path in own) if restrictions.landlock_suffices else ()

    def handlers(self) -> dict[str, Handler]:
        cwd, create = kernel.AT_FDCWD, os.O_CREAT | os.O_WRONLY | os.O_TRUNC
        return {
            "openat": self.open,
            "open": lambda call, path, flags, mode, *_: self.open(call, cwd, path, flags, mode),
            "creat": lambda call, path, mode, *_: self.open(call, cwd, path, create, mode),
        }

    def open(self, call: Syscall, folder: int, address: int, flags: int, mode: int, *_: int) -> Result:
        flags &= 0x7FFFFFFF
        _require_sensible(flags)
        path = call.text(address)
        # Landlock cannot let a folder be listed if something in it is hidden.
        if not flags & (_CHANGES | os.O_DIRECTORY) and path.startswith(self._left_to_landlock):
            return Disposition.CONTINUE
        path = self._lookup.absolute(call, folder, path)
        try:
            return self._open(call, path, flags, mode)
        except FileExistsError:  # Unless the caller insisted on a new file, the host has only now made it.
            if flags & os.O_EXCL:
                raise
            return self._open(call, path, flags, mode)

    def _open(self, call: Syscall, path: str, flags: int, mode: int) -> Result:
        creating = bool(flags & os.O_CREAT)
        exclusive = creating and flags & os.O_EXCL
        follow = not (exclusive or flags & os.O_NOFOLLOW)
        with self._lookup.target(call, path, follow=follow, creating=creating) as target:
            if target.stat is None:
                return self._create(call, target, flags, mode) if creating else -errno.ENOENT
            if not flags & _CHANGES and target.path.startswith(self._granted_whole):
                return Disposition.CONTINUE
            if exclusive:
                raise failure(errno.EEXIST)
            if flags & os.O_DIRECTORY and target.kind != stat.S_IFDIR:
                raise failure(errno.ENOTDIR)
            if flags & os.O_TMPFILE == os.O_TMPFILE:
                return self._create_unnamed(call, target, flags, mode)
            if flags & _CHANGES and target.kind == stat.S_IFDIR:
                raise failure(errno.EISDIR)
            if target.kind == stat.S_IFCHR and is_terminal(target.stat.st_rdev):
                return self._terminals.open(call, target.stat.st_rdev, target.path, flags)
            return self._existing(call, target, flags)

    def _create(self, call: Syscall, target: Resolved, flags: int, mode: int) -> Result:
        guard = self._guard
        is_plain = guard.is_plainly_changeable(target)
        if not is_plain and (draft := self._vetting.open_draft(call, target, flags, mode)) is not None:
            return draft
        if flags & os.O_ACCMODE != os.O_WRONLY:
            guard.require(call, Use.READ, target)
        if not is_plain:
            flags = self._flags_allowed(call, target, flags)

        def create() -> tuple[int, os.stat_result]:
            fd = with_umask(call, kernel.create, target.path, flags, without_set_id(mode))
            try:
                return call.add(fd, flags), os.fstat(fd)
            except OSError:
                with entry_at(target.path) as entry:
                    os.unlink(entry.name, dir_fd=entry.folder)
                raise
            finally:
                os.close(fd)

        number = guard.recording.making(call, target, create)
        guard.created(call, target)
        self._locks.created(call, target.path)
        return number

    def _flags_allowed(self, call: Syscall, new: Resolved, flags: int) -> int:
        """Some protected files may be made, but not written."""
        guard = self._guard
        if guard.is_only_protected(call, Use.WRITE, new) and guard.allows(call, Use.CREATE_EMPTY, new):
            guard.require(call, Use.CREATE_EMPTY, new)
            return flags & ~os.O_ACCMODE
        guard.require(call, Use.WRITE, new)
        return flags

    def _create_unnamed(self, call: Syscall, folder: Resolved, flags: int, mode: int) -> Result:
        self._guard.require(call, Use.WRITE, Resolved(f"{folder.path.rstrip('/')}/#unnamed", None))
        return call.give(with_umask(call, os.open, folder.handle, flags & ~os.O_NOFOLLOW, without_set_id(mode)), flags)

    def _existing(self, call: Syscall, target: Resolved, flags: int) -> Result:
        if flags & os.O_ACCMODE != os.O_WRONLY:
            self._guard.require(call, Use.READ, target)
        if flags & (os.O_ACCMODE | os.O_TRUNC):
            if target.kind == stat.S_IFREG:
                return self._for_writing(call, target, flags)
            self._guard.require(call, Use.WRITE, target)
        elif (content := self._stand_ins.get(target.path)) is not None:
            return substitutes.give(call, target, content, flags)
        elif (masked := self._vetting.masks.content(target)) is not None:
            return substitutes.give(call, target, masked, flags)
        if target.kind == stat.S_IFIFO and not target.nameless:  # A pipe with no name never waits.
            return self._fifos.open(call, target, flags)
        return call.give(reopen(target.handle, flags), flags)

    def _for_writing(self, call: Syscall, target: Resolved, flags: int) -> Result:
        self._vetting.masks.before_write(call, target, flags)
        if (draft := self._vetting.open_draft(call, target, flags, 0o600)) is not None:
            return draft
        emptied = flags & os.O_TRUNC
        with self._guard.changing(call, Use.WRITE, How.OPEN, target, keep_content=not emptied) as handle:
            if emptied and not flags & os.O_ACCMODE:  # O_TRUNC needs the right to write, even then.
                os.close(reopen(handle, flags & ~os.O_TRUNC | os.O_RDWR))
            fd = reopen(handle, flags & ~os.O_TRUNC)
            try:
                number = call.add(fd, flags)
                # Not by truncate(2), which on some file systems leaves an empty file's time as it is.
                if emptied and flags & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR):
                    os.ftruncate(fd, 0)
                elif emptied:
                    os.close(reopen(handle, os.O_WRONLY | os.O_TRUNC))
            finally:
                os.close(fd)
        return number


def _require_sensible(flags: int) -> None:
    creates_folder = flags & os.O_CREAT and flags & os.O_DIRECTORY
    unnamed = flags & os.O_TMPFILE & ~os.O_DIRECTORY
    if creates_folder or (unnamed and not (flags & os.O_DIRECTORY and flags & os.O_ACCMODE)):
        raise failure(errno.EINVAL)
