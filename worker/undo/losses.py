"""Telling which changes may hold the last copy of a file that was not kept: an archive of it, a copy, or a piece.

Only the lost file's size is known, so this goes by sizes. In doubt, a change may hold it.
"""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from moh.worker.record import git, states
from moh.worker.record.states import same
from moh.worker.undo.recorded import Generation, PathEdit, Turn, UndoFailure

_MUCH = 64 << 10  # Bytes. So much may be a part of a lost file, however large that was.
_LITTLE = 4 << 10  # Bytes. Less, put between a file's lines, is an edit, however small a lost file was.
_PACKED = re.compile(r"[\x00-\x08\ufffd]|^[A-Za-z0-9+/=]{64,}$", re.MULTILINE)  # Binary data, or base64.


class _Gain(NamedTuple):
    """What an edit added to a file."""

    edit: PathEdit
    size: int
    is_packed: bool  # It is not known to be plain text, so its size says nothing of what it holds.
    is_one_piece: bool = True  # As from `cp` or `cat`.


class Losses:
    def __init__(self, turns: Iterable[Turn]) -> None:
        """Of these turns, oldest first, whether they are undone or not."""
        edits: list[PathEdit] = []
        for turn in turns:
            with suppress(UndoFailure):
                edits += Generation(f"{turn.folder}/0", turn.project).edits
        last = {edit.path: edit for edit in edits}
        self._paths = {  # By size.
            edit.change.before.size: edit.path
            for edit in edits
            if edit.change.before and edit.change.loses_content and not (last[edit.path] is edit and _is_back(edit))
        }

    @property
    def largest(self) -> str:
        return self._paths[max(self._paths)]

    def holders(self, generation: Generation) -> set[str]:
        """The ids of the edits, outside git's folders, that may hold some of what is lost."""
        if not self._paths:
            return set()
        edits = (edit for edit in generation.edits if _writes(edit) and not generation.git_dir_of(edit.path))
        gains = [gain for edit in edits if (gain := _gain(generation, edit)).size]
        enough = min(*self._paths, _MUCH)
        ids = {
            each.edit.id
            for each in gains
            if each.is_packed or (each.size >= enough and (each.is_one_piece or each.size >= _LITTLE))
        }
        rest = [each for each in gains if each.edit.id not in ids]
        if sum(each.size for each in rest) >= _MUCH:  # It may be spread thin.
            return {each.edit.id for each in gains}
        if sum(each.size for each in gains) >= enough:  # The last piece from `split` can be of any size.
            ids |= {each.edit.id for each in rest if not each.edit.change.before}
        return ids

    def repositories(self, generation: Generation) -> set[str]:
        """The git folders that may have been given some of it. git would in time drop what no branch leads to."""
        return {
            git_dir
            for edit in (generation.edits if self._paths else ())
            if (git_dir := generation.git_dir_of(edit.path))
            and (edit.after and _writes(edit) and not edit.change.before and not git.is_index(edit.path, git_dir))
            and (edit.after.size >= _MUCH or _blob_size(edit.path) in self._paths)
        }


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


def _blob_size(path: str) -> int | None:
    """Of the file that a loose git object holds."""
    with suppress(OSError, zlib.error), states.opened(path, os.lstat(path)) as fd:
        if header := re.match(rb"blob (\d+)\0", zlib.decompressobj().decompress(os.read(fd, 1024), 32)):
            return int(header[1])
    return None
