"""Reasoning: the effort that is sent, and the text that is streamed."""

import json

import pytest

from moh.supervisor.conversations.events import Retry
from moh.supervisor.providers.bodies import Bodies
from moh.supervisor.providers.model import ModelFailure
from moh.supervisor.providers.remote import dialect_of
from moh.supervisor.providers.services import Route
from tests.supervisor.providers.service import Answer, body, error, good, request
from tests.supervisor.providers.streams import STREAMS, TEXT, Said, chunk, responses, sse

CHAT = "openai-compat"
FIELDS = ("reasoning", "reasoning_effort", "thinking", "output_config", "think", "chat_template_kwargs")
ADAPTIVE = {"type": "adaptive", "display": "summarized"}


def asked(sent):
    return {name: sent[name] for name in FIELDS if name in sent}


def effort_in(sent):
    return sent.get("reasoning_effort") or (sent.get("reasoning") or sent.get("output_config", {})).get("effort")


@pytest.mark.parametrize("kind", [*STREAMS, "ollama"])
def test_nothing_is_asked_for_unless_someone_wants_it(kind):
    assert not asked(body(kind))


@pytest.mark.parametrize(
    ("kind", "vendor", "effort", "expected"),
    [
        ("anthropic", None, "minimal", {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("anthropic", None, "none", {"thinking": {"type": "disabled"}}),
        ("openai", None, None, {"reasoning": {"summary": "auto"}}),
        ("openai", None, "max", {"reasoning": {"effort": "max", "summary": "auto"}}),
        ("openai", None, "none", {"reasoning": {"effort": "none"}}),
        (CHAT, None, None, {}),
        (CHAT, None, "low", {"reasoning_effort": "low"}),
        (CHAT, "openrouter", "low", {"reasoning": {"effort": "low"}}),
    ],
)
def test_each_protocol_asks_in_its_own_fields(kind, vendor, effort, expected):
    assert asked(body(kind, vendor=vendor, effort=effort, on_reasoning=print)) == expected


@pytest.mark.parametrize(
    ("model", "thinks"), [("claude-opus-5-6", True), ("claude-opus-4-8", False), ("claude-3-5-sonnet", False)]
)
def test_asking_for_a_summary_does_not_switch_thinking_on(model, thinks):
    bodies = Bodies(dialect_of(Route("a", model, "anthropic", "http://127.0.0.1")))
    assert asked(json.loads(bodies.encode(request(on_reasoning=print)))) == ({"thinking": ADAPTIVE} if thinks else {})


@pytest.mark.parametrize("kind", STREAMS)
async def test_reasoning_streams_apart_from_the_text(kind, serve, talk):
    ours, thought = talk(a=(kind, (await serve(good(kind))).url)), []
    message = (await ours.ask(on_reasoning=thought.append)).message
    assert (thought, "".join(ours.shown)) == (["hmm, fi", "les"], TEXT)
    assert message.echo == (await ours.ask()).message.echo is not None


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "hm"},
        {"reasoning": "hm", "reasoning_content": "hm"},
        {"reasoning": "hm", "reasoning_details": [{"type": "reasoning.text", "text": "hm"}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}, {"data": "sealed"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
    ],
)
async def test_each_servers_field_is_streamed_once(delta, serve, talk):
    service, thought = await serve(Answer([sse([chunk(delta), chunk({"content": "ok"}, "stop"), "[DONE]"])])), []
    await talk(a=(CHAT, service.url)).ask(on_reasoning=thought.append)
    assert thought == ["hm"]


async def test_the_parts_of_a_summary_are_paragraphs(serve, talk):
    events, thought = responses(Said(thought="hm")), []
    service = await serve(Answer([sse(events[:4] + events[2:])]))
    await talk(a=("openai", service.url)).ask(on_reasoning=thought.append)
    assert "".join(thought) == "hm\n\nhm"


@pytest.mark.parametrize(
    ("kind", "words", "tried"),
    [
        ("openai", "'reasoning.effort' does not support 'max'. Supported: 'low', 'medium', 'high'.", ["max", "high"]),
        ("anthropic", "No effort level 'xhigh'. Supported levels: high, low, max, medium.", ["xhigh", "high"]),
        ("anthropic", '"thinking.type.disabled" is not supported for this model.', [None, "low"]),
        (CHAT, "reasoning_effort must be one of ['none', 'high']", ["low", "high"]),
        (CHAT, "Invalid reasoning effort", ["minimal", "low"]),
        (CHAT, "Invalid reasoning effort: max", ["max", "xhigh"]),
    ],
)
async def test_a_refused_effort_becomes_the_nearest_and_that_is_said(kind, words, tried, serve, talk):
    service = await serve(error(400, words), good(kind))
    ours = talk(a=(kind, service.url))
    for conversation in ("first", "first", "second"):
        await ours.ask(effort=tried[0] or "none", conversation=conversation)
    assert [effort_in(each.body) for each in service.requests] == [*tried, tried[1], tried[1]]
    (retry,) = ours.of(Retry)
    assert words.rstrip(".") in retry.why and f"asking for {tried[1]}" in retry.why


@pytest.mark.parametrize("kind", STREAMS)
async def test_a_model_that_takes_no_effort_fails_with_what_to_type(kind, serve, talk):
    service = await serve(lambda sent: error(400, "reasoning is not supported") if asked(sent) else good(kind))
    ours = talk(a=(kind, service.url))
    with pytest.raises(ModelFailure, match=r"reasoning is not supported.*--effort"):
        await ours.ask(effort="high", on_reasoning=print)
    assert {effort_in(each.body) for each in service.requests} == {"high"}
    assert (await ours.ask(on_reasoning=print)).stop == "complete"


async def test_an_older_claude_gets_a_budget_below_its_limit(serve, talk):
    service = await serve(error(400, "adaptive thinking is not supported on this model"), good("anthropic"))
    await talk(a=("anthropic", service.url, 8000)).ask(effort="high")
    assert asked(service.requests[-1].body) == {"thinking": {"type": "enabled", "budget_tokens": 4000}}


async def test_a_refused_summary_is_given_up_and_the_effort_kept(serve, talk):
    refusal = error(400, "Your organization must be verified to generate reasoning summaries.")
    service = await serve(refusal, good("openai"))
    await talk(a=("openai", service.url)).ask(effort="high", on_reasoning=print)
    assert asked(service.requests[-1].body) == {"reasoning": {"effort": "high"}}
