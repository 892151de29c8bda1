"""Replacing a file with a copy of itself, in one step or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from moh.worker.broker.files.lookup import Resolved, entry_at, self_path
from moh.worker.protocol.steps import DRAFT_SUFFIX


def beside(path: str) -> str:
    return f"{os.path.dirname(path)}/.{os.urandom(6).hex()}{DRAFT_SUFFIX}"


@contextmanager
def replacing(target: Resolved, draft: str, *, keep_content: bool) -> Iterator[str]:
    """Yields a path to a copy beside the target, named `draft`. It takes the target's name if the block succeeds."""
    with entry_at(target.path) as entry:
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=entry.folder)
        try:
            if target.stat:
                if keep_content:
                    shutil.copyfile(target.handle, self_path(fd))
                with suppress(OSError):  # A group that the person is not in, or that the jail has no name for.
                    os.fchown(fd, -1, target.stat.st_gid)
                shutil.copystat(target.handle, self_path(fd))
                os.fchmod(fd, without_set_id(target.stat.st_mode))
            yield self_path(fd)
            os.rename(draft, entry.name, src_dir_fd=entry.folder, dst_dir_fd=entry.folder)
        except BaseException:
            os.unlink(draft, dir_fd=entry.folder)
            raise
        finally:
            os.close(fd)


def without_set_id(mode: int) -> int:
    """A set-user-ID or set-group-ID program would lend the person's rights to every other user of the machine."""
    return mode & 0o1777


def is_closed(reader: int) -> bool:
    """The kernel refuses a read lease on a file that is open or mapped for writing."""
    try:
        fcntl.fcntl(reader, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return False
    fcntl.fcntl(reader, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return True
