"""One tool call under way. Verdicts, questions and the sandbox's reports each belong to one step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import trio

from moh.policy.actions import ShellCommand
from moh.policy.looking import Looking

MAX_NOTES = 20
MORE_BLOCKED = "More may have been blocked."


class StepFailed(Exception):
    """The step could not be done. The message is for the model."""


class Timer(Protocol):
    deadline: float


class Step:
    is_unknown = False

    def __init__(self, call_id: str | None, *, by_person: bool = False, quiet: bool = False) -> None:
        """A `quiet` step expects to have calls blocked, so those are neither logged nor told to the model."""
        self.call_id, self.by_person, self._quiet = call_id, by_person, quiet
        self.subagent: str | None = None  # Its name for the person, if the step is a subagent's.
        self.looking: Looking | None = None  # Why it may only look, if so.
        self.final_answer: str | None = None  # It ends the turn, with this as the model's answer.
        self.is_job = False
        self.command: ShellCommand | None = None
        self.approved_asks: set[str] = set()  # The `ask` rules to which the person has said yes for it.
        self.protected: dict[str, bool] = {}  # Whether it may change each protected file or folder that it tried to.
        self.is_inspected = False  # That command is still held to `inspect`.
        self.is_refused = False  # That command tried more, and must be ended.
        self.declined = False  # The person said no to one of its questions.
        self.remedies: list[str] = []  # Allow rules that would have covered what it was refused.
        self.changes: list[str] = []  # Notes on the files that it changed. No other note can crowd them out.
        self.output_size = 0
        self.limit: str | None = None  # The limit that ended it, if one did.
        self.partial_output: str | None = None  # What its command had printed, if it was cancelled.
        self.serving = trio.Event()  # Set when its command listens on a port, or its job ends.
        self.connections: dict[tuple[str, int | None, str | None], bool] = {}  # Whether each was allowed.
        self.judging = trio.Lock()  # Held while something that its command tried is judged.
        self.timer: Timer | None = None
        self.max_notes = MAX_NOTES  # What is blocked is logged only while there is room for its note.
        self._notes: list[str] = []
        self._questions: set[trio.CancelScope] = set()

    def note(self, text: str) -> bool:
        """Keeps something to tell the model. Returns False if it was not kept, as a repeat or as one too many."""
        if self._quiet or text in self._notes or len(self._notes) >= self.max_notes:
            return False
        self._notes.append(text)
        return True

    def explain(self, text: str) -> None:
        """A note that is kept however many there are."""
        self._notes.append(text)

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        if len(notes) >= self.max_notes:
            notes.append(MORE_BLOCKED)
        changes, self.changes = self.changes, []
        return notes + changes

    @property
    def had_connection_refused(self) -> bool:
        return False in self.connections.values()

    @property
    def must_end(self) -> bool:
        return bool(self.limit or self.is_refused)

    @property
    def is_overdue(self) -> bool:
        return self.timer is not None and self.timer.deadline <= trio.current_time()

    @contextmanager
    def timer_paused(self) -> Iterator[None]:
        if not (timer := self.timer) or timer.deadline == math.inf:
            yield
            return
        left, timer.deadline = timer.deadline - trio.current_time(), math.inf
        try:
            yield
        finally:
            timer.deadline = trio.current_time() + left

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wraps a question about something that the step tried, so that `withdraw_questions` can cancel it."""
        with trio.CancelScope() as scope:
            self._questions.add(scope)
            try:
                yield
            finally:
                self._questions.discard(scope)

    def withdraw_questions(self) -> None:
        for scope in self._questions:
            scope.cancel()


class UnknownStep(Step):
    """Stands for whichever step a report belongs to that names no runner, or one that has ended."""

    is_unknown = True
