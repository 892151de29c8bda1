"""Walking a tree without following links."""

import os
from collections.abc import Callable, Iterator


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
