"""Directing the model: planning first, steering a turn, and writing a message in an editor."""

from contextlib import closing

from moh.supervisor.conversations.events import AssistantMessage
from scripts.benchmarks import conversations, interface
from scripts.benchmarks.harness import now, run
from scripts.benchmarks.scale.clients import (
    ALLOW,
    END,
    TrustingEditor,
    answer,
    enter,
    logged,
    resumed,
    started,
    succeeded,
)
from scripts.benchmarks.scale.turns import LINE, MARKDOWN, together
from tests.supervisor.clients.interface.terminal import ctrl
from tests.supervisor.conversations.samples import save
from tests.support import MOH, call


def _planning(place, kilobytes=1, looks=1):
    plan = MARKDOWN * ((kilobytes << 10) // len(MARKDOWN)) + "That is the plan."
    looking = together(*[call("bash", command="git status")] * looks)
    place.record(looking, call("plan", text=plan), call("bash", command="touch built"), {"text": END})

    def carried_out(ms):
        succeeded(place, looks + 2)
        (place.project / "built").unlink()
        return ms

    def through_run():
        ms = run(place, MOH, "run", *ALLOW, "--plan", "--output=-", "go", says=plan).ms
        succeeded(place, looks + 1)
        return ms

    def through_interface(message, *flags):
        began = now()
        with started(place, *ALLOW, *flags) as terminal:
            enter(terminal, message, "Accept the plan")
            return now() - began + answer(terminal, "y", END)

    def through_acp():
        began = now()
        with closing(TrustingEditor(place, *ALLOW)) as editor:
            editor.new()
            editor.call("session/set_mode", sessionId=editor.session, modeId="plan")
            assert editor.prompt("go", "once")["stopReason"] == "end_turn"
            return now() - began

    return lambda: {
        "`moh run --plan`": through_run(),
        "`moh --plan`": carried_out(through_interface("go", "--plan")),
        "`/plan`": carried_out(through_interface("/plan go")),
        "`moh acp`": carried_out(through_acp()),
    }


def _steering(place, skipped=1, messages=1, earlier_steps=0):
    """The time is from the first message to the reply. The running step ends once the last is shown as waiting."""
    waiting = call("bash", command="echo at $((6*7)); until [ -e gate ]; do sleep 0.005; done; rm gate")
    place.record(together(waiting, *[call("bash", command="touch pushed")] * skipped), {"text": "Steered."})
    texts = [f"Do not push, for reason {n}." for n in range(messages)]
    events = *conversations.conversation(earlier_steps), AssistantMessage(END)

    def times():
        with resumed(place, save(place.moh_home / "state", *events, project=place.project).id) as terminal:
            enter(terminal, "go", "at 42")
            began = now()
            for text in texts:
                enter(terminal, text, "next: ")
            place.write("gate", "")
            interface.wait_for(terminal, "Steered.")
            ms = now() - began
        assert [each["text"] for each in logged(place, "user_message") if each.get("steering")] == texts
        assert [each["status"] for each in logged(place, "tool_result")].count("interrupted") == skipped
        assert not (place.project / "pushed").exists()
        return {"the interface": ms}

    return times


def _editing(place, kilobytes):
    """The editor adds the text to the draft each time."""
    text = LINE * (kilobytes << 4)
    (editor := place.outside / "editor").write_text(f'#!/bin/sh\ncat >> "$1" <<EOF\n{text}EOF\n')
    editor.chmod(0o755)
    place.env["VISUAL"] = str(editor)
    place.record({"text": END})

    def at_rest(terminal):
        terminal.send("\x1b[1;1R")  # The cursor's position. Unanswered, the request holds up the editor for a second.
        interface.drain(terminal, 0.3)

    def edit(terminal):
        began = now()
        terminal.send(ctrl("g"))
        interface.wait_for(terminal, "Normal")
        ms = now() - began
        at_rest(terminal)
        return ms

    def times():
        with started(place) as terminal:
            at_rest(terminal)
            ms = {"`ctrl+g`": edit(terminal), "`ctrl+g` again": edit(terminal), "sending it": enter(terminal, "", END)}
        assert logged(place, "user_message")[0]["text"] == (text * 2).strip()
        return ms

    return times


FEATURES = {
    "a plan of {:,} KB": (_planning, 4),
    "a plan after {:,} commands": (lambda place, count: _planning(place, looks=count), 10),
    "steering past {:,} calls": (_steering, 10),
    "steering with {:,} messages": (lambda place, count: _steering(place, messages=count), 2),
    "steering after {:,} steps": (lambda place, count: _steering(place, earlier_steps=count), 200),
    "{:,} KB from an editor": (_editing, 3),
}
