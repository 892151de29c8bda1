"""Putting each file call that is about to be made to the recorder."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from moh.policy.fence import Fence, Zone
from moh.worker.broker.files import drafts
from moh.worker.broker.files.lookup import Resolved
from moh.worker.broker.syscall import Syscall
from moh.worker.process.processes import Runners
from moh.worker.protocol.steps import DRAFT_SUFFIX
from moh.worker.record.recorder import How, Make, Owner, Recorder
from moh.worker.record.renames import Name, renaming

_NOTHING = nullcontext()
_MAX_KNOWN_CALLERS = 256

T = TypeVar("T")
Author = Syscall | int  # A call, or the runner of an ended command that the broker tidies up after.


class Recording:
    def __init__(self, recorder: Recorder, fence: Fence, runners: Runners) -> None:
        self._recorder, self._fence, self._runners = recorder, fence, runners
        self._owners: dict[int, Owner] = {}  # By the caller's pid, as finding its runner takes longer than most calls.

    def _owner(self, call: Author) -> Owner:
        if isinstance(call, int):
            return call
        if call.pid not in self._owners:
            if len(self._owners) > _MAX_KNOWN_CALLERS:
                self._owners.clear()
            self._owners[call.pid] = self._runners.of(call.pid)
        return self._owners[call.pid]

    def forget_callers(self) -> None:
        """Pids are used again."""
        self._owners = {}

    def _covers(self, call: Author, target: Resolved) -> bool:
        """A change that it does not cover is named, if it outlasts the conversation and is not in the private home."""
        if target.nameless or target.unlinked:
            return False
        if self._recorder.covers(path := target.path):
            return True
        passing = path.startswith(("/proc/", "/dev/")) or path.endswith(DRAFT_SUFFIX)
        if not passing and self._fence.zone(path) is Zone.OUTSIDE:
            self._recorder.changed_outside(path, self._owner(call))
        return False

    def changing(self, call: Author, target: Resolved, how: How) -> AbstractContextManager[None]:
        if not self._covers(call, target):
            return _NOTHING
        return self._recorder.changing(target.path, target.stat, how, self._owner(call))

    def making(self, call: Syscall, new: Resolved, make: Make[T]) -> T:
        return self._recorder.making(new.path, self._owner(call), make) if self._covers(call, new) else make()[0]

    def alter(self, call: Syscall, target: Resolved, change: Callable[[str], object]) -> None:
        """Changes the mode, owner or times of a file that has no other name."""
        if self._covers(call, target) and target.stat:
            self._recorder.alter(target.path, target.stat, self._owner(call), partial(change, target.handle))
        else:
            change(target.handle)

    @contextmanager
    def changing_linked(self, call: Syscall, target: Resolved, how: How, names: Sequence[str]) -> Iterator[None]:
        """A change in place shows under each of the file's names."""
        with ExitStack() as stack:
            stack.enter_context(self.changing(call, target, how))
            for name in names:
                if (target.unlinked or name != target.path) and self._recorder.covers(name):
                    stack.enter_context(self._recorder.changing(name, target.stat, how, self._owner(call)))
            yield

    @contextmanager
    def replacing(self, call: Author, target: Resolved, how: How, *, keep_content: bool) -> Iterator[str]:
        """As `drafts.replacing`. The draft is recorded too, so that undo removes one that a kill has left."""
        draft = Resolved(drafts.beside(target.path), None)
        with (
            self.changing(call, target, how),
            self.changing(call, draft, How.REPLACE),
            drafts.replacing(target, os.path.basename(draft.path), keep_content=keep_content) as copy,
        ):
            yield copy

    def linking(self, call: Syscall, source: Resolved, new: Resolved) -> AbstractContextManager[None]:
        if not (self._covers(call, new) and source.stat):
            return _NOTHING
        return self._recorder.linking(source.path, source.stat, new.path, self._owner(call))

    def moving(self, call: Syscall, old: Resolved, new: Resolved, *, exchange: bool) -> AbstractContextManager[None]:
        if not old.stat or (new.stat and os.path.samestat(old.stat, new.stat)):
            return _NOTHING
        if not any([self._covers(call, old), self._covers(call, new)]):
            return _NOTHING
        names = Name(old.path, old.stat), Name(new.path, new.stat)
        return renaming(self._recorder, *names, self._owner(call), exchange=exchange)
