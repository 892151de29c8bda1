"""Ollama's own protocol. Only in this one can Ollama be told to refuse a long prompt rather than cut it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from moh.supervisor.conversations.events import Call, ToolResult, Usage, UserMessage
from moh.supervisor.providers.diagnosis import from_stream
from moh.supervisor.providers.efforts import USUAL
from moh.supervisor.providers.model import ModelRequest
from moh.supervisor.providers.protocols.dialect import Count, Dialect, Json, Listener, ReplyParser, joined_text
from moh.supervisor.providers.services import Route


class Ollama(Dialect):
    path = "/api/chat"
    efforts = ("none", *USUAL)
    _has_levels = True  # Most of its models only think or do not.

    def use_older_reasoning(self, sent: str, words: str) -> bool:
        if not (self._has_levels and sent != "none" and f'"{sent}"' in words):
            return False
        self._has_levels = False
        return True

    def envelope(self, request: ModelRequest) -> Json:
        body: Json = {"model": self.route.model, "stream": True, "truncate": False, "shift": False}
        if self.limit.tokens:
            body["options"] = {"num_predict": self.limit.tokens}
        if effort := self.effort(request):
            body["think"] = effort if self._has_levels and effort != "none" else effort != "none"
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        return body | {"messages": [{"role": "system", "content": request.system}] if request.system else []}

    def user(self, run: Sequence[UserMessage], after_results: bool) -> list[Json]:
        written: Json = {"role": "user", "content": joined_text(run)}
        if images := [image.base64 for message in run for image in message.images]:
            written["images"] = images
        return [written]

    def assistant(self, text: str, calls: Sequence[Call], echo: Any) -> list[Json]:
        written = [
            {"id": call.id, "function": {"name": call.name, "arguments": msgspec.Raw(call.arguments)}} for call in calls
        ]
        return [{"role": "assistant", "content": text, "tool_calls": written, "thinking": echo or ""}]

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        return [
            {
                "role": "tool",
                "tool_call_id": each.call_id,
                "tool_name": each.tool,
                "content": each.output,
                "images": [image.base64 for image in each.images],
            }
            for each in results
        ]

    def parser(self, on_text: Listener, on_reasoning: Listener | None = None) -> ReplyParser:
        return _Parser(self.route, on_text, on_reasoning)


class _Function(Struct):
    name: str = ""
    arguments: Json | None = None


class _Call(Struct):
    function: _Function
    id: str = ""


class _Message(Struct):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_Call] | None = None


class _Line(Struct):
    message: _Message | None = None
    done: bool = False
    done_reason: str = "stop"
    prompt_eval_count: Count = None
    eval_count: Count = None
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class _Parser(ReplyParser):
    def __init__(self, route: Route, on_text: Listener, on_reasoning: Listener | None) -> None:
        super().__init__(route, on_text, on_reasoning)
        self._calls: list[Call] = []
        self._thinking: list[str] = []
        super().feed(b"data:")

    def feed(self, chunk: bytes) -> None:
        """Each line is one JSON object. Framed as a server-sent event, it is held to the same limits."""
        super().feed(chunk.replace(b"\n", b"\n\ndata:"))

    def take(self, data: str) -> None:
        line = _decode(data)
        if line.error:
            raise from_stream(data)
        message = line.message or _Message()
        self.think(message.thinking)
        self.say(message.content)
        self._thinking.append(message.thinking)
        for call in message.tool_calls or ():
            arguments = msgspec.json.encode(call.function.arguments or {}).decode()
            self._calls.append(Call(call.id, call.function.name, arguments))
        if line.done:
            self.usage = Usage(line.prompt_eval_count or 0, line.eval_count or 0)
            self.stop_for(line.done_reason)
            self.ended = True

    def calls(self) -> list[Call]:
        return self._calls

    def echo(self) -> str:
        return "".join(self._thinking)
