"""Recording a rename. Inside the project it is one move, whatever it holds. Across the project's edge it is not."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from moh.worker.process.trees import tree
from moh.worker.record import states
from moh.worker.record.recorder import How, Owner, Recorder
from moh.worker.record.undolog import Move, Moved, NotMade


class Name(NamedTuple):
    path: str
    status: os.stat_result | None  # Of the file that has it now.
    way: str = ""  # A path to it, if not its own.

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)


@contextmanager
def renaming(recorder: Recorder, old: Name, new: Name, owner: Owner, *, exchange: bool = False) -> Iterator[None]:
    """Goes around the rename."""
    with recorder.lock, ExitStack() as stack:
        if not (recorder.covers(old.path) and recorder.covers(new.path)):
            for name, how in _crossing(recorder, old, new, exchange):
                stack.enter_context(recorder.changing(name.path, name.status, how, owner))
        elif not exchange and recorder.is_new(old.path, old.status):  # Then two plain changes say it all.
            how = How.OPEN if recorder.is_being_written(old.path) else How.REPLACE
            stack.enter_context(recorder.changing(new.path, new.status, how, owner, new.way))
            stack.enter_context(recorder.changing(old.path, old.status, How.REMOVE, owner, old.way))
        else:
            stack.enter_context(_moving(recorder, old, new, owner, exchange))
        yield


@contextmanager
def _moving(recorder: Recorder, old: Name, new: Name, owner: Owner, exchange: bool) -> Iterator[None]:
    assert old.status
    log, summary = recorder.log, recorder.summary(owner)
    sides = {old.path: new.path, new.path: old.path} if exchange else {old.path: new.path}
    held = [(side, file) for side in sides for file in recorder.release(side)]
    state = states.examine(old.way or old.path, old.status)[0]
    names = os.fsencode(old.path), os.fsencode(new.path)
    move = Move(recorder.new_id(), *names, exchange, state, old.status.st_ino, time.time_ns())
    try:
        with ExitStack() as stack:
            if new.status and not exchange:
                stack.enter_context(recorder.changing(new.path, new.status, How.REMOVE, owner, new.way))
            recorder.write(move)
            yield
    except BaseException:
        log.note(NotMade(move.id))
        for _, file in held:
            recorder.hold_again(file, file.path, log)
        raise
    if exchange:
        summary.moves += sides.items()
    else:
        summary.moved(old.path, new.path)
    for side, file in held:
        recorder.hold_again(file, sides[side] + file.path[len(side) :], log)
    log.note(Moved(move.id, time.time_ns()))


def _crossing(recorder: Recorder, old: Name, new: Name, exchange: bool) -> list[tuple[Name, How]]:
    """A move into or out of the project counts as making or removing each file."""
    inside, outside = (old, new) if recorder.covers(old.path) else (new, old)
    if exchange and (inside.is_folder or outside.is_folder):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))  # As where scratch space is a mount of its own.
    if inside is old and not exchange:  # What is in a folder goes before the folder does.
        going = (
            [Name(entry.path, entry.stat(follow_symlinks=False)) for entry in tree(old.path)] if old.is_folder else []
        )
        return [(name, How.TAKE_AWAY) for name in (*reversed(going), old)]
    assert outside.status
    how = How.OPEN if stat.S_ISREG(outside.status.st_mode) else How.TAKE_AWAY if exchange else How.REPLACE
    changes = [(inside, how)]
    for entry in tree(outside.path) if outside.is_folder else ():
        how = How.OPEN if entry.is_file(follow_symlinks=False) else How.REPLACE  # A command may have it open.
        changes.append((Name(inside.path + entry.path[len(outside.path) :], None), how))
    return changes
