"""Walking a tree, and reaching a name in it, without following links."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from moh.worker.confine import kernel


@contextmanager
def way_to(path: str) -> Iterator[str]:
    """A path to the same name that leads through no link, whatever is renamed meanwhile."""
    folder, _, name = path.rpartition("/")
    fd = kernel.pin(folder or "/", os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{fd}/{name}"
    finally:
        os.close(fd)


def tree(
    folder: str, *, skip_unreadable: bool = False, leave_out: Callable[[str], bool] | None = None
) -> Iterator[os.DirEntry[str]]:
    """Every entry below the folder, each folder before what is in it."""
    pending = [folder]
    while pending:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            if skip_unreadable:
                continue
            raise
        for entry in entries:
            if leave_out and leave_out(entry.path):
                continue
            yield entry
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
