"""Each protocol against its vendor's own SDK: the same reading of a stream, and requests that fit its types."""

import json
from collections.abc import Iterable
from functools import cache
from types import UnionType
from typing import Annotated, Literal, NotRequired, Required, Union, get_args, get_origin

import anthropic
import httpx2
import openai
import pytest
from anthropic.types import RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter
from typing_extensions import get_type_hints, is_typeddict

from moh.supervisor.conversations.events import AssistantMessage, Call, ToolResult, Usage, UserMessage
from moh.supervisor.providers.bodies import Bodies
from moh.supervisor.providers.model import EFFORTS
from tests.supervisor.providers.service import (
    KEY,
    PICTURE,
    USAGE,
    Answer,
    answered,
    assemble,
    body,
    dialect,
    heard,
    request,
)
from tests.supervisor.providers.streams import STREAMS, Said, sse

REPLIES = [Said(), Said(calls=()), Said(text="", thought=None), Said(stop="truncated"), Said(calls=(), stop="refused")]
EVENTS = {"openai-compat": ChatCompletionChunk, "openai": ResponseStreamEvent, "anthropic": RawMessageStreamEvent}
REQUESTS = {
    "openai-compat": CompletionCreateParamsStreaming,
    "openai": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
HI = [{"role": "user", "content": "hi"}]


def client(sdk, stream, sent):
    def answer(request):
        sent.append(request)
        return httpx2.Response(200, content=stream, headers={"content-type": "text/event-stream"})

    base = "http://127.0.0.1" if sdk is anthropic.Anthropic else "http://127.0.0.1/v1"
    return sdk(api_key=KEY, base_url=base, http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))


