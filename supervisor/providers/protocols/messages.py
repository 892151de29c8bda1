"""Anthropic's Messages."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from moh.supervisor.conversations.events import Call, Image, ToolResult, Usage, UserMessage
from moh.supervisor.providers.diagnosis import from_stream
from moh.supervisor.providers.errors import ProviderError, Why
from moh.supervisor.providers.model import ModelRequest
from moh.supervisor.providers.protocols.dialect import Count, Dialect, Json, Listener, ReplyParser
from moh.supervisor.providers.services import Route
from moh.supervisor.providers.sizes import OutputLimit

VERSION = "2026-10-21"
MAX_TOKENS = 64_000  # The protocol demands a limit.

_CACHE = {"cache_control": {"type": "ephemeral"}}
_NO_KEY_SEEN = r"missing|required|no api.key|not provided|bearer"
_THOUGHTS = ("thinking", "redacted_thinking")
_THINKS_UNASKED = r"claude-[a-z]+-([5-9]|\d\d)\b"
# In tokens, for the models that have no adaptive thinking.
_LEAST_BUDGET = 1_024
_BUDGETS = {"low": 2_048, "medium": 8_192, "high": 16_384, "xhigh": 24_576, "max": 32_000}


class Messages(Dialect):
    id_pattern = "[a-zA-Z0-9_-]{1,64}"
    efforts = ("none", *_BUDGETS)
    summaries = True

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        # Anthropic's SDK takes an address without /v1, and most other tools one with it.
        self.path = "/messages" if urlsplit(route.url).path.rstrip("/").endswith("/v1") else "/v1/messages"
        self.limit = OutputLimit(route.max_output or MAX_TOKENS)
        self._adaptive = True

    def own_headers(self, request: ModelRequest) -> dict[str, str]:
        return {"anthropic-version": VERSION}

    def adapt(self, failure: ProviderError) -> bool:
        """Anthropic's SDK sends a bearer token. A server that knows only the older header finds no key."""
        unseen = failure.why is Why.KEY and re.search(_NO_KEY_SEEN, failure.detail, re.IGNORECASE)
        if not (unseen and self.route.key and self.key_header == "authorization"):
            return False
        self.key_header = "x-api-key"
        return True

    def wants_summary(self, request: ModelRequest) -> bool:
        """To ask for one switches thinking on, so a model that would not think is not asked."""
        thinks = request.effort or re.search(_THINKS_UNASKED, self.route.model)
        return bool(thinks) and super().wants_summary(request)

    def use_older_reasoning(self, sent: str, words: str) -> bool:
        of_the_form = re.search(r"adaptive|output_config|effort parameter", words) and not re.search(
            rf"\b{sent}\b", words
        )
        if not (self._adaptive and sent != "none" and of_the_form):
            return False
        self._adaptive = False
        return True

    def _reasoning(self, request: ModelRequest) -> Json:
        effort = self.effort(request)
        display = {"display": "summarized"} if self.wants_summary(request) else {}
        if effort is None:
            return {"thinking": {"type": "adaptive", **display}} if display else {}
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if self._adaptive:
            return {"thinking": {"type": "adaptive", **display}, "output_config": {"effort": effort}}
        budget = max(min(_BUDGETS[effort], (self.limit.tokens or MAX_TOKENS) // 2), _LEAST_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget, **display}}

    def envelope(self, request: ModelRequest) -> Json:
        # One mark follows the end of the history. The system prompt has its own, which outlasts a compaction.
        # Writing the cache costs extra, and nothing would read a summary request's.
        cache = _CACHE if request.purpose == "turn" else {}
        body: Json = {"model": self.route.model, "stream": True, "max_tokens": self.limit.tokens, **cache}
        if request.system:
            body["system"] = [{"type": "text", "text": request.system, **cache}]
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        return body | self._reasoning(request) | {"messages": []}

    def user(self, run: Sequence[UserMessage], after_results: bool) -> list[Json]:
        # The cache matches whole blocks, so each message keeps its own.
        blocks = [block for message in run for block in _blocks(message.text, message.images)]
        return [{"role": "user", "content": blocks if len(blocks) > 1 else run[0].text}]

    def assistant(self, text: str, calls: Sequence[Call], echo: Any) -> list[Json]:
        written: list[Json] = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": msgspec.Raw(call.arguments)}
            for call in calls
        ]
        if echo:
            rest = iter(written)
            content = [next(rest, block) if block["type"] == "tool_use" else block for block in echo]
        else:
            content = [{"type": "text", "text": text}, *written] if text else written
        return [{"role": "assistant", "content": content}]

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        return [{"role": "user", "content": [_result(result) for result in results]}]

    def parser(self, on_text: Listener, on_reasoning: Listener | None = None) -> ReplyParser:
        return _Parser(self.route, on_text, on_reasoning)


def _blocks(text: str, images: Sequence[Image]) -> list[Json]:
    sources = [{"type": "base64", "media_type": image.media_type, "data": image.base64} for image in images]
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


def _result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id}
    if result.images:  # An error may hold only text, so this is not marked as one. Its text tells.
        return block | {"content": _blocks(result.output, result.images)}
    block["content"] = result.output
    return block if result.status == "ok" else block | {"is_error": True}


