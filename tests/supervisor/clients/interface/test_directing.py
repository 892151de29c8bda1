"""Steering, skills, the todo list, the window and the step limit, on a real terminal."""

# ruff: noqa: F811

import threading

import pytest

from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.clients.interface.terminal import ENTER, ESC, TAB, ctrl


def bash(command):
    return "bash", {"command": command}


def waiting(then=""):
    """A command that runs until the test makes the file `gate`."""
    return bash(f"echo at $((6*7)); until [ -e gate ]; do sleep 0.02; done; {then}")


def test_a_correction_comes_before_the_calls_that_have_not_started_and_can_be_gone_back_to(place, endpoint, start):
    endpoint.replies = [says(waiting("touch before"), bash("touch pushed")), says(bash("touch after"))]
    terminal = start("--auto-accept")
    terminal.say("go")
    terminal.see("at 42")
    terminal.say("do not push")
    terminal.see("next: do not push")
    place.write("gate", "")
    terminal.finished()
    assert endpoint.told(1).endswith("only if it still fits.\ndo not push")
    assert "touch pushed · not run, as your message comes first" in terminal.everything
    assert [message["steering"] for message in terminal.events("user_message")] == [False, True]
    assert sorted(path.name for path in place.project.glob("[abp]*")) == ["after", "before"]
    terminal.say("/undo")
    terminal.see("undone “do not push” · removed after")
    terminal.say("/redo")
    terminal.see("redone")
    terminal.say("/quit")
    terminal.ended()

    terminal = start("--resume")
    terminal.say("/rewind push")
    terminal.see("1 of 2")
    terminal.send(ENTER)
    terminal.see("What goes back")
    terminal.send(ENTER)
    terminal.see("the conversation is back")
    terminal.send(ctrl("u"))
    terminal.say("instead")
    terminal.finished(2)
    assert [path.name for path in place.project.glob("[abp]*")] == ["before"]
    assert "do not push" not in endpoint.told()
    assert "at 42" in endpoint.told()


def test_a_message_during_the_last_reply_begins_the_next_turn(endpoint, start):
    typed = threading.Event()
    endpoint.replies = [lambda: typed.wait(30) and says()]
    terminal = start()
    terminal.say("go")
    terminal.until(lambda: endpoint.bodies)
    terminal.say("one more")
    terminal.see("next: one more")
    typed.set()
    terminal.finished(2)
    assert endpoint.told() == "go\ndone\none more"


def test_a_message_behind_a_command_ends_the_turn_and_keeps_its_place(place, endpoint, start):
    endpoint.replies = [says(waiting(), bash("touch pushed"))]
    terminal = start("--auto-accept")
    terminal.say("go")
    terminal.see("at 42")
    terminal.say("!echo mine")
    terminal.say("see that")
    terminal.see("next: see that")
    place.write("gate", "")
    terminal.finished(2)
    assert endpoint.told(1).endswith("$ echo mine\nmine\n\n\nsee that")
    assert not (place.project / "pushed").exists()


@pytest.mark.parametrize(("command", "title"), [("/resume", "Open a conversation"), ("/rewind", "Go back to before")])
def test_a_message_behind_a_choice_is_not_sent_before_it_is_made(place, endpoint, start, command, title):
    typed = threading.Event()
    endpoint.replies = [lambda: typed.wait(30) and says()]
    terminal = start()
    terminal.say("go")
    terminal.say(command)
    terminal.say("for later")
    terminal.see("next: for later")
    typed.set()
    terminal.see(title)
    terminal.send(ESC)
    terminal.until(lambda: title not in terminal.text and "> for later" in terminal.text)
    terminal.say(", changed")
    terminal.finished(2)
    assert endpoint.told() == "go\ndone\nfor later, changed"


def test_the_step_limit_asks(endpoint, start):
    endpoint.replies = [says(("read", {"path": "."})) for _ in range(9)]
    terminal = start("--max-iterations", "2")
    terminal.say("go")
    terminal.see("2 steps so far. Go on?")
    terminal.send(ENTER)
    terminal.see("4 steps so far")
    terminal.say("carry on")
    terminal.see("6 steps so far")
    terminal.send(ESC)
    terminal.finished()
    assert len(endpoint.bodies) == 6
    assert endpoint.told(4).endswith("carry on")


def test_a_skill_is_a_command_and_the_todo_list_is_shown(place, endpoint, start):
    for name in ("ship", "undo"):
        place.write(f".agents/skills/{name}/SKILL.md", "---\ndescription: Ships it.\n---\nTag $ARGUMENTS.")
    place.write("notes", "NOTED")
    items = [{"text": "tag", "status": "completed"}, {"text": "upload", "status": "in_progress"}, {"text": "tell"}]
    endpoint.replies = [says(("todo", {"items": items}))]
    terminal = start()
    terminal.say("/undo")
    terminal.see("nothing to undo")
    terminal.send("/sh")
    terminal.see("Ships it.")
    terminal.say(TAB + "v2 @notes")
    terminal.finished()
    assert all(text in endpoint.told(0) for text in ("Tag v2 @notes.", "NOTED"))
    assert (
        "✓ skill .agents/skills/ship/SKILL.md\n✓ read notes\n✓ todo 1 of 3 done\n  [x] tag\n  [>] upload\n  [ ] tell"
        in terminal.everything
    )


def test_the_window_effort_and_reasoning(place, endpoint, start):
    endpoint.serve(place, contextWindow=100_000)
    endpoint.input_tokens = 42_000
    endpoint.replies = [says(text="long " * 50, thought="first thought\n**second**"), says(text="NOTES")]
    terminal = start("--effort", "low")
    terminal.say("go")
    terminal.finished()
    terminal.see("first thought\n  second\n\nlong")
    assert [terminal.is_dim(text) for text in ("first thought", "second", "long")] == [True, True, False]
    assert "mock/m (low) · 42% full" in terminal.status
    terminal.say("/compact the tests")
    terminal.see("summarised earlier messages")
    assert endpoint.told().endswith("dwell on: the tests")
    terminal.until(lambda: "42% full" not in terminal.status)
    terminal.say("/effort")
    terminal.see("medium, high")
    terminal.say("/effort huge")
    terminal.see("Choose one of")
    terminal.send(ctrl("u"))
    terminal.say("/effort high")
    terminal.say("again")
    terminal.finished(2)
    assert [endpoint.bodies[at]["reasoning_effort"] for at in (0, -1)] == ["low", "high"]
    assert "NOTES" in endpoint.told()


def test_run_takes_an_effort_and_prints_no_reasoning(place, endpoint):
    endpoint.replies = [says(thought="PONDERING")]
    done = place.moh("run", "--effort", "high", "go")
    assert endpoint.bodies[0]["reasoning_effort"] == "high"
    assert "PONDERING" not in done.stderr
    assert all(line.startswith("{") for line in done.stdout.splitlines())
    assert place.moh("run", "--effort", "huge", "go").returncode == 2
