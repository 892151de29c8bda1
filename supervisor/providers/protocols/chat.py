"""OpenAI's Chat Completions, as the many compatible servers speak it."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from moh.supervisor.conversations.events import Call, ToolResult, Usage, UserMessage
from moh.supervisor.providers.diagnosis import from_stream
from moh.supervisor.providers.errors import ProviderError
from moh.supervisor.providers.model import ModelRequest
from moh.supervisor.providers.protocols import stops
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

# Gemini refuses a call that has no signature, and takes this one for history from elsewhere.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_NEWER_LIMIT = "max_completion_tokens"
_FAILED = ("error", "abort", "insufficient_system_resource")


class Chat(Dialect):
    path = "/chat/completions"

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.id_pattern = {"mistral": "[a-zA-Z0-9]{9}", "openai": ".{1,40}"}.get(route.vendor or "")
        if route.vendor in ("openai", "groq", "cerebras"):
            self.limit_field = _NEWER_LIMIT

    def own_headers(self, request: ModelRequest) -> dict[str, str]:
        return {"x-grok-conv-id": request.conversation} if self.route.vendor == "x-ai" else {}

    def adapt(self, failure: ProviderError) -> bool:
        if self.limit_field == _NEWER_LIMIT or not re.search(f"{_NEWER_LIMIT}.? instead", failure.detail):
            return False
        self.limit_field = _NEWER_LIMIT
        return True

    def envelope(self, request: ModelRequest) -> Json:
        body: Json = {"model": self.route.model, "stream": True}
        if self.route.vendor != "mistral":
            body["stream_options"] = {"include_usage": True}
        if self.limit.tokens:
            body[self.limit_field] = self.limit.tokens
        if self.route.vendor in ("openai", "mistral"):
            body["prompt_cache_key"] = request.conversation
        if self.route.vendor == "openrouter" and "anthropic/" in self.route.model and request.purpose == "turn":
            body["cache_control"] = {"type": "ephemeral"}
        if effort := self.effort(request):
            body |= self._reasoning(effort)
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        return body | {"messages": [{"role": "system", "content": request.system}] if request.system else []}

    def _reasoning(self, effort: str) -> Json:
        if self.route.vendor == "openrouter":
            return {"reasoning": {"effort": effort}}
        fields: Json = {"reasoning_effort": effort}
        if self.route.endpoint == "llamacpp":  # It leaves reasoning to the model's template.
            fields["chat_template_kwargs"] = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        return fields

    def user(self, run: Sequence[UserMessage], after_results: bool) -> list[Json]:
        has_images = any(message.images for message in run)
        content = [part for message in run for part in _parts(message)] if has_images else joined_text(run)
        written = {"role": "user", "content": content}
        return [*self._bridge(), written] if after_results else [written]

    def _bridge(self) -> list[Json]:
        """Mistral refuses a user message straight after a tool's."""
        return [{"role": "assistant", "content": "(paused)"}] if self.route.vendor == "mistral" else []

    def assistant(self, text: str, calls: Sequence[Call], echo: Any) -> list[Json]:
        fields = dict(echo or {})
        extras = fields.pop("extra_content", [_UNSIGNED] if self.route.vendor == "google" else [])
        message: Json = {"role": "assistant", "content": text}
        thinking, signature = fields.pop("thinking", ""), fields.pop("signature", None)
        if thinking or signature:
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
            if signature:
                thought["signature"] = signature
            message["content"] = [thought, {"type": "text", "text": text}] if text else [thought]
        if calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in calls
            ]
            for written, extra in zip(message["tool_calls"], extras, strict=False):
                if extra:
                    written["extra_content"] = extra
        if self.route.vendor == "deepseek":
            message["reasoning_content"] = ""
        return [message | fields]

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        items: list[Json] = [{"role": "tool", "tool_call_id": each.call_id, "content": each.output} for each in results]
        # A tool's message holds only text, so its images follow in a user message.
        if images := tuple(image for each in results for image in each.images):
            caption = "The images of the tool results above, in order. They are not from me."
            items += self.user([UserMessage(caption, images)], after_results=True)
        return items

    def parser(self, on_text: Listener, on_reasoning: Listener | None = None) -> ReplyParser:
        return _Parser(self.route, on_text, on_reasoning)


def _parts(message: UserMessage) -> list[Json]:
    images: list[Json] = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in message.images]
    return [{"type": "text", "text": message.text}, *images]


