"""One conversation's changes: diff, undo, redo and rewind. Only the person can ask for these."""

from collections.abc import Callable
from functools import partial

import trio

from moh.supervisor.agent.tools.jobs import Job, Jobs
from moh.supervisor.conversations.describe import differing_files
from moh.supervisor.conversations.events import JobStopped, Notice, Rewound, Undone, UserMessage, nanoseconds
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.conversations.quotes import quote_of
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.jails import Jails
from moh.supervisor.sandbox.undo import RECORD_GONE, Patch

_MOST_NAMED = 100


class Undoing:
    """Call it only between turns."""

    def __init__(self, journal: Journal, jails: Jails, jobs: Jobs) -> None:
        self._journal, self._jails, self._jobs, self._store = journal, jails, jobs, jails.undo_store

    def catch_up(self) -> None:
        """Any moh may have undone this conversation's turns, and the model must hear of it."""
        reversals = self._store.reversals_of(self._journal.id)
        for undone in self._store.quoted([each for each in reversals if each.id not in self._journal.history.undos]):
            self._journal.record(undone)

    async def diff(self, *, last_turn: bool, stat: bool) -> Patch:
        """It changes nothing, so an interrupt need not wait for it."""
        diff = partial(self._store.diff, self._journal.path, last_turn=last_turn, stat=stat)
        return await trio.to_thread.run_sync(diff, abandon_on_cancel=True)

    async def undo(self, *, everything: bool) -> None:
        await self._free_turns(since=0)
        await self._reverse_own_first(partial(self._store.undo, since=0 if everything else None), "undo")
        if everything and await self._has_lost_changes():
            raise Failure(RECORD_GONE)

    async def redo(self) -> None:
        await self._reverse_own_first(self._store.redo, "redo")

    async def _reverse_own_first(self, reverse: Callable[[str | None], list[Undone]], verb: str) -> None:
        """Only a conversation with no changes of its own reaches for the project's, which may be work in progress."""
        if await self._reverse(partial(reverse, self._journal.id)):
            return
        if await self._has_lost_changes():
            raise Failure(f"there is nothing to {verb} in this conversation, and {RECORD_GONE}")
        if self._store.reversals_of(self._journal.id):
            raise Failure(f"there is nothing more to {verb} in this conversation. `moh {verb}` covers the others too.")
        if not await self._reverse(partial(reverse, None)):
            raise await trio.to_thread.run_sync(self._store.nothing_to, f"{verb} in this project")

    async def _has_lost_changes(self, since: int = 0) -> bool:
        return await trio.to_thread.run_sync(self._store.has_lost_changes, self._journal.path, since)

    async def _reverse(self, reverse: Callable[[], list[Undone]]) -> bool:
        """Returns whether it found a turn. Once begun, it is not interrupted."""
        self.catch_up()
        turns = await trio.to_thread.run_sync(reverse)
        for turn in turns:
            self._journal.record(turn)
        return bool(turns)

    async def _free_turns(self, since: int) -> None:
        """Which job holds a turn is not known here, so they are stopped newest first until none does."""
        for job in reversed(self._jobs.running):
            if await self._jails.turns_are_free(since):
                return
            await self._stop(job, "undo cannot run while a job has a file of the project open for writing")

    async def _stop(self, job: Job, why: str) -> None:
        with trio.CancelScope(shield=True):
            await job.stop()
        self._journal.record(JobStopped(job.number, job.command.text, job.started, why))

    async def rewind(self, message: UserMessage, *, files: bool, conversation: bool) -> None:
        """Goes back to just before the message. If the files cannot go back, the conversation stays too."""
        if message not in self._journal.history.requests:
            raise Failure("that message is no longer part of the conversation.")
        self.catch_up()
        since = nanoseconds(message.ts)
        if conversation:
            for job in self._jobs.running:
                if job.started >= message.ts:
                    await self._stop(job, "the turn that started it is taken back")
        if files:
            await self._free_turns(since)
        with trio.CancelScope(shield=True):
            if files:
                await self._rewind_files(since)
            if conversation:
                self._rewind_conversation(message)
            elif differing := self._journal.history.drift.since(message.ts):
                self._journal.record(Notice(differing_files(differing)))

    async def _rewind_files(self, since: int) -> None:
        undo = partial(self._store.undo, self._journal.id, since)
        if await self._reverse(undo):
            await self._reverse(undo)  # The first may only have finished another undo, which a kill left half done.
        else:
            self._journal.record(Notice("undo holds no change that was made since that message"))
        if await self._has_lost_changes(since):
            self._journal.record(Notice(RECORD_GONE))

    def _rewind_conversation(self, message: UserMessage) -> None:
        history = self._journal.history
        differing, rules = history.drift.since(message.ts), history.remembered_since(message)
        named, more = tuple(differing[:_MOST_NAMED]), len(differing[_MOST_NAMED:])
        self._journal.record(Rewound(message.ts, quote_of(message.text), named, more, tuple(rules)))
