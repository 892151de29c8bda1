"""A model that plays recorded replies from a file, one JSON object a line."""

import codecs
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import msgspec
import trio
from msgspec import Struct

from moh.supervisor.conversations.events import AssistantMessage, Call, Usage, UserMessage
from moh.supervisor.errors import UsageError
from moh.supervisor.providers.backend import new_call_id
from moh.supervisor.providers.errors import ProviderError, Why
from moh.supervisor.providers.model import ModelReply, ModelRequest

MAX_BYTES = 64 << 20
_EXAMPLE = '{"text": "...", "calls": [{"name": "bash", "arguments": {"command": "ls"}}]}'


class _Call(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] | str = "{}"

    def made(self) -> Call:
        text = self.arguments if isinstance(self.arguments, str) else msgspec.json.encode(self.arguments).decode()
        return Call(new_call_id(), self.name, text)


class _Line(Struct, frozen=True, forbid_unknown_fields=True):
    text: str = ""
    calls: tuple[_Call, ...] = ()
    reasoning: str = ""
    match: str = ""  # The reply is for a conversation whose first message holds this.


class _Reply(Struct, frozen=True):
    text: str
    calls: tuple[Call, ...]
    reasoning: str


def _load(path: str) -> dict[str, deque[_Reply]]:
    """Reads the whole recording at once, so that a bad line is found before any step has run."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f'cannot read the recording {path}: {error.strerror}. Check the endpoint\'s "baseUrl".'
        ) from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"the recording {path} is larger than {MAX_BYTES >> 20} MB. Split it.")
    replies: dict[str, deque[_Reply]] = defaultdict(deque)  # By `match`.
    for number, text in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            if text.strip():
                line = msgspec.json.decode(text, type=_Line)
                replies[line.match].append(_Reply(line.text, tuple(call.made() for call in line.calls), line.reasoning))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {number}: {error}. Write one reply a line, in UTF-8: {_EXAMPLE}") from None
    return replies


class Replay:
    def __init__(self, path: str, window: int | None = None) -> None:
        self.window = window
        self._path = path
        self._replies = _load(path)

    async def attempt(
        self, request: ModelRequest, on_usage: Callable[[Usage], None], on_text: Callable[[str], None]
    ) -> ModelReply:
        await trio.lowlevel.checkpoint()
        first = request.messages[0]
        opening = first.text if isinstance(first, UserMessage) else ""
        match = max((each for each in self._replies if each in opening), key=len, default="")
        if not self._replies.get(match):
            whose = f" that match {match!r}" if match else ""
            raise ProviderError(Why.EXHAUSTED, f"{self._path} has no more replies{whose}")
        reply = self._replies[match].popleft()
        if reply.reasoning and request.on_reasoning:
            request.on_reasoning(reply.reasoning)
        if reply.text:
            on_text(reply.text)
        on_usage(Usage())
        return ModelReply(AssistantMessage(reply.text, reply.calls), "complete")

    async def aclose(self) -> None:
        pass
