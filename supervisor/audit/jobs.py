"""Checking the logs that were gathered from many jobs.

Guarantees: those of `verify.py`, for each conversation in a job's output. There a missing end is found too, since
`moh run` ends with an event that says so, and with its last hash. A resumed run must follow a line in one of the logs.
Does not: notice a job whose whole output is missing.
"""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from moh.supervisor.audit.verify import CheckedLog, follow_chain, outline, verify
from moh.supervisor.conversations import chain, gathered
from moh.supervisor.conversations.events import Event
from moh.supervisor.conversations.reading import events_of, readable_events

_ENDINGS = ("done", "error", "cancelled")
_CUT_OFF = "its run does not end here: moh was killed or is still running, or the later lines were removed"
_OTHER_HASH = "moh printed another last hash than this line's: lines were removed, added or rewritten"
_NO_EARLIER_RUN = "it resumes a conversation whose earlier lines are in none of these logs"


class _Conversation(Struct):
    """One run in a job's output, and those right after it that resume it."""

    id: str | None
    follows: str | None  # The hash that its first line names, if that resumes a run that was printed elsewhere.
    lines: list[tuple[int, bytes]] = []
    last_start: int = 0
    has_ended: bool = True


def _conversations(output: gathered.JobOutput) -> list[_Conversation]:
    found: list[_Conversation] = []
    for number, line in output.events:
        event = outline(line)
        opens = event.type == "session_start"
        if not found or (opens and not (event.resumed and event.id == found[-1].id)):
            link = chain.link_of(line) if event.resumed else None
            found.append(_Conversation(event.id, link.prev if link else None))
        last = found[-1]
        last.lines.append((number, line))
        if opens:
            last.last_start, last.has_ended = number, event.model is None  # Only a model's turn has an ending.
        elif event.type in (*_ENDINGS, "user_message") and not event.agent:
            last.has_ended = event.type in _ENDINGS
    return found


class JobsCheck:
    def __init__(self, head: str | None, since: float | None = None) -> None:
        self._head, self._since = head, since
        self._old: set[str] = set()  # Files that end before `since`. They are checked too, as a run may resume them.
        self._logs: list[CheckedLog] = []
        self._hashes: set[str] = set()  # Of every line in every log.
        self._resuming: list[tuple[CheckedLog, str]] = []
        self._unended: list[CheckedLog] = []

    def add_file(self, path: str) -> None:
        try:
            if gathered.is_saved_log(path):
                self._logs.append(verify(path, self._head, self._hashes.add))
                self._note_age(path, events_of)
            elif outputs := gathered.job_outputs(path):
                self._logs += [log for output in outputs for log in self._checked(path, output)]
                self._note_age(path, partial(gathered.printed_events, outputs))
            else:
                self._add_bad(path, gathered.NO_EVENTS)
        except OSError as error:
            self._add_bad(path, f"it cannot be read: {error.strerror}")

    def _note_age(self, path: str, read: Callable[[str, Callable[[str], None]], Iterator[Event]]) -> None:
        """By its events, since a file's own time is that of its download."""
        if self._since is None:
            return
        is_old = False
        for event in readable_events(path, lambda _: None, read):
            if not (is_old := event.ts.timestamp() < self._since):
                break
        if is_old:
            self._old.add(path)

    def add_unreadable(self, error: OSError) -> None:
        self._add_bad(error.filename, f"it cannot be read: {error.strerror}")

    def _add_bad(self, path: str, why: str) -> None:
        self._logs.append(log := CheckedLog(path=path))
        log.add_break(None, why)

    def _checked(self, path: str, output: gathered.JobOutput) -> Iterator[CheckedLog]:
        conversations = _conversations(output)
        next_starts = [*(each.lines[0][0] for each in conversations[1:]), float("inf")]
        for conversation, next_start in zip(conversations, next_starts, strict=True):
            log = CheckedLog(path=path, first_line=conversation.lines[0][0])
            follow_chain(conversation.lines, log, self._head, self._hashes.add, conversation.follows)
            if conversation.follows:
                self._resuming.append((log, conversation.follows))
            # A runtime may put a line of stderr a little out of its order, so the hash counts wherever it stands.
            if log.last_hash not in output.last_hashes.values() and not log.breaks:
                if any(conversation.last_start < number < next_start for number in output.last_hashes):
                    log.add_break(log.lines, _OTHER_HASH)
                elif not conversation.has_ended and log.last_hash:
                    self._unended.append(log)
            yield log

    def finish(self) -> list[CheckedLog]:
        for log, follows in self._resuming:
            if follows not in self._hashes:
                log.add_break(log.first_line, _NO_EARLIER_RUN)
        resumed_from = {follows for _, follows in self._resuming}
        for log in self._unended:
            if log.last_hash not in resumed_from:
                log.add_break(log.lines, _CUT_OFF)
        return [log for log in self._logs if log.head_line or log.path not in self._old]
