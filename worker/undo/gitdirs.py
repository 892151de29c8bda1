"""Finding the bare repositories that a turn changed, and the repositories that it made, through its renames."""

import os
import re

from msgspec import Struct

from moh.policy.fence import within
from moh.worker.process.trees import tree
from moh.worker.record import git
from moh.worker.record.subtrees import SubtreeIndex
from moh.worker.record.undolog import Move
from moh.worker.undo.recorded import Generation, PathEdit

_GIT_STATE = re.compile(r"/(?:HEAD|objects|refs|packed-refs)(?=/|\Z)")


class _Followed:
    """Paths that are followed through renames."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = {}  # All that each has had, by its last.
        self._index = SubtreeIndex()

    def add(self, path: str) -> None:
        self.names.setdefault(path, [path])
        self._index.add(path)

    def follow(self, move: Move) -> None:
        old, new = os.fsdecode(move.old), os.fsdecode(move.new)
        for path in self._index.take(old):
            if names := self.names.pop(path, None):
                names.append(now := new + path.removeprefix(old))
                self.names[now] = names
                self._index.add(now)


def _is_git_dir(path: str) -> bool:
    return git.is_repository(path) and os.path.isfile(f"{path}/HEAD") and not os.path.islink(path)


def bare_changed_by(generation: Generation) -> set[str]:
    """The bare repositories whose objects or refs the generation changed, under each name that it gave them."""
    folders = _Followed()
    for step in generation.steps:
        if isinstance(step, Move):
            folders.follow(step)
        elif not generation.git_dir_of(step.path):
            for found in _GIT_STATE.finditer(step.path):
                folders.add(step.path[: found.start()])
    return {name for names in folders.names.values() if any(map(_is_git_dir, names)) for name in names}


def holding(paths: list[str], folder: str) -> set[str]:
    """The git folders, at or under this folder, that now hold any of the paths."""
    above: set[str] = set()
    for path in paths:
        while within(path := os.path.dirname(path), folder) and path not in above:
            above.add(path)
    return set(filter(_is_git_dir, above))


class NewRepository(Struct, frozen=True):
    names: list[str]  # Each path that its git folder has had, in order.
    extras: list[os.DirEntry[str]]  # What it holds that the generation did not put there.
    has_moved: bool  # Someone has since moved or copied it to an earlier name.


def made_by(generation: Generation) -> list[NewRepository]:
    folders, written = _Followed(), _Followed()
    new: set[str] = set()  # The paths that it wrote where there was nothing.
    for step in generation.steps:
        if isinstance(step, PathEdit):
            if git_dir := generation.git_dir_of(step.path):
                written.add(step.path)
                if step.after and not step.change.before:
                    new.add(step.path)
                    is_new_folder = step.path == git_dir and step.after.is_folder
                    if is_new_folder or {f"{git_dir}/HEAD", f"{git_dir}/objects"} <= new:  # Or in an older folder.
                        folders.add(git_dir)
        elif step.state.is_folder:
            folders.follow(step)
            written.follow(step)
        else:
            written.add(os.fsdecode(step.new))

    found = []
    for path, names in folders.names.items():
        extras = [entry for entry in tree(path, skip_unreadable=True) if entry.path not in written.names]
        if names[0] not in new:  # The folder's other files may be older, and are no part of the repository.
            extras = [entry for entry in extras if _GIT_STATE.match(entry.path, len(path))]
        has_moved = any(name not in folders.names and _is_git_dir(name) for name in names)
        found.append(NewRepository(names, extras, has_moved))
    return found
