"""Steering, interrupts, compaction, rewinds, resumes, plans and subagents in any order: each request stays sound."""

import json
import random
from contextlib import suppress
from itertools import count

import pytest
import trio

from moh.supervisor.agent.engine import open_engine
from moh.supervisor.arguments import parse
from moh.supervisor.conversations.events import (
    AssistantMessage,
    Call,
    Compaction,
    Error,
    Rewound,
    ToolResult,
    UserMessage,
)
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import No, Once
from moh.supervisor.providers.model import ModelReply
from moh.supervisor.settings.load import load
from tests.supervisor.driving import Script

CALLS = [
    ("read", {"path": "pkg/a"}),
    ("read", {"path": ".env"}),
    ("write", {"path": "b", "content": "x"}),
    ("todo", {"items": [{"text": "step"}]}),
    ("plan", {"text": "1. Go"}),
    ("task", {"description": "look", "prompt": "look", "readOnly": True}),
    ("task", {"description": "work", "prompt": "work"}),
    ("unknown", {}),
]


class Day(Script):
    """A person and a model who do anything, and check each request."""

    window = 5_000

    def __init__(self, seed):
        super().__init__()
        self.chance, self.numbers = random.Random(seed), count()
        self.waiting, self.unheard, self.last, self.turn = [], [], {}, trio.CancelScope()

    def message(self):
        return f"message {next(self.numbers)}{self.chance.choice(['', ' @pkg/a', ' @.env'])}"

    def has_message(self):
        return bool(self.waiting)

    def take_message(self):
        if self.waiting:
            self.unheard.append(self.waiting[0])
            return self.waiting.pop(0)
        return None

    async def answer(self, question):
        await trio.lowlevel.checkpoint()
        return self.chance.choice([Once(), No()])

    def show_event(self, event, line):
        assert not isinstance(event, Error), event
        if isinstance(event, Compaction | Rewound):
            self.last.clear()
        if self.chance.random() < 0.02:
            self.waiting.append(self.message())
        if self.chance.random() < 0.01:
            self.turn.cancel()

    async def may_go_on(self, steps):
        return True

    async def reply(self, request, record, show_text):
        if request.purpose == "turn":
            self.check(request)
        await trio.lowlevel.checkpoint()
        chosen = self.chance.choices(CALLS, k=self.chance.choice([0, 0, 1, 2, 4]) if request.tools else 0)
        calls = tuple(Call(self.chance.choice("abcd"), name, json.dumps(arguments)) for name, arguments in chosen)
        return ModelReply(AssistantMessage("word " * self.chance.randrange(1, 200), calls), "complete")

    def check(self, request):
        messages, owed = list(request.messages), []
        assert isinstance(messages[0], UserMessage)
        assert not isinstance(messages[-1], AssistantMessage)
        for message in messages:
            if isinstance(message, ToolResult):
                assert message.call_id == owed.pop(0)
            else:
                assert not owed
                owed = [call.id for call in message.calls] if isinstance(message, AssistantMessage) else []
        assert not owed
        whole = [request.system, list(request.tools), *messages]
        before, self.last[request.conversation] = self.last.get(request.conversation, []), whole
        assert whole[: len(before)] == before
        if any(tool.name == "task" for tool in request.tools):  # It is no subagent's.
            said = [message.text for message in messages if isinstance(message, UserMessage)]
            assert [text for text in said if text in self.unheard] == self.unheard
            self.unheard = []

    async def act(self, engine):
        with trio.CancelScope() as self.turn:
            match self.chance.choice(["turn"] * 4 + ["plan", "compact", "rewind"]):
                case "plan":
                    engine.set_planning(True)
                case "compact":
                    with suppress(Failure):  # There may be nothing to summarise.
                        await engine.compact("")
                case "rewind" if engine.requests:
                    await engine.rewind(self.chance.choice(engine.requests), files=False, conversation=True)
                case _:
                    self.unheard = [self.waiting.pop(0) if self.waiting else self.message()]
                    await engine.turn(self.unheard[0], 50)


@pytest.mark.parametrize("seed", range(3))
async def test_requests_are_legal_lose_no_message_and_keep_their_prefix(here, seed):
    for name, text in {"pkg/a": "a", "pkg/AGENTS.md": "Use tabs.", ".env": "TOKEN=hunter2hunter2"}.items():
        here.write(name, text)
    day, settings = Day(seed), load(parse(["--cwd", str(here.project)]))
    for resume in (None, "", ""):
        async with open_engine(settings, day, resume, model=day) as engine:
            for _ in range(10):
                await day.act(engine)
