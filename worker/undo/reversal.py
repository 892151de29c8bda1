"""Taking back one generation's changes, the last first.

Guarantees: a path is changed only if it is still as moh left it. No link on the way to it is followed. Whatever is
replaced is recorded first, so this can itself be taken back, and can be finished after a kill. What may hold
the last copy of a file that was not kept stays, as far as `losses` can tell.
Does not: stop someone from changing a file between the look at it and its replacement.
"""

import errno
import os
import stat
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256

from msgspec import structs

from moh.policy.fence import within
from moh.worker.confine import kernel
from moh.worker.process.trees import tree, way_to
from moh.worker.record import git, states
from moh.worker.record.recorder import How, Recorder, Unrecordable
from moh.worker.record.renames import Name, renaming
from moh.worker.record.states import State, same
from moh.worker.record.summary import printable
from moh.worker.record.undolog import LeftAlone, Move, Reversing, Unlocked
from moh.worker.undo import gitdirs, placing, repositories
from moh.worker.undo.arrivals import Arrivals
from moh.worker.undo.databases import Databases
from moh.worker.undo.losses import Losses
from moh.worker.undo.placing import Twins
from moh.worker.undo.recorded import Generation, PathEdit

OWNER = 0  # The recorder files changes by runner, and there is none here.
CHANGED = "it has changed since"
_IN_USE = "a program has it open for writing"
_DATABASE = "it is part of a database that someone else has used since"
_GIT_CHANGED = "git's state has changed since, so all of it is left"
_NOT_KEPT = "its old content was too large to keep, or could not be read"
_MAY_HOLD = "it may hold the only copy of a file that undo cannot restore, such as {}. If not, {}"
_GIT_MAY_HOLD = (
    "git may hold the only copy of a file that undo cannot restore, so all of its state is left. "
    "`git log --all --stat` shows what it has"
)
_WHOLE_REPOSITORY = (_GIT_CHANGED, _GIT_MAY_HOLD)
_HOLDS_REPOSITORY = "it holds a repository whose state has changed since"
_DAMAGED = "part of the turn's record is damaged, so some of its changes may stand"


class _Leave(Exception):
    """The path is left as it is, for this reason."""


