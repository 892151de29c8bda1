"""Ollama, on mocks that answer as version 0.24 does. test_live_ollama.py asks a real one."""

import json

import pytest

from moh.supervisor.conversations.events import ModelCall, Usage, UserMessage
from moh.supervisor.providers.model import ContextOverflow, ModelFailure
from tests.supervisor.providers.service import DROP, PICTURE, Answer, answered, error, good
from tests.supervisor.providers.streams import chunk, sse

CHAT = "openai-compat"
HI = UserMessage("hi")
VERSION = error(200, {"version": "0.24.0"})
LOADED = error(200, {"models": [{"name": "x", "context_length": 9}, {"name": "m:latest", "context_length": 4096}]})
CALL = {"id": "call_1", "function": {"name": "bash", "arguments": {"command": "ls"}}}
LINES = [
    {"message": {"content": "", "thinking": "hm"}},
    {"message": {"content": "é\n\u2028", "tool_calls": [CALL]}},
    {"message": {"content": ""}, "done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 2},
]
STREAM = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES).encode()
REPLY = Answer([STREAM[at : at + 5] for at in range(0, len(STREAM), 5)])


@pytest.mark.parametrize("kind", [CHAT, "anthropic"])
async def test_ollama_is_told_to_refuse_a_prompt_that_it_would_cut(kind, serve, talk):
    service = await serve(VERSION, REPLY, LOADED, error(400, {"error": "the input length exceeds the context length"}))
    ours = talk(ollama=(kind, service.url))
    message = (await ours.ask(HI)).message
    assert (message.text, ours.of(ModelCall)[0].usage) == ("é\n\u2028", Usage(9, 2))
    with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
        await ours.ask(HI, *answered(message, PICTURE), effort="max")
    assert [each.target for each in service.requests] == ["/api/version", "/api/chat", "/api/ps", "/api/chat"]
    assert ours.model.window == 4096
    sent = service.requests[-1].body
    assert sent["truncate"] is sent["shift"] is False and sent["think"] == "high"
    _, _, reply, result = sent["messages"]
    assert (reply["thinking"], reply["tool_calls"], result["images"]) == ("hm", [CALL], [PICTURE.base64])


async def test_ollama_under_another_name_is_known_by_its_first_chunk(serve, talk):
    first = Answer([sse([chunk({"content": "from a cut prompt"}, "stop") | {"system_fingerprint": "fp_ollama"}])])
    service = await serve(first, VERSION, REPLY)
    assert (await talk(mine=(CHAT, service.url)).ask()).message.calls
    assert service.requests[2].target == "/api/chat"


@pytest.mark.parametrize("version", [error(200, {"version": "0.9.0"}), error(404, ""), Answer([DROP])])
async def test_where_it_cannot_be_told_the_reply_to_a_cut_prompt_is_not_used(version, serve, talk):
    ours = talk(ollama=(CHAT, (await serve(version, good())).url))  # It always reads 1000 tokens.
    message = (await ours.ask(HI)).message
    for history in ([HI, *answered(message)], [UserMessage("word " * 5000)]):
        with pytest.raises(ContextOverflow, match="read only 1000 tokens"):
            await ours.ask(*history)


async def test_thinking_streams_and_a_model_without_levels_is_only_told_to_think(serve, talk):
    no_levels = error(400, {"error": 'think value "low" is not supported for this model'})
    no_thinking = error(400, {"error": '"m" does not support thinking'})
    service, thought = await serve(VERSION, no_levels, REPLY, LOADED, REPLY, no_thinking), []
    ours = talk(ollama=(CHAT, service.url))
    await ours.ask(effort="minimal", on_reasoning=thought.append)
    await ours.ask(effort="none")
    with pytest.raises(ModelFailure, match="--effort"):
        await ours.ask(effort="high")
    assert [each.body["think"] for each in service.requests if each.body] == ["low", True, False, True]
    assert thought == ["hm"]
