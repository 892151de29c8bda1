"""The undo log of one turn's changes: JSON lines that several jails may append to, with blobs beside them.

    STORE/STARTED-CONVERSATION/0/log    the turn itself
    STORE/STARTED-CONVERSATION/1/log    its undo, which is recorded in the same way; 2 is its redo, and so on

A `Change` or a `Move` is with the kernel before the change is made, so a kill loses no old content. The `After` that
follows may be lost. Nothing is synced to disk.
"""

import errno
import fcntl
import os
import time
from contextlib import ExitStack, suppress
from typing import Annotated

from msgspec import Meta, Struct, json

from moh.worker.record import states
from moh.worker.record.states import State

FORMAT = 1
FILE = "log"
ALIVE = "alive"  # An empty file. After a kill, its time tells until when a change can have been moh's.
BEGAN = "began"  # An empty file, whose time is before that of the first change.
AS_LEFT = ".left"  # After a change's id, it names a copy of git's index as that change left it.
_LIFE_SECONDS = 0.01  # Far below the slack that the reader allows.
_ENCODER = json.Encoder()


class Line(Struct, frozen=True, array_like=True, tag=True):
    """Paths in it are bytes, since a name need not be UTF-8."""


class Header(Line, frozen=True):
    format: int
    identity: str  # Of the project's folder.
    roots: Annotated[tuple[str, ...], Meta(min_length=1)]  # The project, and the git folders outside it.
    git_dirs: tuple[str, ...]
    budget: int  # How many bytes of content the turn may keep.


class Change(Line, frozen=True):
    """A path is about to change."""

    id: str  # Also the name of its blob.
    path: bytes
    before: State | None
    content: bytes | None = None  # The old content, if it is small.
    blob: bool = False  # The old content is in a file.
    only_metadata: bool = False
    inode: int = 0
    names: int = 1  # How many the file had.
    is_linked: bool = False  # The blob is the old file itself, and no copy.

    @property
    def loses_content(self) -> bool:
        is_kept = self.only_metadata or self.blob or self.content is not None
        return self.before is not None and self.before.is_file and not is_kept


class Reopened(Line, frozen=True):
    """The path of that change is about to change further. Its last `After` no longer holds."""

    id: str


class After(Line, frozen=True):
    """How moh left the path of that change."""

    id: str
    state: State | None
    content: bytes | None = None  # Kept for `moh diff`.
    foreign: bool = False  # Someone else replaced the file before moh could look.


class Move(Line, frozen=True):
    """A folder, or a file that the turn did not make, is about to be renamed."""

    id: str
    old: bytes
    new: bytes
    exchange: bool
    state: State
    inode: int
    time: int  # In nanoseconds.


class Moved(Line, frozen=True):
    """That move has happened. Whatever moh writes in the folder after this time has an edit of its own."""

    id: str
    time: int


class NotMade(Line, frozen=True):
    """That change or move did not happen."""

    id: str


class Outside(Line, frozen=True):
    """A change outside the project, which is only named."""

    path: bytes


class Refs(Line, frozen=True):
    """A digest of a repository's branches and tags, as moh left them."""

    git_dir: bytes
    digest: bytes


class Staged(Line, frozen=True):
    """moh changed what is checked out, but not this index. The blob is a copy of it."""

    index: bytes
    blob: str


class Reversing(Line, frozen=True):
    """In an undo's log: the change with this id is being taken back, and all later ones have been."""

    id: str


class Unlocked(Line, frozen=True):
    """In an undo's log: a folder with this mode is about to be made writable, for as long as one change takes."""

    path: bytes
    mode: int


class LeftAlone(Line, frozen=True):
    """In an undo's log: this was not taken back."""

    path: bytes
    why: str


_OfChanges = Change | Reopened | After | Move | Moved | NotMade | Outside
AnyLine = Header | _OfChanges | Refs | Staged | Reversing | Unlocked | LeftAlone


class UndoLog:
    """The writing end. For as long as it is open, the turn cannot be undone or removed."""

    def __init__(self, name: str, turn: int, generation: int, header: Header) -> None:
        """Takes over `turn`, a descriptor of the folder of the turn with that name."""
        self.name = name
        with ExitStack() as stack:
            stack.callback(os.close, turn)
            with suppress(FileExistsError):
                os.mkdir(str(generation), 0o700, dir_fd=turn)
            self.folder = os.open(str(generation), os.O_PATH, dir_fd=turn)
            stack.callback(os.close, self.folder)
            os.close(os.open(BEGAN, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self.folder))
            self._alive = os.open(ALIVE, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self.folder)
            stack.callback(os.close, self._alive)
            self._fd = os.open(FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600, dir_fd=self.folder)
            stack.callback(os.close, self._fd)
            self._descriptors = stack.pop_all()
        self._unwritten: list[Line] = [header]
        self._shown = 0.0  # When ALIVE was last touched.

    def note(self, line: Line) -> None:
        """It goes out with the next write."""
        self._unwritten.append(line)

    def note_with_content(self, line: After) -> None:
        """It goes out at once, so that the contents of many files do not pile up. Undo can do without it."""
        self.note(line)
        with suppress(OSError):
            self.write()

    def write(self, *lines: Line) -> None:
        if lines or self._unwritten:
            if time.monotonic() - self._shown > _LIFE_SECONDS:
                self._touch()
            append(self._fd, [*self._unwritten, *lines])
            self._unwritten.clear()

    def show_life(self) -> None:
        self._touch()
        self.write()

    def _touch(self) -> None:
        self._shown = time.monotonic()
        os.utime(self._alive)

    def link_blob(self, name: str, path: str, root: int) -> bool:
        """Keeps the file itself, which is about to lose its name. False where the file system does not allow it."""
        try:
            os.link(path.lstrip("/"), name, src_dir_fd=root, dst_dir_fd=self.folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False
        return True

    def copy_blob(self, name: str, source: int) -> State:
        """Returns the state of the copy."""
        sink = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self.folder)
        try:
            states.copy(source, sink)
            if (status := os.fstat(sink)).st_size > states.MAX_HASHED:
                return states.outline(name, status)
            return states.holding(os.pread(sink, status.st_size, 0), status)
        except OSError:
            self.remove_blob(name)
            raise
        finally:
            os.close(sink)

    def keep_as_left(self, change: str, content: bytes) -> None:
        """In place of the last copy, since a rebase writes the index thousands of times. Undo can do without it."""
        with suppress(OSError):
            self.remove_blob(name := change + AS_LEFT)
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self.folder), "wb") as copy:
                copy.write(content)

    def remove_blob(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.folder)

    def close(self) -> None:
        with suppress(OSError):
            self.write()
        self._descriptors.close()


def append(fd: int, lines: list[Line]) -> None:
    data = b"\n" + _ENCODER.encode_lines(lines)  # A kill may have torn the line before.
    if os.write(fd, data) < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def open_turn(store: int, name: str) -> int | None:
    """A descriptor of the turn's folder, locked for recording. None if the turn has been undone meanwhile."""
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=store)
    turn = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=store)
    with suppress(BlockingIOError):
        fcntl.flock(turn, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if os.fstat(turn).st_nlink and not os.access("1", os.F_OK, dir_fd=turn):
            return turn
    os.close(turn)
    return None
