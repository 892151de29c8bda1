"""Where a model's context window comes from."""

import subprocess
import sys

import pytest
import trio

from moh.supervisor.providers.model import ContextOverflow
from moh.supervisor.providers.routes import open_model
from moh.supervisor.providers.services import Route
from moh.supervisor.providers.windows import Window
from moh.supervisor.settings.values import Endpoint
from tests.supervisor.providers.service import DROP, HANG, Answer, Talk, error, good, settings

CHAT = "openai-compat"
PROPS = {"default_generation_settings": {"id": 0, "n_ctx": 8192}}
MODELS = {"data": [{"id": "other", "max_model_len": 4096}, {"id": "m", "max_model_len": 8192}]}


@pytest.mark.parametrize(
    ("name", "server", "path", "report"),
    [
        ("llamacpp", "", "/props", PROPS),
        ("mine", "llama.cpp", "/props", PROPS),
        ("vllm", "", "/v1/models", MODELS),
        ("mine", "uvicorn", "/v1/models", MODELS),
        ("lmstudio", "", "/api/v0/models", {"data": [{"id": "m", "loaded_context_length": 8192}]}),
    ],
)
async def test_a_local_server_is_asked_once_after_its_first_reply(name, server, path, report, serve, talk):
    service = await serve(Answer(good().parts, headers={"server": server}), error(200, report), good())
    ours = talk(**{name: (CHAT, service.url)})
    assert ours.model.window is None
    await ours.ask()
    assert ours.model.window == 8192
    await ours.ask()
    assert [each.target for each in service.requests] == ["/v1/chat/completions", path, "/v1/chat/completions"]


@pytest.mark.parametrize("report", [error(404, "no"), error(200, {"data": 1}), Answer([DROP]), Answer([HANG])])
async def test_a_server_that_does_not_tell_costs_no_reply(report, serve, talk, clock):
    ours = talk(vllm=(CHAT, (await serve(good(), report)).url))
    assert ((await ours.ask()).stop, ours.model.window) == ("complete", None)


@pytest.mark.parametrize(
    "words",
    [
        "prompt is too long: 140000 tokens > 131072 maximum",
        "This model's maximum context length is 131,072 tokens. However, you requested 140000 tokens",
        "the request (140000 tokens) exceeds the available context size (131072 tokens)",
        "The input token count (140000) exceeds the maximum number of tokens allowed (131072).",
        "Prompt contains 140000 tokens, too large for model with 131072 maximum context length",
    ],
)
async def test_an_overflow_teaches_it(words, serve, talk):
    ours = talk(a=(CHAT, (await serve(error(400, words))).url))
    with pytest.raises(ContextOverflow):
        await ours.ask()
    assert ours.model.window == 131_072


async def test_the_setting_comes_first_and_a_fallback_has_its_own(serve):
    first, second = await serve(good(), error(401, "no")), await serve(good())
    endpoints = (
        Endpoint("vllm", CHAT, first.url, context_window=9000),
        Endpoint("b", CHAT, second.url, context_window=5000),
    )
    ours = Talk(open_model(settings(*endpoints, fallbacks=("b/m",)), "vllm/m"))
    for window in (9000, 5000):
        await ours.ask()
        assert ours.model.window == window
    await ours.model.aclose()


@pytest.mark.parametrize("vendor", ["anthropic", None], ids=["direct", "through a gateway"])
async def test_a_hosted_model_is_looked_up_and_an_overflow_may_lower_that(vendor):
    window = Window(Route("a", "claude-haiku-4-5", "anthropic", "https://llm.example.com", vendor))
    window.look_up()  # It reads only the list that is installed.
    with trio.fail_after(60):
        while window.tokens is None:  # noqa: ASYNC110
            await trio.sleep(0.01)
    assert window.tokens == 200_000
    window.take_overflow("prompt is too long: 140000 tokens > 100000 maximum")
    assert window.tokens == 100_000


def test_reading_it_before_the_first_request_does_not_load_the_list():
    program = """
import sys
from moh.supervisor.providers.remote import Remote
from moh.supervisor.providers.services import Route
remote = Remote(Route("a", "claude-haiku-4-5", "anthropic", "https://llm.example.com", "anthropic"))
print(remote.window, "genai_prices" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None False\n"
