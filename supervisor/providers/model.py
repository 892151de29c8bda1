"""What the agent loop needs of a model, whichever service is behind it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from moh.supervisor.conversations.events import AssistantMessage, Event, Message, ToolResult, UserMessage
from moh.supervisor.errors import Failure

_IMAGE_SIZE = 6_000  # An image takes about as many tokens as this many characters.

# How hard a model may be told to reason, from least to most. One that lacks a value gets its nearest.
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def size(message: Message) -> int:
    """In characters."""
    match message:
        case UserMessage():
            return len(message.text) + _IMAGE_SIZE * len(message.images)
        case AssistantMessage():
            return len(message.text) + sum(len(call.name) + len(call.arguments) for call in message.calls)
        case ToolResult():
            return len(message.output) + _IMAGE_SIZE * len(message.images)


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema.


class ModelRequest(Struct, frozen=True):
    system: str
    messages: Sequence[Message]  # Each call is followed by its result before any other message.
    tools: Sequence[ToolSpec]
    conversation: str  # A stable key for prompt caches. Conversations that run side by side each have their own.
    purpose: Literal["turn", "compaction"] = "turn"
    effort: str | None = None  # One of `EFFORTS`. Without it the model reasons at its own default.
    on_reasoning: Callable[[str], None] | None = None  # Gets the model's reasoning, or its summary, as it streams.


# `full` is a cut at the end of the window, `truncated` at the output limit, and `stopped` for any other reason.
Stop = Literal["complete", "truncated", "full", "refused", "bad_call", "stopped"]


class ModelReply(Struct, frozen=True):
    message: AssistantMessage  # It holds calls only if the reply is complete.
    stop: Stop
    detail: str = ""  # The service's words on a reply that is not complete.


class ModelFailure(Failure):
    """No route gave a reply, after retries."""


class ContextOverflow(ModelFailure):
    """The request does not fit the model's window, or what the account may send at once."""


class PossibleOverflow(ModelFailure):
    """A long request failed. Nothing says that its size was the cause, and nothing rules that out."""


class Model(Protocol):
    @property
    def route(self) -> str:
        """The `endpoint/model` that the next request goes to first."""

    @property
    def window(self) -> int | None:
        """That model's context window in tokens, or None while it is unknown. Reading it never waits."""

    async def reply(
        self, request: ModelRequest, record: Callable[[Event], None], on_text: Callable[[str], None]
    ) -> ModelReply:
        """Streams one reply's text to `on_text`, and records each model call, retry and fallback."""

    async def aclose(self) -> None: ...
