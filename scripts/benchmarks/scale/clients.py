"""The ways to reach moh. Each gives a time, and fails unless moh's answer comes."""

import json
import os
from contextlib import closing, contextmanager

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


def _flags(resume):
    return [*ALLOW, f"--resume={resume}"] if resume else ALLOW


def _through_run(place, message, resume=None):
    return run(place, MOH, "run", *_flags(resume), message, says=END).ms


def _through_acp(place, message, resume=None):
    began = now()
    with closing(TrustingEditor(place, *ALLOW)) as editor:
        if resume:
            editor.load(resume)
        else:
            editor.new()
        assert editor.prompt(message)["stopReason"] == "end_turn"
        return now() - began


def _through_interface(place, message, resume=None):
    began = now()
    with closing(Terminal(place, place.argv(*_flags(resume)))) as terminal:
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


def subcommands(place, says):
    """`says` has what each command must print."""
    return {f"`moh {words}`": run(place, MOH, *words.split(), says=text).ms for words, text in says.items()}


def logged(place, kind):
    """The events of this type in the latest log."""
    log = max((place.moh_home / "state").rglob("*.jsonl"), key=os.path.getmtime)
    return [event for event in map(json.loads, log.read_bytes().splitlines()) if event["type"] == kind]
