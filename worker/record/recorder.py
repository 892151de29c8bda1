"""Recording each change to the project before it is made, and how it was left afterwards.

Guarantees: when a change is let through, what it replaces is in the log, or is named as too large to keep.
If that cannot be written, the change is not made. Work is done only for the paths that change.
Does not: tell a write by someone else from the jail's own while the jail has the file open for writing.
"""

import itertools
import os
import stat
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import TypeVar

from msgspec import Struct, field, structs

from moh.worker.protocol.control import ChangeReport
from moh.worker.record import git, states
from moh.worker.record.keeper import Keeper
from moh.worker.record.states import State, has_writer, same
from moh.worker.record.subtrees import SubtreeIndex
from moh.worker.record.summary import StepChanges
from moh.worker.record.undolog import After, Change, Header, Line, NotMade, Outside, Reopened, UndoLog

_MAX_OUTSIDE = 100

Owner = int | None  # The runner whose step makes a change.
T = TypeVar("T")
Make = Callable[[], tuple[T, os.stat_result]]  # Makes a file. Returns a result of its own, and the file as it is.


class How(Enum):
    OPEN = auto()  # It is opened for writing, so it may go on changing until it is closed.
    REWRITE = auto()  # Its content changes in place, at once.
    ALTER = auto()  # Its mode or times change.
    REPLACE = auto()  # The name is given to another file, or is new.
    REMOVE = auto()
    TAKE_AWAY = auto()  # The file loses its name here, but lives on where it can be changed.


class Unrecordable(OSError):
    """The log could not be written, so the change was not made."""


