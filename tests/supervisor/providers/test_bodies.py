"""Writing requests: history from any service, in a form that this one accepts."""

import json
import re

import msgspec
import pytest

from moh.supervisor.conversations.events import AssistantMessage, Call, Echo, Message, ToolResult, UserMessage
from moh.supervisor.providers.bodies import Bodies
from tests.supervisor.providers.service import PICTURE, answered, body, dialect, heard, request
from tests.supervisor.providers.streams import STREAMS, Said

CHAT = "openai-compat"
HI = UserMessage("hi")


def step(*ids, name="bash", arguments="{}", image=None):
    return answered(AssistantMessage("", tuple(Call(each, name, arguments) for each in ids)), image)


@pytest.mark.parametrize("target", STREAMS)
@pytest.mark.parametrize("origin", STREAMS)
def test_an_echo_goes_only_to_the_route_that_made_it(origin, target):
    message = heard(origin, Said(thought="private"))
    assert ("private" in str(body(target, HI, *answered(message)))) == (origin == target)
    assert "private" not in str(body(target, HI, *answered(message), purpose="compaction", tools=()))
    renamed = msgspec.structs.replace(message, echo=Echo(f"{target}/other", message.echo.items))
    assert "private" not in str(body(target, HI, *answered(renamed)))
    retyped = msgspec.structs.replace(message, echo=Echo(f"{target}/m", message.echo.items))
    assert ("private" in str(body(target, HI, *answered(retyped)))) == (origin == target)


@pytest.mark.parametrize(("kind", "vendor"), [*((kind, None) for kind in STREAMS), (CHAT, "mistral")])
def test_a_growing_history_gives_the_bytes_that_a_resumed_one_does(kind, vendor):
    history, bodies = [], Bodies(dialect(kind, vendor))
    own = answered(heard(kind, Said()), PICTURE)
    for more in (
        [HI],
        [UserMessage("again")],
        own,
        step("a:0"),
        step("a:0", "b"),
        [HI],
        [AssistantMessage(""), HI],
        None,
    ):
        history = history + more if more else [UserMessage("summary"), *history[-2:]]
        resumed = msgspec.json.decode(msgspec.json.encode(history), type=list[Message])
        assert bodies.encode(request(*history)) == Bodies(dialect(kind, vendor)).encode(request(*resumed))
    assert b"Be long." in bodies.encode(request(*history, system="Be long."))


def test_each_message_is_encoded_once(monkeypatch):
    chat, written = dialect(CHAT), []
    monkeypatch.setattr(chat, "assistant", lambda text, calls, echo: written.append(calls[0].id) or [])
    bodies, history = Bodies(chat), [HI]
    for number in "012":
        history += step(number)
        bodies.encode(request(*history))
    assert written == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("kind", "vendor", "called", "answer", "pattern"),
    [
        ("anthropic", None, '"id', "tool_use_id", r"[\w-]+"),
        ("openai", None, 'function_call", "call_id', 'output", "call_id', ".{1,64}"),
        (CHAT, "mistral", '"id', "tool_call_id", "[a-zA-Z0-9]{9}"),
    ],
)
def test_foreign_call_ids_become_valid_distinct_and_stay_paired(kind, vendor, called, answer, pattern):
    history = [HI, *step("functions.bash:0", "x" * 200), *step("call_0"), *step("call_0", "abcdefghi")]
    text = json.dumps(body(kind, *history, vendor=vendor))
    calls, results = (re.findall(rf'{field}": "(.*?)"', text) for field in (called, answer))
    assert calls == results and len(set(calls)) == 5
    assert all(re.fullmatch(pattern, each) for each in calls)


@pytest.mark.parametrize("arguments", ['{"command": "ls', "[1]", "[" * 5000])
def test_a_malformed_call_does_not_spoil_later_requests(arguments):
    history = step("1", name="run it!", arguments=arguments)
    function = body(CHAT, *history)["messages"][1]["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == ("run_it_", {"malformed": arguments})
    assert body("anthropic", *history)["messages"][0]["content"][0]["input"] == {"malformed": arguments}


def test_no_message_is_empty_and_roles_take_turns():
    sent = body("anthropic", HI, UserMessage("there"), AssistantMessage(" \n"), UserMessage(""))["messages"]
    assert sent == [
        {"role": "user", "content": [{"type": "text", "text": "hi"}, {"type": "text", "text": "there"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "(empty)"}]},
        {"role": "user", "content": "(empty)"},
    ]


def test_anthropic_gets_all_results_in_one_message():
    first, second, _ = step("1", "2", image=PICTURE)
    _, results = body("anthropic", first, second, ToolResult("2", "bash", "refused", "denied"))["messages"]
    assert [block["type"] for block in results["content"][0]["content"]] == ["text", "image"]
    assert results["content"][1] == {"type": "tool_result", "tool_use_id": "2", "content": "denied", "is_error": True}


def test_chat_gets_images_after_the_last_result():
    sent = body(CHAT, HI, *step("1", "2", image=PICTURE))["messages"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool", "tool", "user"]
    assert [part["image_url"]["url"] for part in sent[-1]["content"][1:]] == ["data:image/png;base64,aGk="] * 2


def test_what_each_vendor_demands_of_foreign_history():
    history = HI, *step("1", "2"), HI
    assert body(CHAT, *history, vendor="deepseek")["messages"][2]["reasoning_content"] == ""
    first, second = body(CHAT, *history, vendor="google")["messages"][2]["tool_calls"]
    assert first["extra_content"]["google"]["thought_signature"] == "skip_thought_signature_validator"
    assert "extra_content" not in second
    mistral = body(CHAT, *history, vendor="mistral")
    assert "stream_options" not in mistral
    assert [message["role"] for message in mistral["messages"][-3:]] == ["tool", "assistant", "user"]


def test_prompt_caching_is_asked_for():
    turn, summary = body("anthropic"), body("anthropic", purpose="compaction", tools=())
    assert turn["cache_control"] == turn["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in str(summary) and "tools" not in summary
    assert (body("openai")["prompt_cache_key"], body("openai")["store"]) == ("talk-1", False)
    assert body(CHAT).keys() == {"model", "stream", "stream_options", "tools", "messages"}


def test_a_foreign_reply_names_its_item_type_as_llama_cpp_needs():
    assert body("openai", AssistantMessage("a"))["input"] == [{"type": "message", "role": "assistant", "content": "a"}]


def pieces_of(sent):
    """What a prompt cache compares, in order: each role, and each block or paragraph under it."""
    for item in sent.get("messages") or sent["input"]:
        content = item.get("content")
        yield {key: value for key, value in item.items() if key not in ("content", "images")}
        for block in [{"text": content}] if isinstance(content, str) else content or ():
            yield from block["text"].split("\n\n") if "text" in block else [block]


@pytest.mark.parametrize("image", [None, PICTURE])
@pytest.mark.parametrize(("kind", "vendor"), [*((kind, None) for kind in (*STREAMS, "ollama")), (CHAT, "mistral")])
def test_steering_only_adds_to_what_was_sent(kind, vendor, image):
    history, before = [HI, *step("1", "2", image=image)], []
    for more in ([], [UserMessage("stop")], [UserMessage("see", (PICTURE,))], [UserMessage("go on")], step("3")):
        history += more
        now = list(pieces_of(body(kind, *history, vendor=vendor)))
        assert now[: len(before)] == before != now
        before = now
    assert [each for each in now if each in ("stop", "see", "go on")] == ["stop", "see", "go on"]
