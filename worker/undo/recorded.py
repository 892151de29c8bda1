"""Reading the record back: a project's turns, and what each one changed."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial

from msgspec import DecodeError, Struct, json

from moh.worker.protocol.undo import REVERSAL_REPORT
from moh.worker.record import git, states, undolog
from moh.worker.record.states import State, same
from moh.worker.record.undolog import (
    After,
    AnyLine,
    Change,
    Header,
    LeftAlone,
    Line,
    Move,
    Moved,
    NotMade,
    Outside,
    Refs,
    Reopened,
    Reversing,
    Staged,
    Unlocked,
)
from moh.worker.undo.relocation import Project, Relocation

_LINES = json.Decoder[AnyLine](AnyLine)
_TURN = re.compile(r"\d+-\w+")
_LONGEST_LINE = 64 << 20  # Bytes. The longest that is written has a git index of 16 MB, in base64.
_MAX_STEPS = 5_000_000  # All are held in memory.
_LIFE_SLACK = 150_000_000  # Nanoseconds: a little more than the broker leaves between its signs of life.


class UndoFailure(Exception):
    """The message is for the person."""


class PathEdit(Struct):
    """One path's change, from start to end."""

    change: Change
    path: str
    after: State | None = None
    content: bytes | None = None  # As moh left it, if that was kept.
    foreign: bool = False  # How moh left it is not known.
    settled: bool = False

    @property
    def id(self) -> str:
        return self.change.id


class Generation:
    """One undo log: a turn's own changes, or those of one undo or redo of it."""

    def __init__(self, folder: str, project: Project) -> None:
        self.folder = folder
        self.header: Header | None = None
        self.outside: list[str] = []
        self.refs: dict[str, bytes] = {}  # By git folder.
        self.bare: set[str] = set()  # Git folders that their names do not tell. An undo adds those that it finds.
        self.staged: dict[str, str] = {}  # For an index that moh did not write, the path of a copy.
        self.left: dict[str, str] = {}
        self.moved_at: dict[str, int] = {}  # By the id of the move.
        self.is_damaged = False  # A change is missing from the log.
        # Of an undo: the step that it had come to, and what it had begun for that step.
        self.reversing: str | None = None
        self.begun: list[Move | Unlocked] = []
        self._steps: dict[str, PathEdit | Move] = {}
        relocation = Relocation(project)
        with suppress(FileNotFoundError), open(f"{folder}/{undolog.FILE}", "rb") as file:
            for line in iter(partial(file.readline, _LONGEST_LINE + 1), b""):
                if len(line) > _LONGEST_LINE:
                    raise self._unusable(f"has a line of over {_LONGEST_LINE >> 20} MB")
                with suppress(DecodeError, UnicodeError):  # It is blank, or a kill has torn it.
                    self._add(relocation.apply(_LINES.decode(line)))
                if len(self._steps) > _MAX_STEPS:
                    raise self._unusable(f"has over {_MAX_STEPS:,} changes")
        if self._steps and not self.header:
            raise self._unusable("is damaged")
        self._findings = self._find_how_it_ended()

    def _unusable(self, why: str) -> UndoFailure:
        return UndoFailure(f"a turn's record {why}. To go on without it, remove {os.path.dirname(self.folder)}")

    def _find_how_it_ended(self) -> list[Line]:
        """Stands in for the lines that a killed worker could not write. What changed while it lived is its own."""
        findings: list[Line] = []
        alive = states.status_of(f"{self.folder}/{undolog.ALIVE}")
        last_alive = alive.st_mtime_ns + _LIFE_SLACK if alive else 0
        moved_over = set()
        for step in reversed(self.steps):
            if isinstance(step, PathEdit):
                if not step.settled:
                    was_removed = step.change.path in moved_over
                    findings.append(After(step.id, None) if was_removed else _as_found(step, last_alive))
            elif step.id not in self.moved_at:
                if _has_inode(step.old, step.inode):
                    findings.append(NotMade(step.id))
                else:
                    findings.append(Moved(step.id, last_alive))
                    moved_over.add(step.new)
        for line in findings:
            self._add(line)
        return findings

    def keep_findings(self) -> None:
        """Call it before changing the project, where they could then not be found again."""
        if self._findings:
            with open(f"{self.folder}/{undolog.FILE}", "ab") as file:
                undolog.append(file.fileno(), self._findings)

    def _add(self, line: Line) -> None:
        match line:
            case Header():
                if line.format > undolog.FORMAT:
                    raise UndoFailure("a newer moh recorded this turn. Upgrade moh to use it")
                self.header = line
            case Change():
                self._steps[line.id] = PathEdit(line, os.fsdecode(line.path))
                self._unsure_of_refs(os.fsdecode(line.path))
            case Move():
                self._steps[line.id] = line
                self.begun.append(line)
            case Moved() if line.id in self._steps:
                self.moved_at[line.id] = line.time
            case After() if isinstance(edit := self._steps.get(line.id), PathEdit):
                edit.after, edit.content, edit.foreign, edit.settled = line.state, line.content, line.foreign, True
            case Reopened() if isinstance(edit := self._steps.get(line.id), PathEdit):
                edit.settled = False
                self._unsure_of_refs(edit.path)
            case After() | Reopened() | Moved():
                self.is_damaged = True
            case NotMade():
                self._steps.pop(line.id, None)
            case Outside():
                self.outside.append(os.fsdecode(line.path))
            case Refs():
                self.refs[os.fsdecode(line.git_dir)] = line.digest
            case Staged():
                self.staged[os.fsdecode(line.index)] = f"{self.folder}/{line.blob}"
            case Reversing() if line.id != self.reversing:
                self.reversing, self.begun = line.id, []
            case Unlocked():
                self.begun.append(line)
            case LeftAlone():
                self.left[os.fsdecode(line.path)] = line.why

    def _unsure_of_refs(self, path: str) -> None:
        self.staged.pop(path, None)
        if self.refs:
            self.refs.pop(self.git_dir_of(path) or "", None)

    @property
    def steps(self) -> list[PathEdit | Move]:
        return list(self._steps.values())

    @property
    def edits(self) -> list[PathEdit]:
        return [step for step in self._steps.values() if isinstance(step, PathEdit)]

    def git_dir_of(self, path: str) -> str | None:
        return git.git_dir_of(path, (*self.header.git_dirs, *self.bare) if self.header else ())

    def blob(self, edit: PathEdit) -> str:
        return f"{self.folder}/{edit.id}"

    def old_content(self, edit: PathEdit) -> bytes | None:
        """None if it was not kept, or is too large to hold in memory."""
        if edit.change.blob and (status := states.status_of(self.blob(edit))):
            return states.examine(self.blob(edit), status)[1]
        return edit.change.content

    def index_as_left(self, edit: PathEdit) -> bytes | None:
        """For telling whether git's index has really changed since. None if there is no whole copy."""
        if edit.content is None and (status := states.status_of(copy := self.blob(edit) + undolog.AS_LEFT)):
            state, content = states.examine(copy, status)
            return content if edit.after and state.digest == edit.after.digest else None
        return edit.content

    def changes_anything(self) -> bool:
        """New objects and a refreshed index do not count: `git status` and `git stash create` change nothing."""
        if self.outside or self.is_damaged or any(isinstance(step, Move) for step in self._steps.values()):
            return True
        return any(self._differs(first, last) for first, last in self._ends)

    def sets_times(self) -> bool:
        """Whether it gave some file a new time, as `touch` does, or writing the same content again."""
        pairs = ((first.change.before, last.after) for first, last in self._ends if not self.git_dir_of(last.path))
        return any(old and new and not old.is_folder and old.mtime != new.mtime for old, new in pairs)

    @cached_property
    def _ends(self) -> list[tuple[PathEdit, PathEdit]]:
        """Each path's first edit and its last."""
        ends: dict[str, tuple[PathEdit, PathEdit]] = {}
        for edit in self.edits:
            ends[edit.path] = ends.get(edit.path, (edit,))[0], edit
        return list(ends.values())

    def _differs(self, first: PathEdit, last: PathEdit) -> bool:
        if same(first.change.before, last.after) and not last.foreign:
            return False
        if git_dir := self.git_dir_of(last.path):
            if git.is_object(last.path, git_dir):
                return last.after is None
            if git.is_index(last.path, git_dir):
                return not git.stage_the_same(self.old_content(first), self.index_as_left(last))
        return True


