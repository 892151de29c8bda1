"""Naming a turn for people, by the start of the message or the command that began it."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moh.supervisor.conversations.events import ToolCall, Undone, UserMessage, nanoseconds
from moh.supervisor.conversations.reading import readable_events
from moh.supervisor.conversations.store import logs_with_id

_QUOTED_CHARACTERS = 80


def quote_of(text: str) -> str:
    quote = " ".join(text.split())
    return f"{quote[:_QUOTED_CHARACTERS]}…" if len(quote) > _QUOTED_CHARACTERS else quote


def quoted(turns: list[Undone], state: str, project: str) -> list[Undone]:
    """Each with its `quote`. A conversation's log is read once."""
    openings = {id: list(_openings(logs_with_id(state, project, id))) for id in {turn.conversation for turn in turns}}

    def with_quote(turn: Undone) -> Undone:
        earlier = [quote for time, quote in openings[turn.conversation] if time <= turn.started]
        return replace(turn, quote=earlier[-1]) if earlier else turn

    return list(map(with_quote, turns))


def _openings(logs: Iterable[str]) -> Iterator[tuple[int, str]]:
    """When each turn began, in nanoseconds, and its quote."""
    for log in logs:
        for event in readable_events(log, lambda _: None):
            match event:
                case UserMessage() if not event.agent:
                    yield nanoseconds(event.ts), quote_of(event.text)
                case ToolCall(by="person", tool="bash"):
                    yield nanoseconds(event.ts), quote_of(f"!{event.summary}")
