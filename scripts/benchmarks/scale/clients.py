"""The ways to reach moh. Each gives a time, and fails unless moh's answer comes."""

import json
import os
from contextlib import closing, contextmanager

from moh.supervisor.clients.interface.typing_filter import SETTLE
from scripts.benchmarks import interface
from scripts.benchmarks.harness import now, run
from tests.supervisor.clients.acp.editor import Editor
from tests.supervisor.clients.interface.terminal import ENTER, Terminal, paste
from tests.support import MOH

ALLOW = "--allow=bash", "--allow=write", "--allow=mcp"
KEY = {"ANTHROPIC_API_KEY": "sk-ant-Zq81mPw04LxT7vBn52Ks"}  # So that all output is searched for one.
END = "Finis."


class TrustingEditor(Editor):
    def read(self):
        """Without the check against the schema, which takes longer than what is measured."""
        message = json.loads(self.process.stdout.readline())
        self.received.append(message)
        if "method" not in message:
            self._answers[message["id"]] = message["result"]
        return message

    def load(self, conversation):
        self.session = conversation
        self.call("session/load", sessionId=conversation, cwd=str(self.place.project), mcpServers=[])


@contextmanager
def started(place, *flags):
    """The interface, once it takes keys."""
    with closing(Terminal(place, place.argv(*flags))) as terminal:
        interface.wait_for(terminal, "sandboxed")
        yield terminal


def _flags(resume, allow=ALLOW):
    return [*allow, f"--resume={resume}"] if resume else allow


def _through_run(place, message, resume=None, allow=ALLOW):
    return run(place, MOH, "run", *_flags(resume, allow), message, says=END).ms


def _through_acp(place, message, resume=None, allow=ALLOW):
    began = now()
    with closing(TrustingEditor(place, *allow)) as editor:
        if resume:
            editor.load(resume)
        else:
            editor.new()
        assert editor.prompt(message)["stopReason"] == "end_turn"
        return now() - began


def _through_interface(place, message, resume=None, allow=ALLOW):
    began = now()
    with closing(Terminal(place, place.argv(*_flags(resume, allow)))) as terminal:
        interface.wait_for(terminal, "Normal")
        enter(terminal, message, END)
        return now() - began


CLIENTS = {"`moh run`": _through_run, "the interface": _through_interface, "`moh acp`": _through_acp}


@contextmanager
def resumed(place, conversation):
    """The interface, once it has drawn a conversation whose last reply is END."""
    with closing(Terminal(place, place.argv(*_flags(conversation)))) as terminal:
        interface.wait_for(terminal, END)
        interface.drain(terminal, 0.3)
        yield terminal


def enter(terminal, line, shows):
    began = now()
    terminal.send(paste(line) + ENTER)
    interface.wait_for(terminal, shows)
    return now() - began


def answer(terminal, key, shows):
    """The time from the key at a question that is drawn, less the pause that tells an answer from typing."""
    interface.drain(terminal, 1)  # A new question takes no key.
    began = now()
    terminal.send(key)
    interface.wait_for(terminal, shows)
    return now() - began - 1000 * SETTLE


def subcommands(place, says):
    """`says` has what each command must print."""
    return {f"`moh {words}`": run(place, MOH, *words.split(), says=text).ms for words, text in says.items()}


def logged(place, kind):
    """The events of this type in the latest log."""
    log = max((place.moh_home / "state").rglob("*.jsonl"), key=os.path.getmtime)
    return [event for event in map(json.loads, log.read_bytes().splitlines()) if event["type"] == kind]


def succeeded(place, count):
    """The results in the latest log, which must be so many and all good."""
    results = logged(place, "tool_result")
    assert [result["status"] for result in results] == ["ok"] * count, str(results)[-1000:]
    return results
