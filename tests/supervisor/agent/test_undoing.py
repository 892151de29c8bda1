"""What the model sees, and may do, after the person has gone back."""

import shutil

import pytest

from moh.supervisor.conversations.events import JobStopped, Notice, UserMessage
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Always, Once
from tests.supervisor.agent.tools.using import bash, job, read
from tests.supervisor.driving import conversation
from tests.support import call


def write(path, content):
    return "write", {"path": path, "content": content}


def told(talk):
    """moh's notes in the model's last request."""
    return [message.text for message in talk.messages if isinstance(message, UserMessage) and message.text != "go"]


async def test_after_an_undo_the_model_is_told_once_and_must_read_before_it_writes(here):
    file = here.write("a", "old")
    async with conversation(here, "--allow", "write") as talk:
        await talk.do(read("a"))
        await talk.do(write("a", "new"))
        await talk.engine.undoing.undo(everything=False)
        assert "has changed since" in (await talk.do(write("a", "newer"))).output
        assert file.read_text() == "old"
        (note,) = told(talk)
        assert "undid" in note and "changed a" in note


async def test_a_read_that_was_rewound_does_not_count(here):
    here.write("a", "old")
    async with conversation(here, "--allow", "write") as talk:
        await talk.do(read("a"))
        await talk.engine.rewind(talk.engine.requests[0], files=False, conversation=True)
        assert "you have not seen" in (await talk.do(write("a", "new"))).output


@pytest.mark.parametrize(
    ("files", "messages", "edited", "note"),
    [
        (True, True, False, None),
        (True, True, True, "may not be as they were here: b."),
        (False, True, False, "may not be as they were here: b."),
        (True, False, False, "undid the changes of a turn. In the project now: removed b."),
    ],
)
async def test_the_model_hears_of_just_what_it_would_get_wrong(here, files, messages, edited, note):
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash("touch a"))
        await talk.do(bash("touch b"))
        if edited:
            here.write("b", "mine")
        await talk.engine.rewind(talk.engine.requests[1], files=files, conversation=messages)
    async with conversation(here, "--allow", "bash", resume="") as talk:
        await talk.do(bash("true"))
    assert [note in text for text in told(talk)] == ([True] if note else [])
    assert "touch a" in repr(talk.messages)
    assert ("touch b" in repr(talk.messages)) is not messages


async def test_a_rewind_does_not_hide_the_undo_of_an_earlier_turn(here):
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash("touch a"))
        await talk.do(bash("true"))
        assert here.moh("undo").returncode == 0
        await talk.engine.rewind(talk.engine.requests[1], files=True, conversation=True)
        await talk.do(bash("true"))
        (note,) = told(talk)
        assert "may not be as they were here: a." in note


async def test_rules_and_jobs_go_with_the_messages_that_brought_them(here):
    async with conversation(here) as talk:
        await talk.do(bash("sleep 300 &"), Always())
        await talk.do(bash("touch a; sleep 301 &"), Always())
        dropped = talk.engine.requests[1]
        await talk.engine.rewind(dropped, files=False, conversation=True)
        assert [event.number for event in talk.events if isinstance(event, JobStopped)] == [2]
        assert "1: running" in (await talk.do(job("list"))).output
        await talk.do(bash("touch a"), Once())
        with pytest.raises(Failure, match="no longer part"):
            await talk.engine.rewind(dropped, files=True, conversation=True)
        rules = talk.engine.rules
    async with conversation(here, resume="") as talk:
        assert talk.engine.rules == rules
        assert [rule.text.split()[0] for rule in rules] == ["bash:sleep"]


async def test_the_model_hears_of_an_earlier_job_that_a_rewind_had_to_stop(here):
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash("exec 3>log; sleep 300 &"))
        await talk.do(bash("touch a"))
        await talk.engine.rewind(talk.engine.requests[1], files=True, conversation=True)
        await talk.do(bash("true"))
        (note,) = told(talk)
        assert note.startswith("[I stopped job 1")
        assert not (here.project / "a").exists()


async def test_a_rewind_names_the_files_of_turns_that_undo_no_longer_holds(here):
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash("touch a"))
        await talk.do(bash("touch b"))
        shutil.rmtree(min(here.moh_home.glob("state/undo/*/*-*")))
        await talk.engine.rewind(talk.engine.requests[0], files=True, conversation=False)
        assert isinstance(notice := talk.events[-1], Notice)
        assert notice.text == "files that may differ from then: a"


async def test_a_conversation_whose_record_is_gone_says_so_and_leaves_others_turns_alone(here):
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash("touch a"))
    assert here.moh("clean", "--yes").returncode == here.exec("touch others").returncode == 0
    async with conversation(here, "--allow", "bash", resume="") as talk:
        undoing = talk.engine.undoing
        with pytest.raises(Failure, match="nothing to undo in this conversation, and the record"):
            await undoing.undo(everything=False)
        await talk.do(bash("touch b"))
        assert (await undoing.diff(last_turn=False, stat=False)).why_partial
        assert not (await undoing.diff(last_turn=True, stat=False)).why_partial
        with pytest.raises(Failure, match="`moh clean`"):
            await undoing.undo(everything=True)
        for message, notices in (talk.engine.requests[1], 0), (talk.engine.requests[0], 1):
            await talk.engine.rewind(message, files=True, conversation=True)
            assert sum(isinstance(e, Notice) and "`moh clean`" in e.text for e in talk.events) == notices
    assert here.host("ls") == "a\nothers\n"


def test_undo_and_redo_name_the_turn_while_its_log_is_there(place):
    place.write("notes", "text")
    place.record(call("bash", command="touch a"))
    place.moh("run", "--allow=bash", "see @notes\n" + "x" * 99)
    place.exec("touch b # \x1b[2J")
    assert place.moh("undo").stdout == "Undid a turn: “!touch b # \\x1b[2J”.\n  removed b\n"
    assert place.moh("undo").stdout == f"Undid a turn: “see @notes {'x' * 69}…”.\n  removed a\n"
    assert place.moh("redo").stdout == f"Redid a turn: “see @notes {'x' * 69}…”.\n  added   a\n"
    shutil.rmtree(place.moh_home / "state" / "conversations")
    assert place.moh("redo").stdout == "Redid a turn.\n  added   b\n"
