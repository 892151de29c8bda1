"""Keeping the content that a change would destroy, within the turn's budget.

A small file goes into the log. A larger one is copied. One that only loses its name is kept itself, by a hard link.
"""

import os
import re
import shutil
import time
from contextlib import suppress

from msgspec import structs

from moh.worker.protocol.undo import SPARE_COPY
from moh.worker.record import states
from moh.worker.record.undolog import Change, UndoLog

_MAX_INLINE = 64 << 10
_MAX_FOR_DIFF, _MAX_ALL_FOR_DIFF = 1 << 20, 32 << 20
_NOT_FOR_DIFF = re.compile(r"/(?:node_modules|site-packages|target|\.git)/")
_SPARES = f"../../{SPARE_COPY}"  # From a log's folder.
_COARSEST_TIME = 2  # Seconds, in which some file systems count.
_MAX_SHARED_COPIES, _MAX_SHARED_BYTES = 256, 64 << 20


class Keeper:
    """Each turn has its own."""

    def __init__(self, budget: int, host_root: int) -> None:
        self._room, self._host_root, self._began = budget, host_root, time.time_ns()
        self._room_for_diff = min(_MAX_ALL_FOR_DIFF, budget // 4)
        self._room_for_edits = budget // 64
        self._shared_copies = self._shared_bytes = 0

    def has_room(self, status: os.stat_result, *, is_removal: bool) -> bool:
        """Removals leave a little, so that the edits after `rm -rf` of a huge folder can still be undone."""
        return _cost(status) <= (max(0, self._room - self._room_for_edits) if is_removal else self._room)

    def keep(self, log: UndoLog, change: Change, way: str, status: os.stat_result, *, is_dropped: bool) -> Change:
        """Adds to a regular file's change where its content is kept, if it is. `is_dropped` if it only loses a name."""
        self._room -= (cost := _cost(status))
        if is_dropped and not self._prefers_copy(status, cost) and log.link_blob(change.id, way, self._host_root):
            return structs.replace(change, blob=True, is_linked=True)
        if _is_worth_a_spare(status) and _take_spare(log, change.id, status):
            return structs.replace(change, blob=True)
        try:
            return _copied(log, change, way, status)
        except PermissionError:  # It may be changed, but not read.
            is_linked = is_dropped and log.link_blob(change.id, way, self._host_root)
            return structs.replace(change, blob=is_linked, is_linked=is_linked)

    def refund(self, status: os.stat_result) -> None:
        """For a file that was kept for a change which did not happen."""
        self._room += _cost(status)

    def give_up(self, log: UndoLog, blob: str, status: os.stat_result) -> None:
        """For the copy of a file that has not changed after all. The last large one is a spare for its next opening."""
        self.refund(status)
        if _is_worth_a_spare(status):
            with suppress(OSError):
                shutil.rmtree(_SPARES, ignore_errors=True, dir_fd=log.folder)
                os.mkdir(_SPARES, 0o700, dir_fd=log.folder)
                os.rename(blob, _spare(status), src_dir_fd=log.folder, dst_dir_fd=log.folder)
        log.remove_blob(blob)

    def _prefers_copy(self, status: os.stat_result, cost: int) -> bool:
        if status.st_nlink == 1:  # A small file that is as new as the turn may be in use, and notice a further name.
            return status.st_size <= _MAX_INLINE and status.st_ctime_ns > self._began
        # It can still be changed under its other names. Only the great numbers that package managers link are risked.
        if self._shared_copies == _MAX_SHARED_COPIES or self._shared_bytes + cost > _MAX_SHARED_BYTES:
            return False
        self._shared_copies += 1
        self._shared_bytes += cost
        return True

    def for_diff(self, path: str, content: bytes | None) -> bytes | None:
        """Source files are kept as moh left them, so that a diff can leave out what the person did later."""
        if content is None or len(content) > _MAX_FOR_DIFF or _NOT_FOR_DIFF.search(path) or b"\0" in content:
            return None
        self._room_for_diff -= len(content)
        return content if self._room_for_diff >= 0 else None


def _cost(status: os.stat_result) -> int:
    return min(status.st_size, status.st_blocks * 512)


def _is_worth_a_spare(status: os.stat_result) -> bool:
    """Not if it changed so lately that a further change might get the same time."""
    return status.st_size > states.MAX_HASHED and status.st_ctime < time.time() - _COARSEST_TIME


def _spare(status: os.stat_result) -> str:
    return f"{_SPARES}/{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _take_spare(log: UndoLog, blob: str, status: os.stat_result) -> bool:
    try:
        os.rename(_spare(status), blob, src_dir_fd=log.folder, dst_dir_fd=log.folder)
    except OSError:
        return False
    return True


def _copied(log: UndoLog, change: Change, way: str, status: os.stat_result) -> Change:
    """Its `before` describes the copy, since a job may be writing the file meanwhile."""
    with states.opened(way, status) as source:
        if status.st_size <= _MAX_INLINE:
            content = os.read(source, status.st_size)
            return structs.replace(change, before=states.holding(content, status), content=content)
        copy = log.copy_blob(change.id, source)
    before = structs.replace(copy, mode=status.st_mode, mtime=status.st_mtime_ns)
    return structs.replace(change, before=before, blob=True)
