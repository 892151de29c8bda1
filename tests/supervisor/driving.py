"""The real engine in this process, with a scripted person and a scripted model."""

import json
from contextlib import asynccontextmanager
from itertools import count

from moh.supervisor.agent.engine import open_engine
from moh.supervisor.arguments import parse
from moh.supervisor.conversations.events import AssistantMessage, Call, ToolResult
from moh.supervisor.gate.client import Client
from moh.supervisor.providers.model import ModelReply
from moh.supervisor.settings.load import load

_ids = count()


class Script(Client):
    """Both the engine's Client and its Model."""

    route, window = "scripted/model", None

    def __init__(self):
        self.events, self.questions, self.answers, self.replies = [], [], [], []

    async def do(self, call, *answers):
        """A turn with one call, which must ask once for each answer. An answer may be a function that gives one."""
        self.questions, self.answers = [], list(answers)
        self.replies = [(Call(f"call-{next(_ids)}", call[0], json.dumps(call[1])),), ()]
        assert await self.engine.turn("go", 2), self.events[-1]
        assert not self.answers, "a question was not asked"
        return next(event for event in reversed(self.events) if isinstance(event, ToolResult))

    async def answer(self, question):
        assert self.answers, f"unexpected: {question}"
        self.questions.append(question)
        answer = self.answers.pop(0)
        return answer() if callable(answer) else answer

    async def reply(self, request, record, show_text):
        self.system, self.messages = request.system, list(request.messages)
        reply = self.replies.pop(0)
        return (
            reply
            if isinstance(reply, ModelReply)
            else ModelReply(AssistantMessage("" if reply else "done", reply), "complete")
        )

    def show_event(self, event, line):
        self.events.append(event)

    async def aclose(self):
        pass


@asynccontextmanager
async def conversation(place, *flags, resume=None):
    script, settings = Script(), load(parse([*flags, "--cwd", str(place.project)]))
    async with open_engine(settings, script, resume, model=script) as script.engine:
        yield script
