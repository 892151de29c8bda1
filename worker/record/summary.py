"""The list of what one step changed, for the person and the model."""

import os
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, takewhile
from typing import TypeVar

from msgspec import json

from moh.worker.protocol.control import MAX_LISTED, ChangeReport, Listed
from moh.worker.record import git
from moh.worker.record.states import State, same
from moh.worker.record.subtrees import SubtreeIndex

_MAX_LIST_BYTES = 2 << 20  # For each of a report's lists, so that the report fits a frame.

T = TypeVar("T")


def _first(items: Iterable[T]) -> list[T]:
    """As many as a report may list."""
    listed = list(islice(items, MAX_LISTED))
    totals = accumulate(len(json.encode(item)) for item in listed)
    return listed[: sum(1 for _ in takewhile(lambda total: total <= _MAX_LIST_BYTES, totals))]


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


class StepChanges:
    def __init__(self) -> None:
        self._states: dict[str, list[State | None]] = {}  # Each path's first and latest.
        self._index = SubtreeIndex()
        self.moves: list[tuple[str, str]] = []
        self.unkept: list[str] = []
        self.outside: list[str] = []

    def changed(self, path: str, before: State | None, after: State | None) -> None:
        self.touched(path, before)
        self._states[path][1] = after

    def touched(self, path: str, state: State | None) -> None:
        """Notes the state in which the step first found the path."""
        if path not in self._states:
            self._states[path] = [state, state]
            self._index.add(path)

    def moved(self, old: str, new: str) -> None:
        """What the step made and then moved is listed as made where it ended up."""
        self._states.pop(new, None)
        is_new = old in self._states and self._states[old][0] is None
        for path in self._index.take(old):
            if pair := self._states.pop(path, None):
                self.changed(new + path[len(old) :], *pair)
        if not is_new:
            self.moves.append((old, new))

    def report(self, runner: int, git_dirs: Sequence[str]) -> ChangeReport | None:
        changed = {path: pair for path, pair in self._states.items() if not same(*pair)}
        parents = {os.path.dirname(path) for path in (*changed, *(new for _, new in self.moves))}
        files: list[Listed] = []
        repositories: dict[str, Listed] = {}
        for path, (first, latest) in changed.items():
            if git_dir := git.git_dir_of(path, git_dirs):
                if not git.is_index(path, git_dir):  # `git status` rewrites that.
                    repositories[git_dir] = "changed", f"{printable(git_dir)}/", None
            elif path not in parents:  # A folder goes without saying if something in it is listed.
                is_folder = (state := latest or first) and state.is_folder
                name = printable(f"{path}/" if is_folder else path)
                files.append(("changed" if first and latest else "added" if latest else "removed", name, None))
        moves: list[Listed] = [
            ("moved", printable(new), printable(old)) for old, new in self.moves if not git.git_dir_of(new, git_dirs)
        ]
        files = moves + sorted(files, key=lambda listed: listed[1])
        files += repositories.values()
        if not (files or self.unkept or self.outside):
            return None
        unkept, outside = (_first(map(printable, paths)) for paths in (self.unkept, self.outside))
        listed = _first(files)
        return ChangeReport(runner, listed, len(files) - len(listed), unkept, outside)