def _as_found(edit: PathEdit, last_alive: int) -> After:
    try:
        if (status := states.status_of(edit.path)) is None:
            return After(edit.id, None)
        state, content = states.examine(edit.path, status)
    except OSError:
        return After(edit.id, None, foreign=True)
    return After(edit.id, state, content, foreign=status.st_ctime_ns > last_alive and not state.is_folder)


def _has_inode(path: bytes, inode: int) -> bool:
    try:
        return os.lstat(path).st_ino == inode
    except OSError:
        return False


class Turn:
    def __init__(self, store: str, name: str, project: Project) -> None:
        self.name, self.folder, self.project = name, f"{store}/{name}", project
        started, _, self.conversation = name.partition("-")
        self.started = int(started)  # In nanoseconds.

    @cached_property
    def _latest(self) -> int:
        return max((int(name) for name in os.listdir(self.folder) if name.isdecimal()), default=0)

    def report_file(self, generation: int) -> str:
        """An undo or a redo writes it last of all."""
        return f"{self.folder}/{generation}/{REVERSAL_REPORT}"

    @property
    def is_half_reversed(self) -> bool:
        return self._latest > 0 and not os.path.exists(self.report_file(self._latest))

    @property
    def generation(self) -> int:
        """The last that is complete. Even ones stand in the project; odd ones are undos."""
        return self._latest - 1 if self.is_half_reversed else self._latest

    @property
    def is_undone(self) -> bool:
        return self.generation % 2 == 1

    @cached_property
    def changes(self) -> Generation:
        return Generation(f"{self.folder}/{self.generation}", self.project)

    def belongs_to_project(self) -> bool:
        """Not if another folder has taken the project's path since, unless this very turn removed the first."""
        header, project, identity = self.changes.header, self.project.path, self.project.identity
        return header is not None and (
            header.identity == identity or any(edit.path == project and not edit.after for edit in self.changes.edits)
        )


def turns(store: str, project: Project) -> Iterator[Turn]:
    """The newest first."""
    found = [Turn(store, name, project) for name in os.listdir(store) if _TURN.fullmatch(name)]
    return iter(sorted(found, key=lambda turn: turn.started, reverse=True))