class _Usage(Struct):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None


class _Message(Struct):
    usage: _Usage | None = None


class _StopDetails(Struct):
    category: str | None = None
    explanation: str | None = None


class _Delta(Struct):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _Block(Struct):
    type: str
    id: str = ""
    name: str = ""
    input: Any = None
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""


class _Event(Struct):
    type: str = ""
    index: int = 0
    message: _Message | None = None
    content_block: _Block | None = None
    delta: _Delta | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class _Parser(ReplyParser):
    def __init__(self, route: Route, on_text: Listener, on_reasoning: Listener | None) -> None:
        super().__init__(route, on_text, on_reasoning)
        self._blocks: dict[int, tuple[_Block, list[str]]] = {}  # Each with the pieces that its deltas brought.
        self._counts = [0, 0, 0, 0]

    def take(self, data: str) -> None:
        event = _decode(data)
        if event.type == "error" or event.error:
            raise from_stream(data)
        match event:
            case _Event(type="message_start", message=_Message(usage=usage)):
                self._count(usage)
            case _Event(type="content_block_start", content_block=_Block() as block):
                if event.index in self._blocks:
                    raise ValueError("a block starts twice")
                self._blocks[event.index] = block, []
                self.end_thought()
                self.think(block.thinking)
                self.say(block.text)
            case _Event(type="content_block_delta", delta=_Delta() as delta):
                if event.index not in self._blocks:
                    raise ValueError("a delta comes before its block")
                block, pieces = self._blocks[event.index]
                pieces.append(delta.text or delta.thinking or delta.partial_json or "")
                block.signature = delta.signature or block.signature
                self.think(delta.thinking)
                self.say(delta.text)
            case _Event(type="message_delta", delta=_Delta(stop_reason=reason, stop_details=details)):
                self._count(event.usage)
                if reason in ("pause_turn", "schema_enforcement_failed"):
                    raise ProviderError(Why.SERVER, f"the reply stopped with {reason}")
                if reason:
                    self.stop_for(reason)
                if details:
                    self.detail = ": ".join(filter(None, (details.category, details.explanation))) or self.detail
            case _Event(type="message_stop"):
                self.ended = True

    def _count(self, usage: _Usage | None) -> None:
        """Counts are running totals, and the input leaves out what the cache read or wrote."""
        if usage:
            latest = msgspec.structs.astuple(usage)
            self._counts = [old if new is None else new for old, new in zip(self._counts, latest, strict=True)]
            fresh, output, read, written = self._counts
            self.usage = Usage(fresh + read + written, output, read, written)

    def calls(self) -> list[Call]:
        return [
            Call(block.id, block.name, "".join(pieces) or msgspec.json.encode(block.input or {}).decode())
            for block, pieces in self._blocks.values()
            if block.type == "tool_use"
        ]

    def echo(self) -> list[Json] | None:
        """Thinking must come back in its place among the other blocks. A call is only marked: the message has it."""
        blocks: list[Json] = []
        for block, pieces in self._blocks.values():
            text = "".join((block.text, block.thinking, *pieces))
            if block.type == "thinking":
                blocks.append({"type": "thinking", "thinking": text, "signature": block.signature or ""})
            elif block.type == "redacted_thinking":
                blocks.append({"type": "redacted_thinking", "data": block.data})
            elif block.type == "tool_use":
                blocks.append({"type": "tool_use"})
            elif block.type == "text" and text.strip():
                blocks.append({"type": "text", "text": text})
        thoughts = sum(block["type"] in _THOUGHTS for block in blocks)
        return blocks if 0 < thoughts < len(blocks) else None
