"""The messages that compaction keeps word for word. A rewind brings back an earlier `Pins`, so none is changed."""

import os

from msgspec import Struct
from msgspec.structs import replace

from moh.supervisor.conversations.events import FactChanged, InstructionsRead, ToolResult, UserMessage

MOST_STEERING = 8  # Earlier messages that were sent during the turn are summarised.


def note_for(event: InstructionsRead | FactChanged) -> UserMessage | None:
    """What the model is told. None for instructions that are in the system prompt."""
    if isinstance(event, FactChanged):
        return UserMessage(f"[From moh, a change. {event.label}: {event.value}]", ts=event.ts)
    heading = f"[From moh: the project's {event.path}, for the files under {os.path.dirname(event.path)}/]"
    return UserMessage(f"{heading}\n{event.text}", ts=event.ts) if event.text else None


class Pins(Struct, frozen=True):
    requests: tuple[UserMessage, ...] = ()  # The message that began the latest turn, and those sent during it.
    instructions: dict[str, UserMessage] = {}  # The deeper ones, by path.
    facts: dict[str, tuple[str, UserMessage]] = {}  # The latest value of each that changed, by label.
    todo: tuple[UserMessage, ...] = ()  # The model's list of steps, if it has one.

    @property
    def messages(self) -> list[UserMessage]:
        return [*self.requests, *self.instructions.values(), *(note for _, note in self.facts.values()), *self.todo]

    def with_request(self, message: UserMessage) -> "Pins":
        if not (message.steering and self.requests):
            return replace(self, requests=(message,))
        first, *steering = *self.requests, message
        return replace(self, requests=(first, *steering[-MOST_STEERING:]))

    def with_note(self, event: InstructionsRead | FactChanged, note: UserMessage) -> "Pins":
        if isinstance(event, FactChanged):
            return replace(self, facts=self.facts | {event.label: (event.value, note)})
        return replace(self, instructions=self.instructions | {event.path: note})

    def with_todo(self, result: ToolResult) -> "Pins":
        return replace(self, todo=(UserMessage(f"[From moh: your todo list]\n{result.output}", ts=result.ts),))
