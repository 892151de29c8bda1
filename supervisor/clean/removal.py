"""Removing what the person chose.

Guarantees: nothing goes that is in use, or was used since it was shown. A tree first gets another name, so no moh ever
finds a part of one, and none waits while it is emptied.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from stat import S_ISDIR

from moh.supervisor.clean.inventory import DISCARDED, Kept, KeptKind, inventory
from moh.supervisor.clean.trees import remove_all
from moh.supervisor.conversations import layout
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.locks import locked
from moh.supervisor.sandbox.project_lock import starts_held_back
from moh.supervisor.sandbox.scratch import SCRATCH_NAME
from moh.supervisor.settings.values import Folders


def remove(own: Folders, chosen: Iterable[Kept]) -> Iterator[tuple[Kept, str | None]]:
    """Yields each thing that is gone, or with the reason why some of it stays."""
    wanted = set(chosen)
    taken: dict[Kept, str | None] = {}
    failed: dict[Kept, str] = {}
    for_files = _discarded_name(own.state)
    with starts_held_back(own.state):
        with suppress(OSError):
            os.mkdir(for_files, 0o700)
        for kept in inventory(own):
            if kept in wanted and not kept.in_use:
                try:
                    taken[kept] = _take_away(kept.path, for_files)
                except (FileNotFoundError, BlockingIOError):
                    continue
                except OSError as error:
                    failed[kept] = f"cannot remove {kept.path}: {error.strerror}"
        if logs := [kept.path for kept in taken if kept.kind is KeptKind.CONVERSATIONS and kept.project is not None]:
            _tidy_logs(own.state, logs)
    if stays := remove_all(for_files):
        raise Failure(f"cannot remove {for_files}: {stays.strerror}. Run `moh clean` again.")
    yield from failed.items()
    for kept, discarded in taken.items():
        if discarded and (stays := remove_all(discarded)):
            yield kept, f"cannot remove {str(stays.filename)[-100:]!r} in {discarded}: {stays.strerror}"
        else:
            yield kept, None


def _discarded_name(parent: str) -> str:
    return f"{parent}/{DISCARDED}{os.urandom(6).hex()}"


def _take_away(path: str, for_files: str) -> str | None:
    """Returns a folder's new name. Files are moved too, since a disk may take long to free thousands."""
    parent, name = os.path.split(path)
    if not S_ISDIR(os.lstat(path).st_mode):
        try:
            os.rename(path, _discarded_name(for_files))
        except OSError:  # The disk is full, or the file is on another.
            os.unlink(path)
        return None
    if name.startswith(DISCARDED):
        return path
    discarded = _discarded_name(parent)
    # A moh with another state folder is not held back, and may just have made this scratch folder.
    with locked(path) if SCRATCH_NAME.fullmatch(name) else nullcontext():
        os.rename(path, discarded)
    return discarded


def _tidy_logs(state: str, removed: list[str]) -> None:
    for project_folder in {os.path.dirname(layout.listed(path)) for path in removed}:
        for folder in (f"{project_folder}/{layout.COMMANDS}", project_folder):
            with suppress(OSError):  # It still holds something.
                os.rmdir(folder)
    with suppress(OSError):
        Path(layout.cleaned_mark(state)).touch(0o600)