class _Function(Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Text(Struct):
    text: str = ""


class _Part(_Text):
    thinking: list[_Text] = []
    signature: str | None = None


class _Delta(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Cached(Struct):
    cached_tokens: Count = None
    cache_write_tokens: Count = None


class _Usage(Struct):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _Cached | None = None
    prompt_cache_hit_tokens: Count = None

    def counted(self) -> Usage:
        prompt, cached = self.prompt_tokens or 0, self.prompt_tokens_details or _Cached()
        # Gemini and xAI bill reasoning as output but count it only in the total.
        output = max(self.completion_tokens or 0, (self.total_tokens or 0) - prompt)
        read = cached.cached_tokens or self.prompt_cache_hit_tokens or 0
        return Usage(prompt, output, read, cached.cache_write_tokens or 0)


class _Groq(Struct):
    usage: _Usage | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None
    object: Any = None
    system_fingerprint: Any = None


class _PartialCall(Struct):
    id: str
    name: str = ""
    arguments: list[str] = []
    extra_content: Json | None = None


_decode = msgspec.json.Decoder(_Chunk).decode


class _Parser(ReplyParser):
    def __init__(self, route: Route, on_text: Listener, on_reasoning: Listener | None) -> None:
        super().__init__(route, on_text, on_reasoning)
        self._calls: list[_PartialCall] = []
        self._at_index: dict[int | None, _PartialCall] = {}
        self._reasoning: dict[str, list[str]] = {}  # By the field that it came in, and goes back in.
        self._details: list[tuple[Json, dict[str, list[str]]]] = []
        self._refused = False

    def take(self, data: str) -> None:
        chunk = _decode(data)
        self.from_ollama |= chunk.system_fingerprint == "fp_ollama"
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            self.usage = usage.counted()
        choice = chunk.choices[0] if chunk.choices else _Choice()
        if chunk.error or chunk.object == "error" or choice.error or choice.finish_reason in _FAILED:
            raise from_stream(data)
        if choice.delta:
            self._take_delta(choice.delta)
        if choice.finish_reason:
            # OpenRouter reports some failures as "stop", and gives the upstream's reason beside it.
            upstream = choice.native_finish_reason or ""
            failed = stops.meaning(upstream) in ("full", "refused", "bad_call")
            self.stop_for("refusal" if self._refused else upstream if failed else choice.finish_reason)

    def _take_delta(self, delta: _Delta) -> None:
        # Some servers give the same reasoning in more than one field.
        details = (each.get("text") or each.get("summary") for each in delta.reasoning_details or ())
        self.think(delta.reasoning_content or delta.reasoning or "".join(t for t in details if isinstance(t, str)))
        for part in delta.content if isinstance(delta.content, list) else [_Part(delta.content or "")]:
            for thought in part.thinking:
                self.think(thought.text)
                self._reasoning.setdefault("thinking", []).append(thought.text)
            self.say(part.text)
            if part.signature:
                self._reasoning["signature"] = [part.signature]
        self.say(delta.refusal)
        self._refused |= bool(delta.refusal)
        for field, text in (("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)):
            if text is not None:
                self._reasoning.setdefault(field, []).append(text)
        for fragment in delta.reasoning_details or ():
            self._take_detail(fragment)
        for call in delta.tool_calls or ():
            self._take_call(call)

    def _take_detail(self, fragment: Json) -> None:
        """OpenRouter streams each block of reasoning in fragments, but an encrypted one whole."""
        last = self._details[-1][0] if self._details else None
        if last is None or "data" in fragment or any(fragment.get(key) != last.get(key) for key in ("type", "index")):
            self._details.append(({}, {}))
        fields, texts = self._details[-1]
        for key, value in fragment.items():
            if key in ("text", "summary") and isinstance(value, str):
                texts.setdefault(key, []).append(value)
            elif value or key not in fields:
                fields[key] = value

    def _take_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call = self._at_index.get(delta.index)
        if call is None or (delta.id != call.id if delta.id else delta.index is None and function.name):
            call = _PartialCall(delta.id or "")
            self._calls.append(call)
        self._at_index[delta.index] = self._at_index[None] = call
        call.name = call.name or function.name or ""
        call.extra_content = delta.extra_content or call.extra_content
        arguments = function.arguments or ""
        call.arguments.append(arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode())

    def calls(self) -> list[Call]:
        return [Call(call.id, call.name, "".join(call.arguments)) for call in self._calls]

    def echo(self) -> Json:
        echo: Json = {}
        if self._details:
            echo["reasoning_details"] = [fields | _joined(texts) for fields, texts in self._details]
        elif self.route.vendor != "groq":
            echo = _joined(self._reasoning)
        if any(call.extra_content for call in self._calls):
            echo["extra_content"] = [call.extra_content for call in self._calls]
        return echo


def _joined(texts: dict[str, list[str]]) -> Json:
    return {field: "".join(pieces) for field, pieces in texts.items()}
