"""Running the wrapped program as one step. Nothing is asked, and what moh has to say waits for the program's end."""

import math
import os
import shlex
import sys
from collections import defaultdict
from contextlib import suppress

from moh.supervisor.agent.engine import open_engine
from moh.supervisor.agent.tools.tool import ToolContext, ToolOutput
from moh.supervisor.clients.exec import FAILED, REFUSED, StreamedBash
from moh.supervisor.clients.passthrough import Console, Passthrough
from moh.supervisor.clients.signals import run_until_signal
from moh.supervisor.clients.wrap.relay import Relay
from moh.supervisor.clients.wrap.setup import WrapSetup
from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import Done, Event, PermissionRequested, ToolResult
from moh.supervisor.gate.client import Answer, Client, No, Question
from moh.supervisor.gate.step import MORE_BLOCKED, Step
from moh.supervisor.terminal import tell

_MAX_LOGGED = 5000  # Different things that were blocked.
_MAX_LISTED = 20  # Of those with the same reason.
_LEADER = (sys.executable, "-IS", os.path.join(os.path.dirname(os.path.realpath(__file__)), "leader.py"))


class WrappedBash(StreamedBash, frozen=True, kw_only=True):
    """A command that may run for hours, and have a terminal of its own."""

    has_terminal: bool

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        step.max_notes = _MAX_LOGGED
        if not self.has_terminal:
            return await super().perform(context, step)
        await context.gate.clear_command(step, self.command)  # To the rules, the leader's arguments are no command.
        clearance = await context.gate.clear_command(step, f"exec {shlex.join(_LEADER)} {self.command}")
        relay = Relay(context.redactor)
        passthrough = Passthrough(self.console, context.redactor, stdin=relay.leaders_stdin)
        command = await context.sandbox.command(clearance, self.seconds, passthrough.streams)
        async with passthrough.running(command), relay.running():
            return await self.run(context, command)


class WrapClient(Client):
    def __init__(self, console: Console) -> None:
        self._console, self._describer = console, Describer()
        self._untold: defaultdict[str, list[str]] = defaultdict(list)  # By the reason that they end with.

    async def answer(self, question: Question) -> Answer:
        return No(f"moh wrap asks nothing, and {question.verdict.reason}")

    def show_event(self, event: Event, line: bytes) -> None:
        if isinstance(event, PermissionRequested):  # Its refusal follows, and says all.
            return
        description = self._describer.describe(event)
        spoke_for_itself = isinstance(event, ToolResult) and event.exit_code is not None
        if description and not spoke_for_itself:
            self._untold[description.rpartition(": ")[2]].append(description)
        if isinstance(event, ToolResult) and MORE_BLOCKED in event.output:
            self._untold[MORE_BLOCKED].append(f"only the first {_MAX_LOGGED:,} refusals are on record")

    def tell_all(self) -> None:
        self._console.reset(new_line=True)
        for alike in self._untold.values():
            for description in alike[:_MAX_LISTED]:
                tell(f"moh: {description}")
            if more := len(alike[_MAX_LISTED:]):
                tell(f"moh: and {more:,} more for that reason, which `moh audit` lists")


def run_wrapped(setup: WrapSetup) -> int:
    console = Console()
    client = WrapClient(console)
    tool = WrappedBash(shlex.join(setup.words), math.inf, console=console, has_terminal=setup.has_terminal)

    async def execute() -> int:
        async with open_engine(setup.settings, client, setup=setup, attended=False, warm=False) as engine:
            try:
                result = await engine.perform(tool)
            finally:
                client.show_event(Done(engine.remedies), b"")
        if result is None or result.exit_code is None:
            return REFUSED if result and result.status == "refused" else FAILED
        return result.exit_code

    try:
        return run_until_signal(execute)
    finally:
        with suppress(OSError):  # The terminal may have gone.
            client.tell_all()
