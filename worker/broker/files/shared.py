"""Without namespaces, /tmp and /dev/shm are the host's. Only the files that the jail made there are the jail's.

They are known by identity, so what the person saves among them, or under one of their names, stays the person's.
What lies directly in such a folder is closed to other users for as long as it lies there.
.NET keeps its locks in a folder there whatever $TMPDIR says, so that one is shared in the same way.
"""

import errno
import os
import stat
from contextlib import suppress

from moh.policy.access import Access, Bounds
from moh.policy.fence import within
from moh.worker.broker.files.lookup import Resolved
from moh.worker.broker.syscall import failure
from moh.worker.confine import kernel
from moh.worker.process.scratch import remove_tree
from moh.worker.process.trees import tree

_DOTNET = "/tmp/.dotnet"


class SharedFolders:
    def __init__(self, folders: tuple[str, ...], bounds: Bounds) -> None:
        self._folders, self._bounds = folders, bounds
        self._made: set[kernel.Identity] = set()
        self._true_modes: dict[kernel.Identity, int] = {}  # Of those that were closed to other users.
        self.tops: set[str] = set()  # The jail's entries that lie directly in the folders.

    def holds(self, path: str) -> bool:
        """The project, or the jail's own scratch folder, may lie in /tmp too. That is not meant."""
        return (
            path.startswith(self._folders)
            and any(within(path, folder) for folder in self._folders)
            and self._bounds.root_of(path) is None
        )

    def access(self, target: Resolved) -> Access:
        if self._is_shared(target.path):
            return Access.READ
        if target.stat:
            ours = not target.stat.st_nlink or kernel.identity(target.handle) in self._made
        else:
            folder = os.path.dirname(target.path)
            ours = self._is_shared(folder) or not os.path.lexists(folder) or self._is_ours(folder)
        return Access.WRITE if ours else Access.NONE

    def _is_shared(self, path: str) -> bool:
        """Whether it is one of the folders, or one of .NET's in which any user could make a file as well."""
        if path in self._folders:
            return True
        if not within(path, _DOTNET):
            return False
        try:
            mode = os.lstat(path).st_mode
            is_open = stat.S_ISDIR(mode) and mode & stat.S_IRWXO == stat.S_IRWXO and not self._is_ours(path)
        except OSError:
            return False
        return is_open and self.holds(path) and self._is_shared(os.path.dirname(path))

    def _is_ours(self, path: str) -> bool:
        return kernel.identity(path, follow=False) in self._made

    def require_all_ours(self, folder: str) -> None:
        """Before a folder is moved, which would take the person's files along."""
        if self.holds(folder) and not all(self._is_ours(entry.path) for entry in tree(folder)):
            raise failure(errno.EACCES)

    def named(self, path: str, *, moved_in: bool = False) -> None:
        """After a command gave a file this name, anywhere."""
        if not self.holds(path):
            return
        with suppress(FileNotFoundError):  # The person was quicker.
            identity, status = kernel.identity(path, follow=False), os.lstat(path)
            self._made.add(identity)
            if moved_in and stat.S_ISDIR(status.st_mode):
                inside = tree(path, skip_unreadable=True)
                self._made.update(kernel.identity(entry.path, follow=False) for entry in inside)
            if self._is_shared(os.path.dirname(path)):
                self.tops.add(path)
                self._close_to_others(path, identity, status)

    def restore_modes(self, *paths: str) -> None:
        """For files that may just have left such a folder. It must come before undo notes how they were left."""
        for path in paths if self._true_modes else ():
            if not (self.holds(path) and self._is_shared(os.path.dirname(path))):
                with suppress(OSError, KeyError):
                    os.chmod(path, self._true_modes.pop(kernel.identity(path, follow=False)))

    def _close_to_others(self, path: str, identity: kernel.Identity, status: os.stat_result) -> None:
        has_one_name = stat.S_ISDIR(status.st_mode) or status.st_nlink == 1
        if has_one_name and status.st_mode & 0o077 and not stat.S_ISLNK(status.st_mode):
            self._true_modes[identity] = mode = stat.S_IMODE(status.st_mode)
            os.chmod(path, mode & ~0o077)

    def mode_set(self, target: Resolved) -> None:
        if self._true_modes:
            self._true_modes.pop(kernel.identity(target.handle), None)

    def unnamed(self, target: Resolved) -> None:
        """After a command took this name from a file."""
        if self.holds(target.path):
            self.tops.discard(target.path)
            if target.fd is not None and not os.fstat(target.fd).st_nlink:
                self._made.discard(identity := kernel.identity(target.handle))
                self._true_modes.pop(identity, None)

    def clear(self) -> None:
        for path in list(self.tops):
            remove_tree(path, only=self._is_ours)
