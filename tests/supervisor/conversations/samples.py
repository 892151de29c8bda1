"""Events and logs for tests."""

import os
from pathlib import Path

from moh.supervisor.conversations.events import (
    AssistantMessage,
    Call,
    Confinement,
    SessionStart,
    ToolCall,
    ToolResult,
)
from moh.supervisor.conversations.history import History
from moh.supervisor.conversations.log import Log

EXAMPLE = Path(__file__).with_name("format-1.jsonl")


def start(id="0123456789ab", project="/project", model="local/model", **fields):
    return SessionStart(id, str(project), "normal", model, Confinement("namespaces", 6, ("fence",), ()), **fields)


def reply(*ids, text="", **fields):
    return AssistantMessage(text, tuple(Call(id, "bash", '{"command": "ls"}') for id in ids), **fields)


def step(id, output="a.txt"):
    return [reply(id), ToolCall(id, "bash", "ls"), ToolResult(id, "bash", "ok", output, 0)]


def save(state, *events, project="/project", written=None):
    """A closed log that holds a session_start and these events."""
    log = Log.create(str(state), str(project), ())
    for event in (start(log.id, project), *events):
        log.append(event)
    log.close()
    if written:
        os.utime(log.path, (written, written))
    return log


def history_of(events):
    history = History()
    for event in events:
        history.add(event)
    return history


def assert_paired(messages):
    due = []
    for message in messages:
        if isinstance(message, ToolResult):
            assert due and message.call_id == due.pop(0)
        else:
            assert not due
            due = [call.id for call in getattr(message, "calls", ())]
    assert not due
