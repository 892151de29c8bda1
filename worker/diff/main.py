"""The entry point of the worker that makes a patch. It answers one order, and ends.

It has no capability, and under Landlock it can write nothing but the descriptor that came with the order.
"""

import os
import signal
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NoReturn

import prctl
from msgspec import json

from moh.policy.fence import within
from moh.policy.gitindex import Index
from moh.worker.confine import landlock, privileges
from moh.worker.diff.ignores import Ignores
from moh.worker.diff.net import NetChange, Pair
from moh.worker.diff.patch import FilePatch, NotKept, quoted
from moh.worker.diff.secrets import SecretContents
from moh.worker.hunks import hunks
from moh.worker.launcher import CONTROL_FD
from moh.worker.protocol import frames
from moh.worker.protocol.steps import Failed
from moh.worker.protocol.undo import NOT_SHOWN, Diff, Diffed
from moh.worker.record import states
from moh.worker.undo import recorded
from moh.worker.undo.arrivals import Arrivals
from moh.worker.undo.recorded import Generation, UndoFailure
from moh.worker.undo.relocation import Project


def main() -> NoReturn:
    control = socket.socket(fileno=CONTROL_FD)
    privileges.drop()
    prctl.set_pdeathsig(signal.SIGKILL)
    landlock.enter(landlock.for_undo([]))
    order, (output,) = frames.receive(control, json.Decoder(Diff))
    try:
        with open(output, "wb") as file:
            file.writelines(_lines(order))
        frames.send(control, Diffed())
    except (UndoFailure, OSError) as failure:
        frames.send(control, Failed(str(failure)))
    os._exit(0)


def _generations(order: Diff) -> list[Generation]:
    """Those that stand in the project, oldest first."""
    every = recorded.turns(order.store, Project(order.project, order.identity))
    turns = (turn for turn in every if turn.conversation == order.conversation)
    found = []
    for turn in turns:
        if not turn.is_undone and turn.belongs_to_project():
            if order.last_turn and turn.changes.changes_anything():
                return [turn.changes]
            found.append(turn.changes)
    return [] if order.last_turn else found[::-1]


def _content_of(path: str) -> bytes:
    """Empty unless it is a plain file, since git follows no link to a `.gitignore`."""
    with suppress(OSError):
        return states.examine(path, os.lstat(path))[1] or b""
    return b""


def _indexes(order: Diff, generations: list[Generation]) -> tuple[bytes, bytes]:
    """git's index before the turns, and now."""
    index = f"{order.tree.git_dir}/index"
    earlier = (each.old_content(edit) for each in generations for edit in each.edits if edit.path == index)
    now = _content_of(index)
    return next(earlier, now) or b"", now


def _path(pair: Pair) -> str:
    return next(side.path for side in reversed(pair) if side)


def _split(pair: Pair, ignores: Ignores) -> list[Pair]:
    """A patch cannot change a file's type, or rename it into or out of what is ignored."""
    old, new = pair
    if old and new and old.path != new.path and any(ignores.ignored_as(side.path) for side in (old, new)):
        return [(old, None), (None, new)]
    return [(old, None), (None, new)] if old and new and (old.mode ^ new.mode) & ~0o777 else [pair]


def _lines(order: Diff) -> Iterator[bytes]:
    generations, tree = _generations(order), order.tree
    whole = list(NetChange(generations, Arrivals(order.store, Project(order.project, order.identity))).pairs())
    gone = {old.path: old.body for old, new in whole if old and not (new and new.path == old.path)}

    def read_ignore_file(path: str) -> bytes:
        """One that the turns removed still counts, or `rm -rf` would put `.env` in the patch."""
        return (gone[path].read() or b"") if path in gone else _content_of(path)

    indexes = _indexes(order, generations)
    tracked = {name for index in indexes for name in Index(index).staged() or ()}  # git ignores none of these.
    ignores = Ignores(tree.top, tree.excludes, tracked, read_ignore_file)
    secrets = SecretContents(order.project, tree.top, Index(indexes[0]), whole)
    pairs = (part for pair in whole for part in _split(pair, ignores))
    ignored: Counter[str] = Counter()
    shown: list[bytes] = []
    secret: list[str] = []
    for pair in sorted((pair for pair in pairs if within(_path(pair), order.project)), key=_path):
        if name := ignores.ignored_as(_path(pair)):
            ignored[name] += 1
            continue
        if secrets.would_show(pair):
            secret.append(os.path.relpath(_path(pair), tree.top))
            continue
        try:
            patch = FilePatch(*pair)
        except NotKept:
            name = os.path.relpath(_path(pair), tree.top)
            yield b"%s%s: too large, unreadable, or changed since by someone else\n" % (NOT_SHOWN, quoted(name))
            continue
        if not patch.is_empty:
            lines = [_stat(patch, tree.top)] if order.stat else patch.lines(tree.top, tree.hash)
            shown.append(b"".join(lines))
    yield from shown
    if order.stat:
        yield from (b"secret  %s\n" % quoted(name) for name in secret)
        for name, count in ignored.items():
            files = f" ({count:,} {'file' if count == 1 else 'files'})" if name.endswith("/") else ""
            yield b"ignored %s%s\n" % (quoted(name[len(tree.top.rstrip("/")) + 1 :]), files.encode())
        for path in dict.fromkeys(chain.from_iterable(each.outside for each in generations)):
            yield b"outside %s\n" % quoted(path)


def _stat(patch: FilePatch, top: str) -> bytes:
    name = quoted(os.path.relpath(patch.path, top))
    kind = b"changed" if patch.old and patch.new else b"added" if patch.new else b"removed"
    if patch.source != patch.path:
        kind, name = b"moved", quoted(os.path.relpath(patch.source, top)) + " → ".encode() + name
    if patch.is_binary:
        return b"%-8s%s (binary)\n" % (kind, name)
    marks = Counter(line[:1] for line in hunks(patch.before, patch.after))
    return b"%-8s%s%s\n" % (kind, name, b" (+%d -%d)" % (marks[b"+"], marks[b"-"]) if marks else b"")
