"""Conversations with a real llama.cpp server, which speaks all three protocols. Opt-in:

MOH_LLAMA_SERVER=path/to/llama-server MOH_LLAMA_MODEL=path/to/model.gguf pytest tests/supervisor/providers/test_live.py

The model is SmolLM2-135M-Instruct, or another that is prompted in ChatML.
"""

import json
import os
import socket
import subprocess
import time

import httpx
import pytest

from moh.supervisor.conversations.events import AssistantMessage, Call, ModelCall, Retry, UserMessage
from moh.supervisor.providers.model import ContextOverflow, ModelFailure, ToolSpec
from moh.supervisor.providers.protocols import messages
from tests.supervisor.providers.service import KEY, PICTURE, answered
from tests.supervisor.providers.streams import STREAMS
from tests.support import events

SERVER, MODEL = os.environ.get("MOH_LLAMA_SERVER"), os.environ.get("MOH_LLAMA_MODEL")
pytestmark = pytest.mark.skipif(not (SERVER and MODEL), reason="set MOH_LLAMA_SERVER and MOH_LLAMA_MODEL")

# The small model's own template has no tools. The server learns from this one how calls are written.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool.function.name }} {% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
PAINT = ToolSpec(
    "paint",
    "Paints the wall.",
    {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]},
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    template = tmp_path_factory.mktemp("llama") / "chat.jinja"
    template.write_text(TEMPLATE)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --api-key {KEY} --offline -t 1 -np 1 -c 4096 -n 64 --temp 0 --jinja"
    argv = [SERVER, "-m", MODEL, "--chat-template-file", template, *flags.split()]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_up(port):
                assert server.poll() is None, "llama-server did not start"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def short_replies(monkeypatch):
    """A request's own limit overrides the server's, and a small model can go on for ever."""
    monkeypatch.setattr(messages, "MAX_TOKENS", 64)


def is_up(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.mark.parametrize("kind", STREAMS)
async def test_a_conversation_streams_and_is_counted(kind, url, talk):
    ours, history = talk(llama=(kind, url)), [UserMessage("What is the capital of France?")]
    reply = await ours.ask(*history, tools=())
    assert reply.stop == "complete" and "Paris" in reply.message.text
    assert len(ours.shown) > 1 and "".join(ours.shown) == reply.message.text
    await ours.ask(*history, reply.message, UserMessage("And of Italy?"), tools=())
    first, second = (call.usage for call in ours.of(ModelCall))
    assert first.output_tokens > 0 and second.input_tokens > second.cache_read_tokens >= first.input_tokens > 0


@pytest.mark.parametrize("kind", ["openai-compat", "anthropic"])  # Its Responses calls every reply complete.
async def test_the_output_limit(kind, url, talk):
    reply = await talk(llama=(kind, url)).ask(UserMessage("Write a long story about a dragon."), tools=())
    assert reply.stop == "truncated"


@pytest.mark.parametrize("kind", STREAMS)
async def test_context_overflow(kind, url, talk):
    with pytest.raises(ContextOverflow):
        await talk(llama=(kind, url)).ask(UserMessage("word " * 5000))


async def test_a_wrong_key(url, talk, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "wrong-key")
    with pytest.raises(ModelFailure, match=r"key refused.*TEST_KEY"):
        await talk(llama=("openai-compat", url)).ask()


def painted(colour, image=None):
    call = Call(f"call_{colour}", "paint", json.dumps({"colour": colour}))
    request = UserMessage(f"Paint the wall {colour}.")
    return [request, *answered(AssistantMessage("", (call,)), image), AssistantMessage("Done.")]


@pytest.mark.parametrize("kind", STREAMS)
async def test_a_call_and_its_result(kind, url, talk):
    """The model was not trained to call tools, but it follows examples."""
    history = [*painted("blue"), *painted("green"), *painted("white"), UserMessage("Paint the wall red.")]
    ours = talk(llama=(kind, url))
    message = (await ours.ask(*history, tools=(PAINT,))).message
    assert [(call.name, json.loads(call.arguments)) for call in message.calls] == [("paint", {"colour": "red"})]
    assert (await ours.ask(*history, *answered(message), tools=(PAINT,))).message.text == "Done."


@pytest.mark.parametrize("kind", STREAMS)
async def test_an_image_for_a_model_that_takes_none(kind, url, talk):
    ours = talk(llama=(kind, url))
    assert (await ours.ask(*painted("blue", PICTURE), UserMessage("Say hello."), tools=(PAINT,))).message.text
    assert len(ours.of(Retry)) == (kind != "anthropic")  # There the server drops the image itself.


def test_moh_run(url, place):
    place.env["LLAMA_KEY"] = KEY
    place.configure(endpoints=[{"name": "llama", "type": "openai-compat", "baseUrl": url, "apiKeyEnv": "LLAMA_KEY"}])
    for flags, country in (((), "France"), (("--resume", "France"), "Italy")):
        done = place.moh("run", "--provider", "llama/m", *flags, f"What is the capital of {country}?", timeout=600)
        assert events(done, "assistant_message")[0]["text"], done.stderr
    assert events(done, "model_call")[0]["usage"]["cacheReadTokens"] > 0
