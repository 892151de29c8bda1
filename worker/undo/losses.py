"""Telling which changes may hold the last copy of a file that was not kept: an archive of it, a copy, or a piece.

Only the lost file's size and name are known, so this goes by those. In doubt, a change may hold it.
"""

import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from moh.policy.gitindex import Index
from moh.worker.record import git, states
from moh.worker.record.states import same
from moh.worker.undo.recorded import Generation, PathEdit, Turn, UndoFailure

_MUCH = 64 << 10  # Bytes. So much may be a part of a lost file, however large that was.
_LITTLE = 4 << 10  # Bytes. Less, put between a file's lines, is an edit, however small a lost file was.
_MANY = 100  # Sizes under `_MUCH`. With more, as from a build's folder, any edit is as large as some lost file.
_BEST_PACKING = 10_000  # Only the likes of a file of zeros shrink more times than this.
_PACKED = re.compile(r"[\x00-\x08\ufffd]|^[A-Za-z0-9+/=]{64,}$", re.MULTILINE)  # Binary data, or base64.


class _Gain(NamedTuple):
    """What an edit added to a file."""

    edit: PathEdit
    size: int
    is_packed: bool  # It is not known to be plain text, so it may hold more than its size.
    is_one_piece: bool = True  # As from `cp` or `cat`.


class Losses:
    def __init__(self, turns: list[Turn], undoing: Collection[Turn]) -> None:
        """`turns` are all of the project's, newest first."""
        self._paths: dict[int, list[str]] = {}  # By size.
        for size, path in _lost_files(turns, undoing):
            self._paths.setdefault(size, []).append(path)
        self._smallest = min(self._paths, default=0)
        are_many = sum(size < _MUCH for size in self._paths) > _MANY
        self._enough = _MUCH if are_many else min(self._smallest, _MUCH)  # So much plain text may be a copy.

    @property
    def largest(self) -> str:
        return self._paths[max(self._paths)][0]

    def holders(self, generation: Generation) -> set[str]:
        """The ids of the edits, outside git's folders, that may hold some of what is lost."""
        if not self._paths:
            return set()
        edits = (edit for edit in generation.edits if _writes(edit) and not generation.git_dir_of(edit.path))
        gains = [gain for edit in edits if (gain := _gain(generation, edit)).size]
        ids = {gain.edit.id for gain in gains if self._may_hold(gain)}
        if sum(gain.size for gain in gains if gain.edit.id not in ids) >= _MUCH:  # It may be spread thin.
            return {gain.edit.id for gain in gains}
        for pieces in _series(gains):  # The last piece from `split` can be of any size.
            if sum(piece.size for piece in pieces) >= self._enough:
                ids |= {piece.edit.id for piece in pieces}
        return ids

    def _may_hold(self, gain: _Gain) -> bool:
        if gain.is_packed and gain.size * _BEST_PACKING >= self._smallest:
            return True
        if gain.size >= self._enough and (gain.is_one_piece or gain.size >= _LITTLE):
            return True
        return self._has_one_like(gain.edit.path, gain.size)

    def _has_one_like(self, path: str, size: int) -> bool:
        return os.path.basename(path) in map(os.path.basename, self._paths.get(size, ()))

    def repositories(self, generation: Generation) -> set[str]:
        """The git folders that may have been given some of it. git would in time drop what no branch leads to."""
        if not self._paths:
            return set()
        staged = _staged_names(generation)
        return {
            git_dir
            for edit in generation.edits
            if (git_dir := generation.git_dir_of(edit.path))
            and (edit.after and _writes(edit) and not edit.change.before and not git.is_index(edit.path, git_dir))
            and (edit.after.size >= _MUCH or self._may_be_lost_blob(edit.path, staged))
        }

    def _may_be_lost_blob(self, path: str, staged: dict[str, list[str]]) -> bool:
        """A blob that was staged only under other names is those files' content."""
        if (size := _blob_size(path)) is None or size not in self._paths:
            return False
        names = staged.get("".join(path.split("/")[-2:]))
        return not names or any(self._has_one_like(name, size) for name in names)


def _lost_files(turns: list[Turn], undoing: Collection[Turn]) -> Iterator[tuple[int, str]]:
    """The size and path of each. One turn may have packed the file that a later one removed, so later turns count.

    Earlier ones count if a turn wrote so much that the record would soon drop it, and redo could not bring it back:
    that may be a file which was put aside outside the project.
    """
    if not undoing:
        return
    first, edited_later = min(turn.started for turn in undoing), set[str]()
    for turn in turns:
        if turn.started < first:
            return
        with suppress(UndoFailure):
            own = Generation(f"{turn.folder}/0", turn.project)
            if turn in undoing and _wrote_much(own):
                first = 0
            for edit in reversed(own.edits):
                before = edit.change.before
                if before and edit.change.loses_content and (edit.path in edited_later or not _is_back(edit)):
                    yield before.size, edit.path
                edited_later.add(edit.path)


def _wrote_much(generation: Generation) -> bool:
    written = sum(edit.after.size for edit in generation.edits if edit.after and _writes(edit))
    return generation.header is not None and written > generation.header.budget // 2


def _is_back(edit: PathEdit) -> bool:
    with suppress(OSError):
        return same(states.outline(edit.path, os.lstat(edit.path)), edit.change.before)
    return False


def _writes(edit: PathEdit) -> bool:
    change = edit.change
    return bool(edit.after and edit.after.is_file and not change.only_metadata and not same(change.before, edit.after))


def _gain(generation: Generation, edit: PathEdit) -> _Gain:
    assert edit.after
    if (new := edit.content) is None:
        return _Gain(edit, edit.after.size, is_packed=True)
    old = generation.old_content(edit) or b""
    added = b"".join((Counter(new.splitlines(keepends=True)) - Counter(old.splitlines(keepends=True))).elements())
    is_packed = bool(_PACKED.search(added.decode(errors="replace")))
    if old in new:
        return _Gain(edit, len(new) - len(old), is_packed)
    if len(added) > len(new) / 2:  # It is mostly new, and may have been copied over the old.
        return _Gain(edit, len(new), is_packed)
    return _Gain(edit, len(added), is_packed, is_one_piece=False)


def _series(gains: list[_Gain]) -> list[list[_Gain]]:
    """The new files, grouped as `split` names its pieces: in one folder, equally long, and with the same start."""
    series = defaultdict[tuple[str, int, str], list[_Gain]](list)
    for gain in gains:
        if not gain.edit.change.before:
            folder, name = os.path.split(gain.edit.path)
            series[folder, len(name), name[0]].append(gain)
    return list(series.values())


def _staged_names(generation: Generation) -> dict[str, list[str]]:
    """By the blob's hash, in each index that the generation wrote."""
    names = defaultdict[str, list[str]](list)
    for edit in generation.edits:
        if (git_dir := generation.git_dir_of(edit.path)) and git.is_index(edit.path, git_dir):
            for name, entry in (Index(generation.index_as_left(edit) or b"").staged() or {}).items():
                names[entry[4:-2].hex()].append(os.fsdecode(name))  # Between the mode and the flags.
    return names


def _blob_size(path: str) -> int | None:
    """Of the file that a loose git object holds."""
    with suppress(OSError, zlib.error), states.opened(path, os.lstat(path)) as fd:
        if header := re.match(rb"blob (\d+)\0", zlib.decompressobj().decompress(os.read(fd, 1024), 32)):
            return int(header[1])
    return None
