import pytest

from moh.supervisor.conversations.events import ModelCall, UserMessage
from moh.supervisor.errors import UsageError
from moh.supervisor.providers.model import ModelFailure

RECORDING = """\ufeff{"text": "a\u2028b", "calls": [{"name": "bash", "arguments": {"command": "ls"}}]}\r
\r
{"calls": [{"name": "read", "arguments": "{oops"}, {"name": "jobs"}]}"""


async def test_replies_play_in_order_until_they_run_out(tmp_path, talk):
    (path := tmp_path / "replies.jsonl").write_text(RECORDING)
    played = talk(a=("replay", str(path)))
    calls = (await played.ask()).message.calls + (await played.ask()).message.calls
    assert [(call.name, call.arguments) for call in calls] == [
        ("bash", '{"command":"ls"}'),
        ("read", "{oops"),
        ("jobs", "{}"),
    ]
    assert played.shown == ["a\u2028b"]
    assert [call.vendor for call in played.of(ModelCall)] == [None, None]
    with pytest.raises(ModelFailure, match=r"replies\.jsonl has no more replies"):
        await played.ask()

    (again,) = (await talk(a=("replay", str(path))).ask()).message.calls
    assert again.name == "bash" and again.id not in {call.id for call in calls}


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"{}\n{oops", "line 2: JSON is malformed"),
        (b'{"txet": ""}', "line 1: .*unknown field `txet`"),
        (b'{"calls": [{}]}', "line 1: .*missing required field `name`"),
        (b'{"text": "\xff"}', "line 1: .*UTF-8"),
        (None, "cannot read the recording .*No such file"),
    ],
)
async def test_a_bad_recording_is_refused_at_the_start(content, says, tmp_path, talk):
    if content:
        (tmp_path / "r").write_bytes(content)
    with pytest.raises(UsageError, match=says):
        talk(a=("replay", str(tmp_path / "r")))


@pytest.mark.parametrize("order", ["task 1,task 10,go,task 1", "go,task 10,task 1,task 1"])
async def test_a_conversation_gets_the_replies_that_match_it_whoever_asks_first(order, tmp_path, talk):
    (path := tmp_path / "replies.jsonl").write_text("""
        {"match": "task 1", "text": "a"}
        {"match": "task 1", "text": "b"}
        {"match": "task 10", "text": "c"}
        {"text": "d", "reasoning": "hm"}
        {"text": "e"}""")
    played, heard, thought = talk(a=("replay", str(path))), {}, []
    for opening in order.split(","):
        reply = await played.ask(UserMessage(f"Do {opening}."), on_reasoning=thought.append)
        heard.setdefault(opening, []).append(reply.message.text)
    assert (heard, thought) == ({"task 1": ["a", "b"], "task 10": ["c"], "go": ["d"]}, ["hm"])
    with pytest.raises(ModelFailure, match="no more replies that match 'task 1'"):
        await played.ask(UserMessage("task 1"))
