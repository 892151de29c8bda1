"""Request bodies. History only grows, so each message is encoded once and its bytes are kept.

Guarantees: an echo (what a service wants back with its reply, such as signed reasoning) goes only
to the route that made it, and the same history gives the same bytes in any process, which
prompt caches and signed reasoning both need.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from moh.supervisor.conversations.events import (
    AssistantMessage,
    Call,
    Image,
    Message,
    ToolResult,
    UserMessage,
    images_of,
)
from moh.supervisor.providers.images import Images, place
from moh.supervisor.providers.model import ModelRequest
from moh.supervisor.providers.protocols.dialect import Dialect, Json

NOTHING = "(empty)"  # Services refuse a message with no text.


class Bodies:
    """Those of one conversation."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.images = Images(dialect.route)
        self._notes: dict[str, str] = {}  # For the images that are left out, by place.
        self._echoes, self._has_images = True, False
        self._stale: set[datetime] = set()  # The times of the messages whose echoes the service has refused.
        self._forget()

    def _forget(self) -> None:
        self._messages: list[Message] = []
        self._encoded = bytearray()  # A comma and an item, for each item.
        self._wire_ids: dict[str, list[str]] = {}
        self._used_ids: set[str] = set()

    def encode(self, request: ModelRequest) -> bytes:
        messages, known = list(request.messages), len(self._messages)
        only_grew = messages[:known] == self._messages
        self._has_images = self._has_images or any(map(images_of, messages[known:] if only_grew else messages))
        notes, echoes = self.images.notes(messages) if self._has_images else {}, request.purpose == "turn"
        same_form = notes == self._notes and echoes == self._echoes
        if not (same_form and only_grew) or _continues_run(messages, known):
            self._notes, self._echoes = notes, echoes
            self._forget()
        for item in self._items(messages, len(self._messages)):
            self._encoded += b"," + msgspec.json.encode(item)
        self._messages = messages
        head = msgspec.json.encode(self._dialect.envelope(request)).removesuffix(b"]}")
        items = memoryview(self._encoded)
        if head.endswith(b"["):  # The list is empty so far, so its first item needs no comma.
            items = items[1:]
        return b"".join((head, items, b"]}"))

    def leave_out_echoes(self, request: ModelRequest) -> bool:
        """Never again sends the echoes of this request. False if it had none."""
        echoing = {each.ts for each in request.messages if isinstance(each, AssistantMessage) and self._echo(each)}
        self._stale |= echoing
        self._forget()
        return bool(echoing)

    def _echo(self, message: AssistantMessage) -> Any:
        echo, route = message.echo, self._dialect.route
        if echo and echo.route == route.name and isinstance(echo.items, dict) and message.ts not in self._stale:
            return echo.items.get(route.type)
        return None

    def _items(self, messages: Sequence[Message], start: int) -> Iterator[Json]:
        after_results = start > 0 and isinstance(messages[start - 1], ToolResult)
        for kind, group in groupby(messages[start:], type):
            run: list[Any] = list(group)
            if kind is UserMessage:
                yield from self._dialect.user(self._users(run), after_results)
            elif kind is ToolResult:
                yield from self._dialect.results([self._result(result) for result in run])
            else:
                for message in run:
                    yield from self._assistant(message, self._echo(message) if self._echoes else None)
            after_results = kind is ToolResult

    def _users(self, run: Sequence[UserMessage]) -> list[UserMessage]:
        shown = (self._shown(message.text, message) for message in run)
        return [UserMessage(text, images) for text, images in shown]

    def _shown(self, text: str, message: UserMessage | ToolResult) -> tuple[str, tuple[Image, ...]]:
        """The text, with a note for each image that is left out, and the other images."""
        notes = [self._notes.get(place(message.ts, index), "") for index in range(len(message.images))]
        text += "".join(notes)
        kept = tuple(image for image, note in zip(message.images, notes, strict=True) if not note)
        return text if text.strip() else NOTHING, kept

    def _assistant(self, message: AssistantMessage, echo: Any) -> list[Json]:
        self._wire_ids = {}
        calls = [self._call(call, own=echo is not None) for call in message.calls]
        text = message.text if message.text.strip() else "" if calls else NOTHING
        return self._dialect.assistant(text, calls, echo)

    def _call(self, call: Call, own: bool) -> Call:
        """A call as this service accepts it, whichever model wrote it and however badly."""
        wire_id, pattern = call.id, self._dialect.id_pattern
        if pattern and not own and (wire_id in self._used_ids or not re.fullmatch(pattern, wire_id)):
            wire_id = f"moh{len(self._used_ids):06}"
        self._used_ids.add(wire_id)
        self._wire_ids.setdefault(call.id, []).append(wire_id)
        arguments = call.arguments
        try:
            msgspec.json.decode(arguments, type=dict)
        except (ValueError, RecursionError):
            arguments = msgspec.json.encode({"malformed": arguments}).decode()
        return Call(wire_id, re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "_", arguments)

    def _result(self, result: ToolResult) -> ToolResult:
        output, images = self._shown(result.output, result)
        wire_ids = self._wire_ids.get(result.call_id) or [result.call_id]
        return replace(result, call_id=wire_ids.pop(0), output=output, image=None, more_images=images)


def _continues_run(messages: Sequence[Message], start: int) -> bool:
    return 0 < start < len(messages) and type(messages[start]) is type(messages[start - 1])
