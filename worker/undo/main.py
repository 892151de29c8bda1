"""The entry point of the worker that takes turns back. It answers one order, and ends.

It has no capability. Under Landlock it can write only the project, its git folders and its undo store.
"""

import fcntl
import os
import signal
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NoReturn

import prctl
from msgspec import json, structs

from moh.worker.confine import landlock, privileges
from moh.worker.launcher import CONTROL_FD
from moh.worker.protocol import frames
from moh.worker.protocol.control import MAX_LISTED
from moh.worker.protocol.steps import Failed
from moh.worker.protocol.undo import Reverse, Reversed, TurnReversed
from moh.worker.record.recorder import Recorder
from moh.worker.record.summary import printable
from moh.worker.record.undolog import UndoLog
from moh.worker.undo import recorded
from moh.worker.undo.arrivals import Arrivals
from moh.worker.undo.losses import Losses
from moh.worker.undo.recorded import Generation, Turn, UndoFailure
from moh.worker.undo.relocation import Project
from moh.worker.undo.reversal import OWNER, Reversal

_LOCK_SECONDS = 5


def main() -> NoReturn:
    control = socket.socket(fileno=CONTROL_FD)
    privileges.drop()
    prctl.set_pdeathsig(signal.SIGKILL)  # The next undo finishes this one, and must not find it still running.
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # It is sent if a file is opened while a lease is tried.
    os.umask(0)
    order = frames.receive(control, json.Decoder(Reverse))[0]
    try:
        _lock(order.store, "another undo is under way in this project")
        frames.send(control, _reverse(order))
    except UndoFailure as failure:
        frames.send(control, Failed(str(failure)))
    except OSError as error:
        frames.send(control, Failed(f"{error.strerror}. Mend that, and run it again to finish"))
    os._exit(0)


def _lock(folder: str, why_not: str) -> int:
    fd, deadline = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise UndoFailure(why_not) from None
            time.sleep(0.01)
        else:
            return fd


def _reverse(order: Reverse) -> Reversed:
    project = Project(order.project, order.identity)
    turns = list(recorded.turns(order.store, project))
    chosen = _choose(order, turns)
    losses = Losses(turns, undoing={turn for turn in chosen if not turn.is_undone})
    roots = {root for turn in chosen if turn.changes.header for root in turn.changes.header.roots}
    landlock.enter(landlock.for_undo([order.store, *roots]))
    batch, arrivals = time.time_ns(), Arrivals(order.store, project)
    reports = {turn: _reverse_turn(order, turn, batch, arrivals, losses) for turn in chosen}
    return _fitted([report for turn, report in reports.items() if _shows(turn)] or list(reports.values()))


def _fitted(reports: list[TurnReversed]) -> Reversed:
    """The lists are cut until they fit a frame. An undo that seemed to have failed would be run again."""
    for most in (MAX_LISTED, 1000, 100, 10, 1):
        reports = [
            structs.replace(
                each, files=each.files[:most], more=each.more + len(each.files[most:]), left=each.left[:most]
            )
            for each in reports
        ]
        if len(json.encode(Reversed(reports))) <= frames.MAX_FRAME:
            break
    return Reversed(reports)


def _shows(turn: Turn) -> bool:
    """One that only set files' times goes unmentioned. It is taken back, or earlier turns would find them changed."""
    return turn.changes.changes_anything()


def _choose(order: Reverse, turns: list[Turn]) -> list[Turn]:
    """In the order to reverse them. What a kill left half done comes first, and may be all that is wanted."""
    chosen = [turn for turn in turns if turn.is_half_reversed]
    if chosen and chosen[0].is_undone != order.redo:
        return chosen
    turns = [turn for turn in turns if turn not in chosen and order.conversation in (None, turn.conversation)]
    if order.redo:
        batches = {turn: _batch_of(turn) for turn in turns if turn.is_undone}
        latest = _batch_of(chosen[0]) if chosen else max(batches.values(), default=None)
        return chosen + list(_usable(order, [turn for turn in reversed(batches) if batches[turn] == latest]))
    standing = [turn for turn in turns if not turn.is_undone and turn.started >= (order.since or 0)]
    if not any(map(_shows, chosen)):
        chosen += _down_to_one_that_shows(_usable(order, standing))
    if chosen and order.since is not None:
        earlier = [turn for turn in standing if turn.started < chosen[-1].started]
        chosen += _usable(order, [turn for turn in earlier if turn.conversation == chosen[-1].conversation])
    return chosen


def _down_to_one_that_shows(turns: Iterable[Turn]) -> list[Turn]:
    passed = []
    for turn in turns:
        passed.append(turn)
        if _shows(turn):
            return passed
    return []


def _batch_of(turn: Turn) -> int:
    """The turns that one command took back are redone together."""
    with open(turn.report_file(turn.generation), "rb") as report:
        return json.decode(report.read(), type=TurnReversed).batch


def _usable(order: Reverse, turns: Iterable[Turn]) -> Iterator[Turn]:
    """Those that changed something in this project. Each stays locked, so that no broker adds to it."""
    for turn in turns:
        lock = _lock(turn.folder, f"conversation {turn.conversation} is still at work. Let its turn or its job end")
        if turn.belongs_to_project() and (order.redo or _shows(turn) or turn.changes.sets_times()):
            yield turn
        else:
            os.close(lock)


def _reverse_turn(order: Reverse, turn: Turn, batch: int, arrivals: Arrivals, losses: Losses) -> TurnReversed:
    source, generation = turn.changes, turn.generation + 1
    assert source.header
    # What an undo removes may be the only copy of something, so all of it is kept.
    header = structs.replace(source.header, identity=order.identity, budget=sys.maxsize)

    def open_log() -> UndoLog:
        return UndoLog(turn.name, os.open(turn.folder, os.O_RDONLY), generation, header)

    so_far = Generation(f"{turn.folder}/{generation}", turn.project)
    recorder = Recorder(header, os.open("/", os.O_PATH), open_log)
    reversal = Reversal(source, so_far, recorder, arrivals, losses)
    try:
        reversal.run()
        changes = recorder.finish_step(OWNER, lingering=False)
    finally:
        recorder.next_turn()
    reasons = dict(islice(reversal.left.items(), MAX_LISTED))
    for path, copy in reversal.copy_old_contents(reasons).items():
        reasons[path] += f". Its old content is in {printable(copy)}"
    left = [(printable(path), why) for path, why in reasons.items()]
    files, more = (changes.files, changes.more) if changes else ([], 0)
    report = TurnReversed(f"{turn.name}/{generation}", batch, generation % 2 == 0, files, more, left)
    with open(draft := f"{turn.report_file(generation)}.new", "wb", opener=partial(os.open, mode=0o600)) as file:
        file.write(json.encode(report))
    os.rename(draft, turn.report_file(generation))
    return report
