"""Subagents and planning first, on a real terminal."""

import pytest

from tests.supervisor.agent.test_subagents import of, task
from tests.supervisor.agent.tools.using import bash, reply, write
from tests.supervisor.clients.interface.terminal import ENTER, ESC, TAB
from tests.support import call


@pytest.mark.parametrize("ending", ["interrupt", "kill"])
@pytest.mark.slow
def test_four_subagents_ask_are_cut_off_resumed_and_undone(place, start, ending):
    work = [each for name in "abcd" for each in of(name, reply(write(name, "x"), bash("sleep 60")))]
    place.record(reply(*map(task, "abcd")), *work)
    terminal = start("--allow", "bash:sleep", **({"columns": 160, "lines": 50} if ending == "kill" else {}))
    terminal.say("go")
    for number, key in enumerate("nyyy", 1):
        terminal.until(lambda number=number: len(terminal.events("permission_requested")) == number)
        terminal.asked(f"subagent {terminal.events('permission_requested')[-1]['agent']}: do ")
        terminal.answer(key)
    terminal.until(lambda: terminal.text.count("step 2 · bash sleep 60") == 3)
    if ending == "interrupt":
        terminal.send(ESC)
        terminal.finished()
    terminal.close()

    terminal = start("--resume")
    told = [each["output"] for each in terminal.events("tool_result") if each["tool"] == "task"]
    assert ["cut off" in each and "[Files: added" in each for each in told] == [False, True, True, True]
    assert len(list(place.project.glob("[abcd]"))) == 3
    terminal.say("/undo")
    terminal.see("undone")
    assert not list(place.project.glob("[abcd]"))


def test_a_message_stops_subagents_after_their_running_step(place, start):
    waiting = bash("until [ -e gate ]; do sleep 0.02; done")
    place.record(reply(task("a")), *of("a", reply(waiting), reply(bash("touch late"))))
    terminal = start("--auto-accept")
    terminal.say("go")
    terminal.see("step 1 · bash until")
    terminal.say("stop that")
    terminal.see("next: stop that")
    place.write("gate", "")
    terminal.finished()
    assert "the person sent a message" in terminal.events("tool_result")[-1]["output"]
    assert terminal.events("user_message")[-1]["steering"]
    assert not (place.project / "late").exists()


def test_a_plan_is_sent_back_accepted_and_rewound(place, start):
    place.record(call("plan", text="First idea"), call("plan", text="# Plan\n1. Second idea"), reply(bash("touch b")))
    terminal = start("--auto-accept")
    terminal.say("/plan")
    terminal.until(lambda: "plan first" in terminal.status)
    terminal.say("!touch own")
    terminal.until((place.project / "own").exists)
    terminal.until(lambda: terminal.events("tool_result") and "esc interrupts" not in terminal.text)
    terminal.say("go")
    terminal.asked("Accept the plan above?")
    terminal.settle()
    assert terminal.everything.count("First idea") == 1
    terminal.send(TAB)
    terminal.say("think again")
    terminal.see("Second idea")
    terminal.asked("Accept the plan above?")
    terminal.send("y")
    terminal.finished()
    assert "think again" in terminal.events("tool_result")[1]["output"]
    assert (place.project / "b").exists()
    assert "plan first" not in terminal.status
    terminal.say("/rewind")
    terminal.see("Go back to before")
    terminal.send(ENTER)
    terminal.see("What goes back")
    terminal.send(ENTER)
    terminal.until(lambda: "plan first" in terminal.status)
