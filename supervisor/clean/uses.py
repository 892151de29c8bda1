"""Which project a key stands for, when moh last ran there, and whether it runs there now.

moh names what it keeps by a key: the hash of a project's path, or that of its folder's identity.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from moh.supervisor.conversations import layout
from moh.supervisor.conversations.events import SessionStart
from moh.supervisor.conversations.reading import UnreadableLog, events_of
from moh.supervisor.sandbox.locks import is_locked
from moh.supervisor.sandbox.project_lock import PROJECTS


class ProjectUse(Struct, frozen=True):
    time: float = 0  # A Unix time, or 0 if none is known.
    project: str = ""
    is_running: bool = False


def entries_in(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def modified(entry: os.DirEntry[str]) -> float:
    try:
        return entry.stat(follow_symlinks=False).st_mtime
    except FileNotFoundError:  # A running moh has renamed it.
        return 0


def logs_in(folder: str) -> list[os.DirEntry[str]]:
    entries = [*entries_in(folder), *entries_in(f"{folder}/{layout.COMMANDS}")]
    return [entry for entry in entries if entry.name.endswith(layout.SUFFIX) and entry.is_file(follow_symlinks=False)]


def _project_of(log: str) -> str:
    with suppress(UnreadableLog):
        if isinstance(start := next(events_of(log), None), SessionStart):
            return start.project
    return ""


def _combined(uses: list[ProjectUse]) -> ProjectUse:
    newest_first = sorted(uses, key=lambda use: use.time, reverse=True)
    project = next((use.project for use in newest_first if use.project), "")
    return ProjectUse(newest_first[0].time, project, any(use.is_running for use in uses))


class _Trusted(Struct):
    folder: str


class ProjectUses:
    """Make it while starts are held back."""

    def __init__(self, state: str) -> None:
        self._by_key: dict[str, ProjectUse] = {}
        for file in entries_in(f"{state}/{PROJECTS}"):
            if file.is_file(follow_symlinks=False):
                project = os.fsdecode(Path(file).read_bytes())
                self._add(file.name, ProjectUse(modified(file), project, is_locked(file.path)))
        # moh 0.1.0 left only logs and consent, and it locked only its log.
        for folder in entries_in(layout.all_logs(state)):
            logs, known = logs_in(folder.path), self.of(folder.name.split("-")[-1:])
            project = known.project or next(filter(None, (_project_of(log.path) for log in logs)), "")
            # Trying the lock of a log could fail a running moh that is about to open it.
            tries_locks = not self.of(folder.name.split("-")).is_running
            is_running = tries_locks and any(is_locked(log.path) for log in logs)
            self._add(folder.name, ProjectUse(max(map(modified, logs), default=0), project, is_running))
        for file in entries_in(f"{state}/trust"):
            if not self.of([key := file.name[: layout.KEY_LENGTH]]).project:
                with suppress(OSError, DecodeError):
                    self._add(key, ProjectUse(0, json.decode(Path(file).read_bytes(), type=_Trusted).folder))

    def _add(self, name: str, use: ProjectUse) -> None:
        for key in name.split("-"):
            self._by_key[key] = _combined([self.of([key]), use])

    def of(self, keys: Iterable[str]) -> ProjectUse:
        return _combined([ProjectUse(), *(self._by_key[key] for key in sorted(keys) if key in self._by_key)])

    def projects(self) -> set[str]:
        return {use.project for use in self._by_key.values()}

    def any_is_running(self) -> bool:
        return any(use.is_running for use in self._by_key.values())