class Reversal:
    def __init__(
        self, source: Generation, so_far: Generation, recorder: Recorder, arrivals: Arrivals, losses: Losses
    ) -> None:
        """`so_far` is what an earlier try at this reversal has recorded, if there was one."""
        self._source, self._so_far, self._recorder = source, so_far, recorder
        assert source.header
        self._project, self._twins = source.header.roots[0], Twins(source.header.roots)
        self._arrivals, self._databases = arrivals, Databases(source)
        self._losses, self._holders = losses, losses.holders(source)
        self.left = dict(so_far.left)
        self._left_below: set[str] = set()  # The folders that hold something that stays.
        made = {edit.path for edit in source.edits if edit.change.before is None}
        self._scratch = {path for path in made if "/objects/tmp_" in path}  # Such as git's quarantine for a push.
        # A repository that the turn itself made goes whole. No other loses an object.
        self._new = {edit.path for edit in source.edits if not edit.change.before and _is_folder(edit.after)} - {
            edit.path for edit in source.edits if _is_folder(edit.change.before) and not edit.after
        }

    def run(self) -> None:
        steps, log = self._source.steps[::-1], self._recorder.log
        self._source.keep_findings()
        self._so_far.keep_findings()
        self._source.bare |= gitdirs.bare_changed_by(self._source) - {self._project}
        for begun in self._so_far.begun:
            if isinstance(begun, Unlocked):
                _lock_again(begun)
        if self._so_far.reversing is None:
            for git_dir in repositories.changed_since(self._source):
                self._leave(git_dir, _GIT_CHANGED)
            for git_dir in self._losses.repositories(self._source):
                self._leave(git_dir, _GIT_MAY_HOLD)
            for repository in gitdirs.made_by(self._source):
                self._prepare_to_remove(repository)
            for path in self._source.outside:
                self._leave(path, "it is outside the project")
            if self._source.is_damaged:
                self._leave(self._project, _DAMAGED)
        else:
            steps = steps[[step.id for step in steps].index(self._so_far.reversing) :]
        for path in self.left:
            self._stays(path)
        for step in steps:
            log.note(Reversing(step.id))
            path = step.path if isinstance(step, PathEdit) else os.fsdecode(step.new)
            try:
                self._take_back(step, path)
            except Unrecordable:
                raise
            except _Leave as leave:
                self._leave(path, str(leave))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                changed = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EEXIST)
                self._leave(path, "its folder has changed since" if changed else str(error.strerror))

    def _prepare_to_remove(self, repository: gitdirs.NewRepository) -> None:
        """It goes whole or stays whole. The objects that later turns left in it when they were undone go too."""
        extras = {entry.path: entry.stat(follow_symlinks=False) for entry in repository.extras}
        is_only_mohs = all(
            git.is_object(path, repository.names[-1]) and self._arrivals.is_mohs(status.st_mtime_ns)
            for path, status in extras.items()
        )
        if is_only_mohs and not repository.has_moved and not any(name in self.left for name in repository.names):
            self._new.update(repository.names)
            for path, status in reversed(extras.items()):
                with suppress(_Leave), self._way_to_change(path) as way:
                    self._remove(path, way, status)
        else:
            for name in repository.names:
                self._leave(name, _GIT_CHANGED)

    def copy_old_contents(self, paths: Container[str]) -> dict[str, str]:
        """For those of these left files that had content before the turn, makes a private copy. Returns where."""
        firsts = {edit.path: edit for edit in reversed(self._source.edits) if not edit.change.only_metadata}
        copies = {}
        for path, edit in firsts.items():
            before = edit.change.before
            if path in paths and before and before.is_file and not edit.change.loses_content:
                copy = f"{self._so_far.folder}/{edit.id}.left/{os.path.basename(path)}"
                content = self._source.blob(edit) if edit.change.blob else edit.change.content or b""
                with suppress(_Leave, OSError):  # The record still has it, if it is whole.
                    self._check_content(edit, before)
                    os.makedirs(os.path.dirname(copy), 0o700, exist_ok=True)
                    placing.discard(copy)
                    placing.make(copy, structs.replace(before, mode=stat.S_IFREG | 0o600), content, like=None)
                    copies[path] = copy
        return copies

    def _leave(self, path: str, why: str) -> None:
        if path not in self.left:
            self.left[path] = why
            self._recorder.log.note(LeftAlone(os.fsencode(path), why))
        self._stays(path)

    def _stays(self, path: str) -> None:
        while (path := os.path.dirname(path)) != "/" and path not in self._left_below:
            self._left_below.add(path)

    def _take_back(self, step: PathEdit | Move, path: str) -> None:
        if not self._recorder.covers(path):
            raise _Leave("it is outside the project")
        git_dir = self._source.git_dir_of(path)
        is_left = self.left.get(git_dir or "") in _WHOLE_REPOSITORY
        if git_dir and git.is_object(path, git_dir) and (is_left or git_dir not in self._new):
            if isinstance(step, PathEdit) and step.change.before and path not in self._scratch:
                with suppress(_Leave, FileNotFoundError):  # One that is there, or has no folder, needs no word.
                    self._restore(step)
            self._stays(path)
        elif is_left or self.left.get(path) in (CHANGED, _IN_USE, _DATABASE):
            return
        elif isinstance(step, PathEdit):
            self._restore(step)
        else:
            self._move_back(step)

    @contextmanager
    def _way_to_change(self, path: str) -> Iterator[str]:
        """A read-only folder takes changes for that long."""
        folder = os.path.dirname(path)
        with way_to(path) as way, ExitStack() as stack:
            status = os.stat(pinned := os.path.dirname(way))
            self._arrivals.as_first_seen(status)
            if not status.st_mode & stat.S_IWUSR and status.st_uid == os.geteuid() and self._recorder.covers(folder):
                mode = stat.S_IMODE(status.st_mode)
                self._recorder.write(Unlocked(os.fsencode(folder), mode))
                os.chmod(pinned, mode | stat.S_IWUSR)
                stack.callback(os.chmod, pinned, mode)
            yield way

    def _restore(self, edit: PathEdit) -> None:
        before = edit.change.before
        with ExitStack() as stack:
            try:
                way = stack.enter_context(self._way_to_change(edit.path))
            except (FileNotFoundError, NotADirectoryError):
                if before is None:
                    return
                raise
            if edit.id == self._so_far.reversing:
                placing.discard(placing.draft_for(way, edit.id))
            status = states.status_of(way)
            now, content = (None, None) if status is None else _look(way, status, edit)
            is_as_left = repositories.is_as_left(self._source, edit, now, content) or self._is_remade_project(edit)
            if same(now, before):
                if is_as_left and before and now and status and not now.is_folder and now.mtime != before.mtime:
                    self._set_metadata(edit, before, way, status)
            elif not is_as_left:
                raise _Leave(CHANGED)
            elif self._databases.is_someone_elses(edit.path):
                raise _Leave(_DATABASE)
            elif status and _would_lose_writes(edit, way, status):
                raise _Leave(_IN_USE)
            elif edit.id in self._holders and not edit.change.loses_content:
                remedy = "put its old content back with `cp`" if before and before.is_file else "remove it with `rm`"
                raise _Leave(_MAY_HOLD.format(printable(os.path.relpath(self._losses.largest, self._project)), remedy))
            elif before is None:
                self._remove(edit.path, way, status)
            elif status and now and (edit.change.only_metadata or (before.is_folder and now.is_folder)):
                self._set_metadata(edit, before, way, status)
            elif edit.change.loses_content or edit.change.only_metadata:
                raise _Leave(_NOT_KEPT)
            else:
                self._replace(edit, before, way, status)

    def _is_remade_project(self, edit: PathEdit) -> bool:
        """The project's own folder, if a turn removed it, was made again before this worker started."""
        return edit.after is None and edit.path == self._project

    def _remove(self, path: str, way: str, status: os.stat_result | None) -> None:
        is_folder = status and stat.S_ISDIR(status.st_mode)
        try:
            with self._recorder.changing(path, status, How.REMOVE, OWNER, way):
                (os.rmdir if is_folder else os.unlink)(way)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            if path not in self._left_below:
                raise _Leave("it holds files that moh did not make") from None

    def _set_metadata(self, edit: PathEdit, before: State, way: str, status: os.stat_result) -> None:
        has_twin = edit.change.names > 1 and edit.change.inode in self._twins.restored
        if before.is_file and (status.st_nlink > 1 or has_twin):  # A change in place would reach its other names too.
            state = structs.replace(states.examine(way, status)[0], mode=before.mode, mtime=before.mtime)
            with self._recorder.changing(edit.path, status, How.REPLACE, OWNER, way):
                self._place(edit, state, way, way, replacing=True)
            self._twins.restored[edit.change.inode] = edit.path
        else:
            with self._recorder.changing(edit.path, status, How.ALTER, OWNER, way):
                placing.set_metadata(way, before)

    def _replace(self, edit: PathEdit, before: State, way: str, status: os.stat_result | None) -> None:
        if stat.S_ISSOCK(before.mode):  # It would be of no use without its server.
            return
        if stat.S_ISCHR(before.mode) or stat.S_ISBLK(before.mode):
            raise _Leave("it was a device file, which moh cannot make")
        if before.is_file:
            self._check_content(edit, before)
        if status and (before.is_folder or stat.S_ISDIR(status.st_mode)):
            self._remove(edit.path, way, status)
            status = None
        blob, replacing = self._source.blob(edit), status is not None
        with self._recorder.changing(edit.path, status, How.REPLACE, OWNER, way):
            may_move = edit.change.blob and (edit.change.is_linked or edit.change.names == 1)
            if not (may_move and _move_blob(blob, None if edit.change.is_linked else before, way, replacing=replacing)):
                content = blob if edit.change.blob else edit.change.content or b""
                self._place(edit, before, content, way, replacing=replacing)
        self._twins.restored[edit.change.inode] = edit.path

    def _check_content(self, edit: PathEdit, before: State) -> None:
        """Leaves the path if what was kept is damaged."""
        if not edit.change.blob:
            is_whole = sha256(edit.change.content or b"").digest() == before.digest
        elif (kept := states.status_of(blob := self._source.blob(edit))) is None:
            is_whole = False
        elif edit.change.is_linked:
            if not same(states.outline(blob, kept), before):
                self._leave(edit.path, "it is back, but has changed since under another name")
            return
        else:
            is_whole = kept.st_size == before.size and states.examine(blob, kept)[0].digest in (before.digest, None)
        if not is_whole:
            raise _Leave("what was kept of its old content is damaged")

    def _place(self, edit: PathEdit, state: State, content: bytes | str, way: str, *, replacing: bool) -> None:
        draft, change = placing.draft_for(way, edit.id), edit.change
        try:
            if not (state.is_file and change.names > 1 and self._twins.link(change.inode, state, draft)):
                placing.make(draft, state, content, like=way if replacing else None)
            placing.rename(draft, way, replacing=replacing)
        except OSError:
            placing.discard(draft)
            raise

    def _move_back(self, move: Move) -> None:
        old, new = os.fsdecode(move.old), os.fsdecode(move.new)
        if not self._recorder.covers(old):
            raise _Leave("it is outside the project")
        begun = self._so_far.begun if move.id == self._so_far.reversing else []
        if any(isinstance(each, Move) and each.id in self._so_far.moved_at for each in begun):  # Before a kill.
            return
        with self._way_to_change(old) as to, self._way_to_change(new) as source:
            there, status = states.status_of(to), states.status_of(source)
            if there and not status and _is_what_moved(to, there, move):  # It is back already.
                return
            if not (status and _is_what_moved(source, status, move)):
                raise _Leave(CHANGED)
            if (there is not None) != move.exchange:
                raise _Leave(f"its old name, {printable(os.path.basename(old))}, has changed since")
            if move.state.is_file and self._databases.is_someone_elses(new):
                raise _Leave(_DATABASE)
            is_walked = move.state.is_folder and not move.exchange
            if is_walked and any(why in _WHOLE_REPOSITORY and within(left, new) for left, why in self.left.items()):
                raise _Leave(_HOLDS_REPOSITORY)
            changed = self._changed_in(source, self._source.moved_at[move.id]) if is_walked else []
            others = list(self._staying_behind(new, changed))
            with renaming(
                self._recorder, Name(new, status, source), Name(old, there, to), OWNER, exchange=move.exchange
            ):
                if move.exchange:
                    kernel.rename(kernel.AT_FDCWD, source, kernel.AT_FDCWD, to, kernel.RENAME_EXCHANGE)
                else:
                    placing.rename(source, to, replacing=False)
        for name in others:
            self._leave(new + name, CHANGED)
            self._return(old + name, new + name)

    def _changed_in(self, folder: str, since: int) -> list[str]:
        """What to add to the folder's path to name each thing that was written or moved there after that time."""
        found: list[str] = []
        arrived: tuple[str, ...] = ()  # A folder stands for all that is in it.
        for entry in tree(folder, skip_unreadable=True):
            if entry.path.startswith(arrived):
                continue
            status, is_folder = entry.stat(follow_symlinks=False), entry.is_dir(follow_symlinks=False)
            is_written = not is_folder and since < status.st_mtime_ns <= status.st_ctime_ns
            if is_written or self._arrivals.came_after(since, entry.path, status):
                found.append(entry.path[len(folder) :])
                if is_folder:
                    arrived += (f"{entry.path}/",)
        return found

    def _staying_behind(self, folder: str, changed: list[str]) -> Iterator[str]:
        """A git folder is never split. New objects and a new index go along, and any other change stops the move."""
        self._source.bare |= gitdirs.holding([folder + name for name in changed], folder)
        for name in changed:
            git_dir = self._source.git_dir_of(path := folder + name)
            if not (git_dir and within(git_dir, folder)):
                yield name
            elif not (git.is_object(path, git_dir) or git.is_index(path, git_dir)):
                raise _Leave(_HOLDS_REPOSITORY)

    def _return(self, path: str, to: str) -> None:
        """Puts a file that went along with its folder back where its owner left it."""
        missing: list[str] = []
        while not os.path.lexists(folder := os.path.dirname(missing[-1] if missing else to)):
            missing.append(folder)
        for folder in reversed(missing):
            with self._way_to_change(folder) as way, self._recorder.changing(folder, None, How.REPLACE, OWNER, way):
                os.mkdir(way, stat.S_IMODE(os.lstat(path[: len(path) - len(to) + len(folder)]).st_mode))
        with (
            self._way_to_change(path) as source,
            self._way_to_change(to) as sink,
            renaming(self._recorder, Name(path, os.lstat(source), source), Name(to, None, sink), OWNER),
        ):
            placing.rename(source, sink, replacing=False)


