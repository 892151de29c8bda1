"""The net effect of some turns: each file as it was before the first, and as the last left it."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct, structs

from moh.worker.record import git, states
from moh.worker.record.states import State
from moh.worker.record.undolog import Move
from moh.worker.undo.arrivals import Arrivals
from moh.worker.undo.recorded import Generation, PathEdit

MAX_SHOWN = 100 << 20  # Bytes of one file.


class Body(Struct, eq=False):
    """A file's content, and where to find it. Two sides that have the same body need not be read."""

    state: State | None  # None if someone else replaced the file before moh could look.
    content: bytes | None = None
    blob: str | None = None
    path: str = ""  # Where the turns left it.
    inode: int = 0  # Of a file that was there before an edit, if it had other names.
    is_mixed: bool = False  # Someone else changed the file between two of the turns' edits.

    def read(self) -> bytes | None:
        """What was not kept is read from the project, if it is still the same there. None if it cannot be had."""
        if self.state and stat.S_ISLNK(self.state.mode):
            return self.state.digest
        if self.content is not None or not self.state or self.state.size > MAX_SHOWN:
            return self.content
        with suppress(OSError):
            status = os.lstat(source := self.blob or self.path)
            now, content = states.examine(source, status)
            if now.is_file and (self.blob or states.same(structs.replace(now, mode=self.state.mode), self.state)):
                with states.opened(source, status) as fd:
                    return os.read(fd, now.size) if content is None else content
        return None


class Side(Struct, frozen=True):
    """A file or a symbolic link, before or after. git has no notion of anything else."""

    path: str
    mode: int
    body: Body


Pair = tuple[Side | None, Side | None]


class _Name:
    """A node in a tree of the paths that the turns touched, so that renaming a folder moves one node."""

    def __init__(self, origin: str | None) -> None:
        self.origin = origin  # The path that what is here had at the start. None if it is new.
        self.children: dict[str, _Name] = {}
        self.now: tuple[int, Body] | None = None  # A mode and a body, once the file has been edited.
        self.is_edited = self.is_mixed = False
        self.moved_at = 0  # In nanoseconds.

    def child(self, name: str) -> "_Name":
        if name not in self.children:
            self.children[name] = _Name(None if self.origin is None else f"{self.origin}/{name}")
        return self.children[name]


def _side(path: str, mode: int, body: Body) -> Side | None:
    if stat.S_ISLNK(mode):
        return Side(path, stat.S_IFLNK, body)
    return Side(path, stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644), body) if stat.S_ISREG(mode) else None


class NetChange:
    def __init__(self, generations: Iterable[Generation], arrivals: Arrivals) -> None:
        self._root, self._arrivals = _Name(""), arrivals
        self._old: dict[str, Side | None] = {}
        self._linked: set[int] = set()  # The inodes that had several names.
        self._git_dirs: tuple[str, ...] = ()
        for generation in generations:
            self._git_dirs = generation.header.git_dirs if generation.header else self._git_dirs
            for step in generation.steps:
                if isinstance(step, Move):
                    self._move(step)
                elif not generation.git_dir_of(step.path):
                    self._edit(step, generation.blob(step) if step.change.blob else None)

    def _place(self, path: str) -> tuple[_Name, str]:
        *folders, name = path[1:].split("/")
        parent = self._root
        for folder in folders:
            parent = parent.child(folder)
        return parent, name

    def _move(self, move: Move) -> None:
        (source, old), (sink, new) = self._place(os.fsdecode(move.old)), self._place(os.fsdecode(move.new))
        source.children[old], sink.children[new] = sink.child(new) if move.exchange else _Name(None), source.child(old)
        source.children[old].moved_at = sink.children[new].moved_at = move.time

    def _edit(self, edit: PathEdit, blob: str | None) -> None:
        parent, name = self._place(edit.path)
        node, before = parent.child(name), edit.change.before
        if node.is_edited and not states.same(node.now[1].state if node.now else None, before):
            node.is_mixed = True
        if before and not node.now:
            node.now = before.mode, Body(before)
            if not node.is_edited:
                origin = node.origin or edit.path
                self._old.setdefault(origin, _side(origin, *node.now))
        node.is_edited = True
        if edit.after and edit.after.is_folder and not before:
            node.origin = None
        if node.now and edit.change.only_metadata and edit.after and edit.content is None:
            body = node.now[1]
            if body.state and body.state.digest is None and not body.blob:
                body.state = edit.after  # A file that was not hashed is known by its time.
            node.now = edit.after.mode, body
            return
        if node.now and (edit.change.names > 1 or edit.change.inode in self._linked):
            self._linked.add(edit.change.inode)
            node.now[1].inode = edit.change.inode
        if node.now and (body := node.now[1]).content is None and not body.blob:
            body.state, body.content, body.blob = before, edit.change.content, blob
        if edit.after:
            node.now = edit.after.mode, Body(edit.after, edit.content)
        else:
            node.now = (stat.S_IFREG, Body(None)) if edit.foreign else None

    def pairs(self) -> Iterator[Pair]:
        """Each file's old side and its new. Their paths differ if it was renamed."""
        new = {side.path: (origin, side) for origin, side in self._new_sides() if side and not self._is_gits(side)}
        old = {path: side for path, side in self._old.items() if side and not self._is_gits(side)}
        for path, (origin, side) in new.items():
            is_renamed = origin in old and origin not in new and path not in old
            yield old.pop(origin if origin and is_renamed else path, None), side
        yield from ((side, None) for side in old.values())

    def _is_gits(self, side: Side) -> bool:
        """git renames its own files, and a repository goes along with its folder."""
        return git.git_dir_of(side.path, self._git_dirs) is not None

    def _new_sides(self) -> Iterator[tuple[str | None, Side | None]]:
        """The record does not name what went along with a folder, so that is looked up in the project."""
        pending = [("", self._root, 0)]
        while pending:
            path, node, moved_at = pending.pop()
            moved_at = max(moved_at, node.moved_at)
            if node.now:
                node.now[1].path, node.now[1].is_mixed = path, node.is_mixed
                yield node.origin, _side(path, *node.now)
            if node.origin and node.origin != path and (status := states.status_of(path)):
                is_recorded = node.is_edited or node.moved_at or node.children
                if not is_recorded and self._arrivals.came_after(moved_at, path, status):
                    yield None, Side(path, stat.S_IFREG, Body(None))  # Nothing tells whether it was there.
                elif stat.S_ISDIR(status.st_mode):
                    with suppress(OSError):
                        for name in os.listdir(path):
                            node.child(name)
                elif not node.is_edited:
                    body = Body(states.outline(path, status), path=path)
                    self._old.setdefault(node.origin, _side(node.origin, status.st_mode, body))
                    is_newer = min(status.st_mtime_ns, status.st_ctime_ns) > moved_at  # It may not have been there.
                    yield node.origin, _side(path, status.st_mode, Body(None) if is_newer else body)
            pending += ((f"{path}/{name}", child, moved_at) for name, child in node.children.items())
