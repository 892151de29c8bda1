"""Lists of changed files in words, for the model and for people."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby

from moh.supervisor.conversations.events import ChangedFile, FilesChanged, Undone

_ORDER = ("changed", "added", "removed", "moved")


def name_of(file: ChangedFile) -> str:
    return f"{file.source} → {file.path}" if file.source else file.path


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _by_folder(names: Sequence[str], most: int) -> list[str]:
    """Counts the files of a top folder that has too many to name, such as a build's, so that the others are seen."""
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.partition("/")[0], []).append(name)
    parts: list[str] = []
    for files in folders.values():
        parts += [f"{len(files):,} files in {os.path.commonpath(files)}/"] if len(files) > most else files
    return parts


def listing(event: FilesChanged | Undone, most: int) -> str:
    """Such as `changed a.py, b.py; removed c.py`, with at most that many names of each kind."""
    files = sorted(event.files, key=lambda file: _ORDER.index(file.kind))
    parts = []
    for kind, group in groupby(files, lambda file: file.kind):
        names = [*map(name_of, group)]
        parts.append(f"{kind} {_some(_by_folder(names, most) if kind == 'added' else names, most)}")
    return "; ".join([*parts, f"{event.more:,} further files"] if event.more else parts)


def beyond_undo(event: FilesChanged, most: int) -> Iterator[str]:
    if event.unkept:
        yield f"undo cannot restore {_some(event.unkept, most)}: over sandbox.limits.undoMb, or unreadable"
    if event.outside:
        yield f"undo cannot restore {_some(event.outside, most)}: outside the project"


def left_alone(event: Undone, most: int) -> Iterator[str]:
    for why, group in groupby(sorted(event.left, key=lambda file: file.why), lambda file: file.why):
        yield f"left {_some([file.path for file in group], most)}: {why}"


def notes_for_model(event: FilesChanged) -> list[str]:
    notes = [f"Files: {listing(event, 20)}."] if event.files else []
    return notes + [f"Note that {warning}." for warning in beyond_undo(event, 5)]


def message_for_model(event: Undone) -> str:
    what = "took back my undo, so a turn's changes stand again" if event.redo else "undid the changes of a turn"
    effects = "; ".join(filter(None, [listing(event, 40), *left_alone(event, 20)])) or "nothing changed"
    return f"[I {what}. In the project now: {effects}. Read a file again before you rely on it.]"