def read_chat(stream, sent):
    state = ChatCompletionStreamState()
    for chunk in client(openai.OpenAI, stream, sent).chat.completions.create(model="m", messages=HI, stream=True):
        state.handle_chunk(chunk)
    (choice,), usage = state.current_completion_snapshot.choices, state.current_completion_snapshot.usage
    calls = [
        (call.id, call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()
    ]
    cached = usage.prompt_tokens_details
    counted = Usage(usage.prompt_tokens, usage.completion_tokens, cached.cached_tokens, cached.cache_write_tokens)
    stop = {"length": "truncated", "content_filter": "refused"}.get(choice.finish_reason, "complete")
    return choice.message.content, calls, stop, counted, None


def read_responses(stream, sent):
    with client(openai.OpenAI, stream, sent).responses.stream(model="m", input=HI) as events:
        response = list(events)[-1].response
    calls = [(it.call_id, it.name, json.loads(it.arguments)) for it in response.output if it.type == "function_call"]
    usage, cached = response.usage, response.usage.input_tokens_details
    counted = Usage(usage.input_tokens, usage.output_tokens, cached.cached_tokens, cached.cache_write_tokens)
    reason = response.incomplete_details and response.incomplete_details.reason
    stop = {"max_output_tokens": "truncated", "content_filter": "refused", None: "complete"}[reason]
    return response.output_text, calls, stop, counted, [plain(item) for item in response.output]


def read_messages(stream, sent):
    with client(anthropic.Anthropic, stream, sent).messages.stream(model="m", max_tokens=9, messages=HI) as events:
        message = events.get_final_message()
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
    usage = message.usage
    read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    counted = Usage(usage.input_tokens + read + written, usage.output_tokens, read, written)
    stop = {"max_tokens": "truncated", "refusal": "refused"}.get(message.stop_reason, "complete")
    return text, calls, stop, counted, [{"role": "assistant", "content": [plain(block) for block in message.content]}]


def plain(model):
    return model.model_dump(exclude_none=True, warnings=False)


READERS = {"openai-compat": read_chat, "openai": read_responses, "anthropic": read_messages}


@pytest.mark.parametrize("said", REPLIES)
@pytest.mark.parametrize("kind", STREAMS)
def test_the_sdk_reads_a_stream_as_moh_does(kind, said):
    stream = sse(STREAMS[kind](said))
    text, calls, stop, counted, sent_back = READERS[kind](stream, [])
    reply, usage = assemble(kind, stream)
    assert (reply.message.text, reply.stop, usage) == (text, stop, counted) == (said.text, said.stop, USAGE)
    ours = [(call.id, call.name, json.loads(call.arguments)) for call in reply.message.calls]
    assert ours == (calls if stop == "complete" else [])
    if sent_back and stop == "complete":
        sent = body(kind, reply.message)
        assert (sent.get("messages") or sent["input"]) == sent_back


@pytest.mark.parametrize("kind", STREAMS)
def test_the_mock_sends_only_events_of_the_sdks_types(kind):
    adapter = TypeAdapter(EVENTS[kind])
    for event in (event for said in REPLIES for event in STREAMS[kind](said)):
        if event not in ("[DONE]", {"type": "ping"}):
            adapter.validate_python(event)


@pytest.mark.parametrize("kind", STREAMS)
async def test_the_path_and_credentials_are_the_sdks(kind, serve, talk):
    stream, sent = sse(STREAMS[kind](Said())), []
    READERS[kind](stream, sent)
    service = await serve(Answer([stream]))
    await talk(a=(kind, service.url)).ask()
    (ours,), (theirs,) = service.requests, sent
    assert ours.target == theirs.url.path
    for name in ("authorization", "x-api-key", "anthropic-version", "content-type"):
        assert ours.headers.get(name) == theirs.headers.get(name)


@cache
def fields_of(kind):
    return get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Pydantic would pass unknown keys, and look into no Iterable."""
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return fits(value, args[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in args)
    if origin is Literal:
        return value in args
    if origin is dict:
        return isinstance(value, dict)
    if origin:
        return issubclass(origin, Iterable) and isinstance(value, list) and all(fits(item, args[0]) for item in value)
    if is_typeddict(kind):
        fields = fields_of(kind)
        required = {name for name, hint in fields.items() if get_origin(hint) is Required}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(fits(item, fields[name]) for name, item in value.items())
    return isinstance(value, kind)


@pytest.mark.parametrize("purpose", ["turn", "compaction"])
@pytest.mark.parametrize("kind", STREAMS)
def test_requests_fit_the_sdks_types(kind, purpose):
    history = [UserMessage("one", (PICTURE, PICTURE)), UserMessage("two")]
    for origin in STREAMS:  # Chat's reasoning fields are other vendors' additions.
        history += answered(heard(origin, Said(thought=None if origin == kind == "openai-compat" else "hm")), PICTURE)
    history += [
        AssistantMessage("", (Call("odd:1", "no such", '{"a": '),)),
        ToolResult("odd:1", "no such", "error", ""),
        AssistantMessage("", (Call("two", "browser", "{}"),)),
        ToolResult("two", "browser", "ok", "", image=PICTURE, more_images=(PICTURE,)),
    ]
    history += [UserMessage("three"), AssistantMessage(""), UserMessage("four")]
    fields = {"purpose": purpose, "tools": ()} if purpose == "compaction" else {}
    sent = body(kind, *history, vendor="anthropic" if kind == "anthropic" else "openai", **fields)
    assert fits(sent, REQUESTS[kind])
    (sent.get("messages") or sent["input"])[-1]["unknown"] = 1
    assert not fits(sent, REQUESTS[kind])


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("effort", [None, *EFFORTS])
@pytest.mark.parametrize("kind", STREAMS)
def test_every_effort_fits_the_sdks_types(kind, effort, older):
    ours = dialect(kind)
    if older:
        ours.use_older_reasoning("high", "adaptive thinking is not supported on this model")
    assert fits(json.loads(Bodies(ours).encode(request(effort=effort, on_reasoning=print))), REQUESTS[kind])