class Tracked(Struct, eq=False):
    """A change whose old content is dealt with. Further changes to that file in the same turn only add to it."""

    id: str
    path: str
    way: str
    state: State | None  # As it was last seen.
    is_kept: bool
    is_new: bool  # The path had no file before.
    inode: int = 0  # While it is open.
    stamp: tuple[int, ...] = ()  # As moh left it.
    found: os.stat_result | None = None  # As it was before it was opened, if the log has a blob or nothing of it.
    writers: set[Owner] = field(default_factory=set)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Recorder:
    """Any thread may use it."""

    def __init__(self, header: Header, host_root: int, open_log: Callable[[], UndoLog]) -> None:
        """`host_root` is `/` outside the jail's view, in which the store is on the project's own mount."""
        self._keeper, self._turn = Keeper(header.budget, host_root), ""
        self._header, self._host_root, self._open_log = header, host_root, open_log
        self._prefixes = tuple(f"{root.rstrip('/')}/" for root in header.roots)
        self._ids = map(f"{os.urandom(4).hex()}{{}}".format, itertools.count())
        self.lock = threading.RLock()
        self._log: UndoLog | None = None
        self._tracked: dict[str, Tracked] = {}
        self._index = SubtreeIndex()  # Has every path in `_tracked`.
        self._open: dict[str, Tracked] = {}  # Those that a command may still be writing.
        self._summaries: defaultdict[Owner, StepChanges] = defaultdict(StepChanges)
        self._changed_repositories: set[str] = set()
        self._outside: set[str] = set()
        self.is_recording = threading.Event()  # Set while the log is open.

    def covers(self, path: str) -> bool:
        return f"{path}/".startswith(self._prefixes)

    @property
    def log(self) -> UndoLog:
        if self._log is None:
            try:
                self._log = self._open_log()
            except OSError as error:
                raise Unrecordable(error.errno, error.strerror) from None
            if self._log.name != self._turn:
                self._keeper, self._turn = Keeper(self._header.budget, self._host_root), self._log.name
            self.is_recording.set()
        return self._log

    def new_id(self) -> str:
        return next(self._ids)

    def summary(self, owner: Owner) -> StepChanges:
        return self._summaries[owner]

    def write(self, *lines: Line) -> None:
        try:
            self.log.write(*lines)
        except OSError as error:
            raise Unrecordable(error.errno, error.strerror) from None

    @contextmanager
    def changing(
        self, path: str, status: os.stat_result | None, how: How, owner: Owner, way: str = ""
    ) -> Iterator[None]:
        """Goes around the change. `status` is the file as it is now, and `way` a path to it, if not its own."""
        with self.lock:
            if how is How.ALTER and status and stat.S_ISDIR(status.st_mode):
                self._settle_closed(f"{path}/")  # They may be out of sight afterwards.
            earlier = self._continued(path, status)
            if earlier and path not in self._open:
                self.write(Reopened(earlier.id))
            tracked = earlier or self._save(path, way or path, status, how, owner)
            tracked.way = way or path
            self._summaries[owner].touched(path, tracked.state)
            try:
                yield
            except BaseException:
                if not earlier:
                    self._withdraw(tracked, status, how, owner)
                elif path not in self._open:
                    self._settle(tracked)
                raise
            tracked.writers.add(owner)
            if how is How.OPEN or (path in self._open and how in (How.ALTER, How.REWRITE)):
                self._hold(tracked, states.status_of(tracked.way))
            else:
                self._settle(tracked, gone=how is How.REMOVE, only_metadata=how is How.ALTER and not earlier)

    def making(self, path: str, owner: Owner, make: Make[T]) -> T:
        """Does the work of `changing` in fewer steps, for a name that is new. A regular file is taken to be open."""
        with self.lock:
            self._continued(path, None)  # Ends any earlier change under this name.
            tracked = self._save(path, path, None, How.OPEN, owner)
            try:
                result, status = make()
            except BaseException:
                self._withdraw(tracked, None, How.OPEN, owner)
                raise
            tracked.writers.add(owner)
            if stat.S_ISREG(status.st_mode):
                self._hold(tracked, status)
            else:
                self._settle(tracked, status)
            return result

    def alter(self, path: str, status: os.stat_result, owner: Owner, change: Callable[[], object]) -> None:
        """Changes a mode or times in place. That needs no record of its own while the owner is writing the file."""
        with self.lock:
            if (tracked := self._open.get(path)) and tracked.inode == status.st_ino and owner in tracked.writers:
                change()
            else:
                with self.changing(path, status, How.ALTER, owner):
                    change()

    def _continued(self, path: str, status: os.stat_result | None) -> Tracked | None:
        """The earlier change to this file, if nobody else has touched it since."""
        if tracked := self._open.get(path):
            if status and status.st_ino == tracked.inode:
                return tracked
            self._settle_open(tracked)
        elif (tracked := self._tracked.get(path)) and status and _stamp(status) == tracked.stamp:
            return tracked
        self._tracked.pop(path, None)
        return None

    def is_new(self, path: str, status: os.stat_result | None) -> bool:
        """Whether the turn made this file where there was none, so that it holds nothing older."""
        tracked = self._continued(path, status)
        return tracked is not None and tracked.is_new

    def is_being_written(self, path: str) -> bool:
        return path in self._open and has_writer(self._open[path].way)

    def _save(self, path: str, way: str, status: os.stat_result | None, how: How, owner: Owner) -> Tracked:
        log, change = self.log, Change(self.new_id(), os.fsencode(path), None)
        try:
            if status:
                # What replaces a file may have its size and its time, so only a hash would tell them apart.
                before = states.examine(way, status)[0] if how is How.REPLACE else states.outline(way, status)
                change = structs.replace(
                    change, before=before, only_metadata=how is How.ALTER, inode=status.st_ino, names=status.st_nlink
                )
                if change.loses_content and self._keeper.has_room(status, is_removal=how is How.REMOVE):
                    change = self._keeper.keep(log, change, way, status, is_dropped=how in (How.REMOVE, How.REPLACE))
            log.write(change)
        except OSError as error:
            log.remove_blob(change.id)
            raise Unrecordable(error.errno, error.strerror) from None
        if is_lost := change.loses_content:
            self._summaries[owner].unkept.append(path)
        self._index.add(path)
        found = status if how is How.OPEN and change.content is None else None
        return Tracked(change.id, path, way, change.before, is_kept=not is_lost, is_new=not status, found=found)

    def _withdraw(self, tracked: Tracked, status: os.stat_result | None, how: How, owner: Owner) -> None:
        """Takes back `_save`, for a change that failed."""
        self.log.note(NotMade(tracked.id))
        self.log.remove_blob(tracked.id)
        if not tracked.is_kept:
            self._summaries[owner].unkept.remove(tracked.path)
        elif status and stat.S_ISREG(status.st_mode) and how is not How.ALTER:
            self._keeper.refund(status)

    def _hold(self, tracked: Tracked, status: os.stat_result | None) -> None:
        tracked.inode = status.st_ino if status else 0
        self._tracked[tracked.path] = self._open[tracked.path] = tracked

    def _settle(
        self,
        tracked: Tracked,
        status: os.stat_result | None = None,
        content: bytes | None = None,
        *,
        gone: bool = False,
        only_metadata: bool = False,
    ) -> None:
        """Notes how the path was left. `status` and `content` are the file as it is now, as far as that is known."""
        path, state = tracked.path, None
        self._open.pop(path, None)
        self._tracked.pop(path, None)
        git_dir = git.git_dir_of(path, self._header.git_dirs)
        try:
            if not gone and (status := status or states.status_of(tracked.way)):
                if only_metadata or (git_dir and git.is_object(path, git_dir)):
                    state, content = states.outline(tracked.way, status), None
                elif content is not None:
                    state = states.holding(content, status)
                else:
                    state, content = states.examine(tracked.way, status)
                if not (only_metadata or state.is_folder):
                    self._tracked[path], tracked.stamp = tracked, _stamp(status)
        except OSError:  # It changed under the look, or its folder was closed. Undo will then leave it.
            self.log.note(After(tracked.id, None, foreign=True))
            return
        if for_diff := self._keeper.for_diff(path, content):
            self.log.note_with_content(After(tracked.id, state, for_diff))
        else:
            self.log.note(After(tracked.id, state, for_diff))
        if git_dir:
            if content and git.is_index(path, git_dir):
                self.log.keep_as_left(tracked.id, content)
            self._changed_repositories.add(git_dir)
        self._summarise(tracked, state)
        tracked.state, tracked.writers = state, set()

    def _summarise(self, tracked: Tracked, state: State | None) -> None:
        for owner in tracked.writers:
            self._summaries[owner].changed(tracked.path, tracked.state, state)

    def _settle_open(self, tracked: Tracked) -> None:
        if (status := _status_if_in_sight(tracked.way)) and status.st_ino == tracked.inode:
            if not self._drop_if_unchanged(tracked, status):
                self._settle(tracked, status)
        else:
            del self._open[tracked.path], self._tracked[tracked.path]
            self.log.note(After(tracked.id, None, foreign=True))

    def _drop_if_unchanged(self, tracked: Tracked, status: os.stat_result) -> bool:
        """SQLite opens a database for writing even to query it. Such copies would crowd real changes out."""
        if not (tracked.found and _stamp(tracked.found) == _stamp(status)) or has_writer(tracked.way):
            return False
        try:
            if not same(tracked.state, states.examine(tracked.way, status)[0]):
                return False
        except OSError:
            return False
        del self._open[tracked.path], self._tracked[tracked.path]
        self.log.note(NotMade(tracked.id))
        if tracked.is_kept:
            self._keeper.give_up(self.log, tracked.id, status)
        for owner in tracked.writers:
            with suppress(ValueError):
                self._summaries[owner].unkept.remove(tracked.path)
        return True

    def _settle_closed(self, prefix: str = "/") -> None:
        for tracked in [each for path, each in self._open.items() if path.startswith(prefix)]:
            self._settle_if_closed(tracked)

    def _settle_if_closed(self, tracked: Tracked) -> bool:
        # Most are new, and one look at those tells all. Not all of git's are worth reading.
        if tracked.is_new and not git.git_dir_of(tracked.path, self._header.git_dirs):
            status, content = states.read_if_closed(tracked.way)
            if status and status.st_ino == tracked.inode:
                self._settle(tracked, status, content)
                return True
        if is_closed := not has_writer(tracked.way):
            self._settle_open(tracked)
        return is_closed

    def release(self, path: str) -> list[Tracked]:
        """Ends the changes to this path and all under it. Returns the files still being written, for `hold_again`."""
        held = []
        for name in self._index.take(path):
            if tracked := self._open.get(name):
                writers = tracked.writers if has_writer(tracked.way) else set()
                self._settle_open(tracked)
                tracked.writers = writers
                if writers:
                    held.append(tracked)
            self._tracked.pop(name, None)
        return held

    def hold_again(self, released: Tracked, path: str, log: UndoLog) -> None:
        """Saves the file anew, under its present path. `log` has the change that was ended."""
        if (status := _status_if_in_sight(path)) and status.st_ino == released.inode:
            with suppress(Unrecordable):  # Its writer cannot be stopped. Undo will find it changed, and leave it.
                tracked = self._save(path, path, status, How.OPEN, next(iter(released.writers)))
                tracked.writers = released.writers
                self._hold(tracked, status)
                if not same(tracked.state, released.state):  # What was written in between belongs to the earlier one.
                    log.note(After(released.id, tracked.state))

    @contextmanager
    def linking(self, source: str, status: os.stat_result, new: str, owner: Owner) -> Iterator[None]:
        with self.lock:
            tracked = self._continued(source, status)
            # Nothing is known of the writers of a file that is outside the project, or has no name.
            may_be_open = source in self._open or not self.covers(source) or not status.st_nlink
            how = How.OPEN if may_be_open and stat.S_ISREG(status.st_mode) else How.REPLACE
            with self.changing(new, None, how, owner):
                yield
            if tracked and (now := states.status_of(source)):
                tracked.stamp = _stamp(now)

    def changed_outside(self, path: str, owner: Owner) -> None:
        with self.lock:
            if self._prefixes and path not in self._outside and len(self._outside) < _MAX_OUTSIDE:
                self.write(Outside(os.fsencode(path)))
                self._outside.add(path)
                self._summaries[owner].outside.append(path)

    def settle_closed_files(self, *, let_go: bool = False) -> None:
        """The sooner a file's state is noted, the sooner someone else's change to it is told from the jail's.

        With `let_go`, the turn is freed for undoing, unless a job still has a file open.
        """
        with self.lock:
            self._settle_closed()
            if let_go and not self._open:
                if log := self._detach():
                    log.close()
            elif self._log:
                with suppress(OSError):
                    self._log.show_life() if self._open else self._log.write()

    def finish_step(self, owner: int, *, lingering: bool) -> ChangeReport | None:
        """With `lingering`, some of the step's processes run on."""
        with self.lock:
            for tracked in [each for each in self._open.values() if owner in each.writers]:
                if self._settle_if_closed(tracked):
                    continue
                if tracked.writers == {owner} and not lingering:
                    self._settle_open(tracked)
                elif status := _status_if_in_sight(tracked.way):
                    self._summarise(tracked, states.outline(tracked.way, status))
                    if not lingering:
                        tracked.writers.remove(owner)
            self._flush()
            summary = self._summaries.pop(owner, None)
        return summary.report(owner, self._header.git_dirs) if summary else None

    def _flush(self) -> None:
        if log := self._log:
            while self._changed_repositories:
                git_dir = self._changed_repositories.pop()
                git.note_state(log, git_dir, self._header.git_dirs, self._tracked)
            with suppress(OSError):  # Undo can do without these lines.
                log.write()

    def next_turn(self, switch: Callable[[], object] | None = None) -> None:
        """Ends the turn. A file that a job still has open is saved again in the next, which `switch` names."""
        with self.lock:
            held = self.release("/")
            ended = self._detach()
            self._outside.clear()
            if switch:
                switch()
            if ended:
                for tracked in held if switch else ():
                    self.hold_again(tracked, tracked.path, ended)
                ended.close()

    def _detach(self) -> UndoLog | None:
        """The next change opens a log again. Meanwhile this one may be undone or removed, so nothing adds to it."""
        self._flush()
        self.is_recording.clear()
        self._tracked, self._index = {}, SubtreeIndex()
        log, self._log = self._log, None
        return log


def _status_if_in_sight(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