def _is_folder(state: State | None) -> bool:
    return state is not None and state.is_folder


def _would_lose_writes(edit: PathEdit, way: str, status: os.stat_result) -> bool:
    """A writer goes on writing to a file that has lost its name."""
    is_changed_in_place = edit.change.only_metadata and status.st_nlink == 1
    return stat.S_ISREG(status.st_mode) and not is_changed_in_place and states.surely_has_writer(way)


def _look(way: str, status: os.stat_result, edit: PathEdit) -> tuple[State, bytes | None]:
    """The content is read only if there is a hash to hold it against."""
    if any(state and state.is_file and state.digest for state in (edit.after, edit.change.before)):
        return states.examine(way, status)
    return states.outline(way, status), None


def _move_blob(blob: str, state: State | None, way: str, *, replacing: bool) -> bool:
    """A blob that is only a copy is first given the `state`. False where the store is on another file system."""
    if state:
        if replacing:
            placing.inherit(way, blob)
        placing.set_metadata(blob, state)
    try:
        placing.rename(blob, way, replacing=replacing)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if state:
            os.chmod(blob, 0o600)  # It is to be read.
        return False
    return True


def _is_what_moved(way: str, status: os.stat_result, move: Move) -> bool:
    return stat.S_ISDIR(status.st_mode) if move.state.is_folder else same(states.examine(way, status)[0], move.state)


def _lock_again(unlocked: Unlocked) -> None:
    """For a folder that a killed undo may have left writable."""
    with suppress(OSError), way_to(f"{os.fsdecode(unlocked.path)}/") as folder:
        if stat.S_IMODE(os.stat(folder).st_mode) == unlocked.mode | stat.S_IWUSR:
            os.chmod(folder, unlocked.mode)
