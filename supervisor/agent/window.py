"""How much of the model's window a conversation takes."""

from collections.abc import Sequence

from msgspec import json

from moh.supervisor.conversations.history import History
from moh.supervisor.providers.model import ToolSpec, size

CHARACTERS_A_TOKEN = 3.5
_FULL = 0.8  # Of the window. The rest is for the reply, and for the estimate's error.
_WORTH_SHEDDING = 0.1  # Of the window. Where instructions alone nearly fill it, each step would otherwise compact.


def tokens_used(history: History, system: str, tools: Sequence[ToolSpec]) -> int:
    """What the service counted for the last request, and an estimate for what has come since, or for all."""
    if counted := history.counted:
        return counted.tokens + round(sum(map(size, history.messages[counted.messages :])) / CHARACTERS_A_TOKEN)
    fixed = len(system) + len(json.encode(tools))
    return round((fixed + sum(map(size, history.messages))) / CHARACTERS_A_TOKEN)


def needs_room(history: History, used: int, window: int) -> bool:
    if used < _FULL * window:
        return False
    sheddable = sum(size(message) for message in history.messages if history.can_shed(message))
    return sheddable / CHARACTERS_A_TOKEN > _WORTH_SHEDDING * window
