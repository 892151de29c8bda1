"""OpenAI's Responses. Nothing is stored at the service, so its output items come back with each request."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from moh.supervisor.conversations.events import Call, Image, ToolResult, Usage, UserMessage
from moh.supervisor.providers.diagnosis import from_stream
from moh.supervisor.providers.model import ModelRequest
from moh.supervisor.providers.protocols.dialect import (
    Count,
    Dialect,
    Json,
    Listener,
    ReplyParser,
    data_url,
    joined_text,
)
from moh.supervisor.providers.services import Route


class Responses(Dialect):
    path = "/responses"
    id_pattern = ".{1,64}"
    summaries = True

    def envelope(self, request: ModelRequest) -> Json:
        body: Json = {"model": self.route.model, "stream": True, "store": False, "instructions": request.system}
        body["prompt_cache_key"] = request.conversation
        if self.limit.tokens:
            body["max_output_tokens"] = self.limit.tokens
        if effort := self.effort(request):
            body["reasoning"] = {"effort": effort}
        if self.wants_summary(request):
            body.setdefault("reasoning", {})["summary"] = "auto"
        if request.tools:  # Not strict, which would make every optional argument required.
            body["tools"] = [
                {"type": "function", **msgspec.structs.asdict(tool), "strict": False} for tool in request.tools
            ]
        return body | {"input": []}

    def user(self, run: Sequence[UserMessage], after_results: bool) -> list[Json]:
        if not any(message.images for message in run):
            return [{"role": "user", "content": joined_text(run)}]
        return [{"role": "user", "content": [part for each in run for part in _parts(each.text, each.images)]}]

    def assistant(self, text: str, calls: Sequence[Call], echo: Any) -> list[Json]:
        written = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in calls
        ]
        if not echo:
            return [{"type": "message", "role": "assistant", "content": text}, *written] if text else [*written]
        rest = iter(written)
        return [item | next(rest, {}) if item["type"] == "function_call" else item for item in echo]

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": each.call_id, "output": _content(each.output, each.images)}
            for each in results
        ]

    def parser(self, on_text: Listener, on_reasoning: Listener | None = None) -> ReplyParser:
        return _Parser(self.route, on_text, on_reasoning)


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    return _parts(text, images) if images else text


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *parts]


class _Part(Struct):
    text: str = ""
    refusal: str = ""


class _Item(Struct):
    type: str
    call_id: str = ""
    name: str = ""
    arguments: Any = ""
    content: list[_Part] | None = None


class _Cached(Struct):
    cached_tokens: Count = None
    cache_write_tokens: Count = None


class _Usage(Struct):
    input_tokens: Count = None
    output_tokens: Count = None
    input_tokens_details: _Cached | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class _Parser(ReplyParser):
    def __init__(self, route: Route, on_text: Listener, on_reasoning: Listener | None) -> None:
        super().__init__(route, on_text, on_reasoning)
        self._items: list[Json] = []
        self._calls: list[Call] = []
        self._streamed = False  # Whether the message now open has had deltas.
        self._spoke = False  # Whether an earlier message has text.
        self._refused = False

    def take(self, data: str) -> None:
        event = _decode(data)
        if event.type == "error" or event.error:
            raise from_stream(data)
        match event.type.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._speak(msgspec.convert(event.delta, str))
                self._refused |= "refusal" in event.type
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.think(msgspec.convert(event.delta, str))
            case "reasoning_summary_text.done" | "reasoning_text.done":
                self.end_thought()
            case "output_item.done":
                self._take_item(event.item or {})
            case "completed" | "incomplete" | "failed" as status:
                self._end(status, event.response or _Response())

    def _speak(self, text: str) -> None:
        if text:
            self.say("\n\n" + text if self._spoke and not self._streamed else text)
            self._spoke = self._streamed = True

    def _take_item(self, raw: Json) -> None:
        item = msgspec.convert(raw, _Item)
        if item.type == "function_call":
            self._calls.append(Call(item.call_id, item.name, msgspec.convert(item.arguments, str)))
            raw.pop("arguments", None)  # The call has them, and they can be a whole file.
        elif item.type == "message":
            parts = item.content or []
            if not self._streamed:
                self._speak("".join(part.text + part.refusal for part in parts))
            self._streamed = False
            self._refused |= any(part.refusal for part in parts)
        self._items.append(raw)

    def _end(self, status: str, response: _Response) -> None:
        if usage := response.usage:
            cached = usage.input_tokens_details or _Cached()
            counts = usage.input_tokens, usage.output_tokens, cached.cached_tokens, cached.cache_write_tokens
            self.usage = Usage(*(count or 0 for count in counts))
        if status == "failed" or response.error:
            raise from_stream(msgspec.json.encode({"error": response.error or "the response failed"}).decode())
        if not self._items:  # Some compatible servers list the items only here.
            for item in response.output or ():
                self._take_item(item)
        reason = response.incomplete_details.reason if response.incomplete_details else None
        # Some compatible servers end every stream with `completed`, and give the true status inside.
        self.stop_for("refusal" if self._refused else reason or status)
        if response.status in ("incomplete", "failed", "cancelled"):
            self.stop_for(response.status)
        self.ended = True

    def calls(self) -> list[Call]:
        return self._calls

    def echo(self) -> list[Json] | None:
        # The service refuses reasoning that no message or call follows.
        return self._items if self._items and self._items[-1]["type"] != "reasoning" else None
