"""Telling what someone else has moved into a folder. A rename keeps a file's mtime, but sets its ctime."""

import os
import stat
import sys
from contextlib import suppress
from functools import cached_property

from moh.worker.record import undolog
from moh.worker.undo import recorded
from moh.worker.undo.relocation import Project


class Arrivals:
    """moh's own changes, links and undos set ctimes too, so one from while moh was at work tells nothing."""

    def __init__(self, store: str, project: Project) -> None:
        self._store, self._project = store, project
        self._folders: dict[tuple[int, int], os.stat_result] = {}

    def as_first_seen(self, folder: os.stat_result) -> os.stat_result:
        """An undo calls this before it changes a folder, and with that the folder's times."""
        return self._folders.setdefault((folder.st_dev, folder.st_ino), folder)

    @cached_property
    def _times_at_work(self) -> list[tuple[int, int]]:
        spans = []
        for turn in recorded.turns(self._store, self._project):
            with suppress(FileNotFoundError):  # It is being pruned, or has only just begun.
                for generation in range(turn.generation + 1):
                    folder = f"{turn.folder}/{generation}"
                    spans.append((_time_of(f"{folder}/{undolog.BEGAN}"), _time_of(f"{folder}/{undolog.FILE}")))
                if turn.is_half_reversed:
                    spans.append((_time_of(f"{turn.folder}/{turn.generation + 1}/{undolog.BEGAN}"), sys.maxsize))
        return spans

    def came_after(self, time: int, path: str, status: os.stat_result) -> bool:
        """Whether someone else may have given the file or folder this path after that time."""
        ctime = status.st_ctime_ns
        if ctime <= time or (stat.S_ISDIR(status.st_mode) and ctime == status.st_mtime_ns):  # Only its entries changed.
            return False
        folder = self.as_first_seen(os.stat(os.path.dirname(path)))
        if folder.st_mtime_ns <= time or self.is_mohs(ctime):
            return False
        # A ctime later than the folder's last new name is from a chmod or the like, unless it is the end of a copy.
        may_be_copied = folder.st_ctime_ns == folder.st_mtime_ns and not self.is_mohs(folder.st_mtime_ns)
        return ctime <= folder.st_mtime_ns or may_be_copied

    def is_mohs(self, time: int) -> bool:
        return any(start <= time <= end for start, end in self._times_at_work)


def _time_of(path: str) -> int:
    return os.stat(path).st_mtime_ns
