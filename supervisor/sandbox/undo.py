"""The project's undo store, and ordering a worker to show turns or take them back.

The store lies in moh's state folder, out of commands' reach. Brokers write it, and this side only names, measures and
removes whole turns. No model can ask for an undo, so none passes the gate.
"""

import os
import shutil
import socket
import time
from contextlib import suppress
from glob import escape, glob
from typing import TypeVar

from msgspec import DecodeError, Struct, json

from moh.supervisor.conversations.events import ChangedFile, FilesChanged, LeftFile, Undone, nanoseconds
from moh.supervisor.conversations.layout import id_of, key_of
from moh.supervisor.conversations.quotes import quoted
from moh.supervisor.conversations.reading import readable_events
from moh.supervisor.conversations.store import every_log
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox import git
from moh.supervisor.sandbox.locks import is_locked, locked
from moh.supervisor.settings.folders import private_folder
from moh.supervisor.settings.identity import identity
from moh.worker.launcher import DIFF_PROGRAM, UNDO_PROGRAM, WorkerProcess
from moh.worker.protocol import frames
from moh.worker.protocol.control import Listed
from moh.worker.protocol.frames import Message
from moh.worker.protocol.steps import Failed
from moh.worker.protocol.undo import REVERSAL_REPORT, SPARE_COPY, Diff, Diffed, Reverse, Reversed, TurnReversed

MAX_TURNS = 1000
RECORD_GONE = (
    "the record of earlier changes is gone: `moh clean` removes such records, "
    "and so does the limit sandbox.limits.undoMb."
)
M = TypeVar("M", bound=Message)


def turn_name(conversation: str) -> str:
    return f"{time.time_ns()}-{conversation}"


def changed_files(project: str, listed: list[Listed]) -> tuple[ChangedFile, ...]:
    return tuple(ChangedFile(kind, shown(project, path), old and shown(project, old)) for kind, path, old in listed)


def shown(project: str, path: str) -> str:
    return path.removeprefix(f"{project.rstrip('/')}/") or "./"


class Patch(Struct, frozen=True):
    text: bytes
    why_partial: str | None  # For the person, if changes that belong in it are no longer kept.


class _Measured(Struct, frozen=True, array_like=True):
    mtime: int  # Of the turn's folder.
    size: int


