"""Recording an event: it is saved first, then added to the model's history, then shown."""

from collections.abc import Callable, Collection
from typing import TypeVar, cast

from msgspec import UNSET
from msgspec.structs import replace

from moh.supervisor.conversations.events import Event
from moh.supervisor.conversations.history import History
from moh.supervisor.conversations.log import Log, LogFailure
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.conversations.seen import Seen

E = TypeVar("E", bound=Event)


class Journal:
    def __init__(self, log: Log, past: list[Event], show: Callable[[Event, bytes], None], redactor: Redactor) -> None:
        self.id, self._log, self._show, self.redactor = log.id, log, show, redactor
        self.history, self.seen = History(), Seen(hides_keys=bool(redactor.spellings))
        self._subagents: dict[str | None, SubagentJournal] = {}  # By the ids of their steps.
        for event in past:
            self.history.add(event)

    @property
    def path(self) -> str:
        return self._log.path

    def add(self, event: E) -> E:
        """Returns the event as it was saved, with no key in it. Raises LogFailure if it could not be."""
        if subagent := self._subagents.get(getattr(event, "call_id", None)):  # The gate and the jails know only the id.
            return subagent.add(event)
        return self._save(event)

    def step_id(self, call_id: str) -> str:
        """The id that a call's step has in the log."""
        self._subagents.pop(call_id, None)
        return call_id

    def _save(self, event: E) -> E:
        saved, line = self._log.append(event)
        self.history.add(saved)
        if not saved.agent:
            self.seen.follow(saved)
        self._show(saved, line)
        return cast(E, saved)

    def record(self, event: Event) -> None:
        self.add(event)

    def close_open_calls(self, running: Collection[str] = ()) -> None:
        """Logs a result for each call that was interrupted. Those still `running` will get their own."""
        for result in self.history.unanswered():
            if result.call_id not in running:
                self.add(result)

    def end_turn(self, event: Event, running: Collection[str]) -> None:
        try:
            self.close_open_calls(running)
            self.record(event)
        except LogFailure:  # The person must still hear why.
            self._show(*self._log.encoder.encode(event))


class SubagentJournal(Journal):
    """A subagent's own history. Its events are saved through its parent's journal, marked with its number.

    Models that run side by side may choose the same ids for their calls, so in the log each id gets a prefix.
    """

    def __init__(self, parent: Journal, number: int) -> None:
        super().__init__(parent._log, [], parent._show, parent.redactor)
        self.id = f"{parent.id}-{number}"
        self._parent, self._number, self._prefix = parent, number, f"subagent-{number}/"
        self._call_ids: dict[str, str] = {}  # As the model wrote them, by the ids of their steps.

    def step_id(self, call_id: str) -> str:
        step_id = self._prefix + call_id
        self._call_ids[step_id], self._parent._subagents[step_id] = call_id, self
        return step_id

    def add(self, event: E) -> E:
        saved = self._parent._save(replace(event, agent=self._number))
        call_id = self._call_ids.get(getattr(event, "call_id", ""))
        own = replace(saved, agent=UNSET) if call_id is None else replace(saved, agent=UNSET, call_id=call_id)
        self.history.add(own)
        self.seen.follow(own)
        return own
