"""Putting an old file back under its name, in one step. No file is written into, so its other names never change."""

import errno
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from moh.worker.confine import kernel
from moh.worker.process.trees import tree, way_to
from moh.worker.protocol.steps import DRAFT_SUFFIX
from moh.worker.record import states
from moh.worker.record.states import State, same


class Twins:
    """Finds the names that were hard links to one file, so that they become that again."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots
        self.restored: dict[int, str] = {}  # By the inode that the file had.

    @cached_property
    def _present(self) -> dict[int, str]:
        return {entry.inode(): entry.path for root in self._roots for entry in tree(root, skip_unreadable=True)}

    def link(self, inode: int, state: State, draft: str) -> bool:
        """False unless the project has another name of that file, in just that state."""
        if twin := self.restored.get(inode) or self._present.get(inode):
            with suppress(OSError), way_to(twin) as way:
                now = states.examine(way, os.lstat(way))[0]
                if same(now, state) and now.mtime == state.mtime:
                    os.link(way, draft, follow_symlinks=False)
                    return True
        return False


def draft_for(way: str, change_id: str) -> str:
    return f"{os.path.dirname(way)}/.{change_id}{DRAFT_SUFFIX}"


def discard(draft: str) -> None:
    with suppress(FileNotFoundError):
        (os.rmdir if stat.S_ISDIR(os.lstat(draft).st_mode) else os.unlink)(draft)


def make(draft: str, state: State, content: bytes | str, like: str | None) -> None:
    """`content` may be the path of a file that has it. `like` is the file that the draft will replace."""
    if state.is_file:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with states.opened(content, os.lstat(content)) as source:
                    states.copy(source, file.fileno())
        if like:
            inherit(like, draft)
    elif state.is_folder:
        os.mkdir(draft, 0o700)
    elif stat.S_ISLNK(state.mode):
        os.symlink(state.digest or b"", os.fsencode(draft))
    else:
        os.mkfifo(draft, 0o600)
    set_metadata(draft, state)


def rename(old: str, new: str, *, replacing: bool) -> None:
    try:
        kernel.rename(kernel.AT_FDCWD, old, kernel.AT_FDCWD, new, 0 if replacing else kernel.RENAME_NOREPLACE)
    except OSError as error:
        if error.errno != errno.EINVAL or os.path.lexists(new):  # NFS lacks the flag.
            raise
        os.rename(old, new)


def inherit(present: str, restored: str) -> None:
    """A copy of the content alone is kept, so the group, ACL and attributes are taken from the present file."""
    with suppress(OSError):
        os.chown(restored, -1, os.lstat(present).st_gid, follow_symlinks=False)
        if os.listxattr(present, follow_symlinks=False):
            shutil.copystat(present, restored, follow_symlinks=False)


def set_metadata(path: str, state: State) -> None:
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if not stat.S_ISLNK(state.mode):
            os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(state.mode))
        if not state.is_folder:
            os.utime(f"/proc/self/fd/{fd}", ns=(state.mtime, state.mtime))
    finally:
        os.close(fd)
