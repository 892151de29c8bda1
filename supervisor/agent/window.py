"""How much of the model's window a conversation takes."""

from collections.abc import Iterable, Sequence

from msgspec import json

from moh.supervisor.conversations.events import Message
from moh.supervisor.conversations.history import History
from moh.supervisor.providers.model import ToolSpec, size

CHARACTERS_A_TOKEN = 3.5
_FULL = 0.8  # Of the window. The rest is for the reply, and for the estimate's error.
_WORTH_SHEDDING = 0.1  # Of the window. Where instructions alone nearly fill it, each step would otherwise compact.


def estimate(messages: Iterable[Message], system: str = "", tools: Sequence[ToolSpec] = ()) -> int:
    return round((sum(map(size, messages)) + len(system) + len(json.encode(tools))) / CHARACTERS_A_TOKEN)


def tokens_used(history: History, system: str, tools: Sequence[ToolSpec]) -> int:
    """What the service counted for the last request, and an estimate for what has come since, or for all."""
    if counted := history.counted:
        return counted.tokens + estimate(history.messages[counted.messages :])
    return estimate(history.messages, system, tools)


def needs_room(history: History, system: str, tools: Sequence[ToolSpec], window: int) -> bool:
    if (used := tokens_used(history, system, tools)) < _FULL * window:
        return False
    staying = [message for message in history.messages if not history.can_shed(message)]
    return len(staying) < len(history.messages) and used - estimate(staying, system, tools) > _WORTH_SHEDDING * window