class UndoStore:
    def __init__(self, state: str, project: str) -> None:
        self._state, self._project, self._all = state, project, f"{state}/undo"
        # A store is named for its project's first path. A link that is named for the folder finds it after a rename.
        self._names = [f"{self._all}/{key_of(project)}"]
        with suppress(OSError):  # A turn has removed the project.
            self._names.insert(0, f"{self._all}/by-folder/{key_of(identity(project))}")
        self.folder = os.path.realpath(next(filter(os.path.isdir, self._names), self._names[-1]))

    def create(self) -> str:
        for folder in (os.path.dirname(self._all), self._all, f"{self._all}/by-folder", self.folder):
            private_folder(folder)
        for name in self._names:
            with suppress(FileExistsError):
                os.symlink(os.path.relpath(self.folder, os.path.realpath(os.path.dirname(name))), name)
        return self.folder

    def undo(self, conversation: str | None = None, since: int | None = None) -> list[Undone]:
        """Takes back the last turn that changed something: the project's, or that conversation's.

        With `since`, a time in nanoseconds, takes back all of that turn's conversation from then on. It blocks.
        """
        return self._reverse(redo=False, conversation=conversation, since=since)

    def redo(self, conversation: str | None = None) -> list[Undone]:
        """Takes back the last undo. It blocks."""
        return self._reverse(redo=True, conversation=conversation, since=None)

    def _reverse(self, *, redo: bool, conversation: str | None, since: int | None) -> list[Undone]:
        order = Reverse(self.create(), self._project, identity(self._project), redo, conversation, since)
        return self.quoted([self._as_event(turn) for turn in _ask(UNDO_PROGRAM, order, Reversed).turns])

    def quoted(self, turns: list[Undone]) -> list[Undone]:
        return quoted(turns, self._state, self._project)

    def diff(self, log: str, *, last_turn: bool, stat: bool) -> Patch:
        """What the turns of that log's conversation changed, less those that are undone. It blocks."""
        place = self.create(), self._project, identity(self._project), git.work_tree_of(self._project)
        with open(os.memfd_create("patch"), "rb") as patch:
            _ask(DIFF_PROGRAM, Diff(*place, id_of(log), last_turn, stat), Diffed, patch.fileno())
            patch.seek(0)
            text = patch.read()
        is_partial = not (last_turn and text) and self.has_lost_changes(log)
        return Patch(text, RECORD_GONE if is_partial else None)

    def _as_event(self, turn: TurnReversed) -> Undone:
        left = tuple(LeftFile(shown(self._project, path), why) for path, why in turn.left)
        return Undone(turn.id, turn.redo, changed_files(self._project, turn.files), turn.more, left)

    def reversals_of(self, conversation: str) -> list[Undone]:
        """Every undo and redo of the conversation's turns, oldest first, whichever moh made it."""
        reports = []
        for path in glob(f"{escape(self.folder)}/*-{escape(conversation)}/*/{REVERSAL_REPORT}"):
            with suppress(OSError, DecodeError), open(path, "rb") as file:
                reports.append((os.fstat(file.fileno()).st_mtime_ns, json.decode(file.read(), type=TurnReversed)))
        reports.sort(key=lambda pair: (pair[1].batch, pair[0]))
        # A turn that only set files' times is taken back along with another, and goes unmentioned.
        told = {report.batch for _, report in reports if report.files}
        return [self._as_event(each) for _, each in reports if each.files or each.left or each.batch not in told]

    def has_lost_changes(self, log: str, since: int = 0) -> bool:
        """Whether the log tells of a change, from that time on, that is older than all of its turns that are kept."""
        events = readable_events(log, lambda _: None)
        times = (nanoseconds(event.ts) for event in events if isinstance(event, FilesChanged) and event.files)
        first = next((changed for changed in times if changed >= since), None)
        return first is not None and not any(began <= first for began, _ in self._turns(id_of(log)))

    def nothing_to(self, what: str, log: str | None = None) -> Failure:
        """For an undo or a redo that found no turn in that log's conversation, or in the project. It blocks."""
        is_lost = any(map(self.has_lost_changes, [log] if log else every_log(self._state, self._project, None)))
        return Failure(f"there is nothing to {what}{f', and {RECORD_GONE}' if is_lost else '.'}")

    def _turns(self, conversation: str) -> list[tuple[int, str]]:
        """When each began, and its folder."""
        names = glob(f"*-{escape(conversation)}", root_dir=self.folder)
        return [(int(name.partition("-")[0]), f"{self.folder}/{name}") for name in names]

    def is_recording(self, conversation: str, since: int) -> bool:
        """Whether a broker holds one of the conversation's turns from that time on."""
        return any(is_locked(folder) for began, folder in self._turns(conversation) if began >= since)

    def prune(self, limit_mb: int, latest: str) -> None:
        """Removes the oldest turns until the rest fit the limit. The `latest` is spared."""
        with suppress(OSError), locked(self.folder):  # If another moh is at it, that one prunes.
            sizes = self._sizes(latest)
            total, count = sum(each.size for each in sizes.values()), len(sizes)
            if total + self._measure(SPARE_COPY) > limit_mb << 20:
                shutil.rmtree(f"{self.folder}/{SPARE_COPY}", ignore_errors=True)
            for name in sorted(sizes):
                if total <= limit_mb << 20 and count <= MAX_TURNS:
                    break
                if name != latest and self._remove(name):
                    total, count = total - sizes.pop(name).size, count - 1
            with open(
                f"{self.folder}/sizes.json", "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(json.encode(sizes))

    def _sizes(self, latest: str) -> dict[str, _Measured]:
        """A turn is measured again only after an undo or a redo, so that pruning does not walk the whole store."""
        known: dict[str, _Measured] = {}
        with suppress(OSError, DecodeError), open(f"{self.folder}/sizes.json", "rb") as file:
            known = json.decode(file.read(), type=dict[str, _Measured])
        sizes = {}
        for turn in os.scandir(self.folder):
            if turn.name[0].isdigit():
                mtime, last = turn.stat().st_mtime_ns, known.get(turn.name)
                is_current = last and last.mtime == mtime and turn.name != latest
                sizes[turn.name] = last if last and is_current else _Measured(mtime, self._measure(turn.name))
        return sizes

    def _measure(self, name: str) -> int:
        files = (f"{folder}/{file}" for folder, _, files in os.walk(f"{self.folder}/{name}") for file in files)
        return sum(os.lstat(path).st_blocks * 512 for path in files)

    def _remove(self, name: str) -> bool:
        """False if a broker is recording the turn. A kill leaves no part of a turn under its name."""
        with suppress(BlockingIOError), locked(f"{self.folder}/{name}"):
            shutil.rmtree(trash := f"{self.folder}/trash", ignore_errors=True)
            os.rename(f"{self.folder}/{name}", trash)
            shutil.rmtree(trash)
            return True
        return False


def _ask(program: str, order: Message, expected: type[M], *descriptors: int) -> M:
    worker = WorkerProcess(program)
    try:
        with socket.socket(fileno=worker.control) as control:
            frames.send(control, order, descriptors)
            reply: M | Failed = frames.receive(control, json.Decoder(expected | Failed))[0]
    except (EOFError, OSError, frames.BadFrame):
        reply = Failed(f"its worker ended ({worker.last_error() or 'killed'}). Run it again to finish")
    finally:
        worker.kill()
    if isinstance(reply, Failed):
        raise Failure(f"{reply.why}.")
    return reply
