"""One command of the person's, with its streams passed along. Questions are asked only on a terminal."""

import os
import sys
import termios
from contextlib import suppress
from io import FileIO

import trio

from moh.supervisor.agent.engine import PERSONS_SECONDS, open_engine
from moh.supervisor.agent.tools.shell import Bash
from moh.supervisor.agent.tools.tool import ToolContext, ToolOutput
from moh.supervisor.clients.passthrough import Console, Passthrough
from moh.supervisor.clients.signals import run_until_signal
from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import Done, Event, FilesChanged, ToolResult
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Answer, Client, No, Once, Question
from moh.supervisor.gate.effects import meaning_of_answers
from moh.supervisor.gate.step import Step
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.terminal import one_line, tell

TIMED_OUT, FAILED, REFUSED = 124, 125, 126


class StreamedBash(Bash, frozen=True, kw_only=True):
    """A command whose streams are moh's own."""

    console: Console

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        clearance = await context.gate.clear_command(step, self.command, self.paths)
        passthrough = Passthrough(self.console, context.redactor)
        command = await context.sandbox.command(clearance, self.seconds, passthrough.streams)
        async with passthrough.running(command):
            outcome = await self.run(context, command)
        if error := passthrough.failure:
            raise Failure(f"its output could not be written: {error.strerror}")
        return outcome


class ExecClient(Client):
    def __init__(self, console: Console) -> None:
        self._console = console
        self.attended = os.isatty(0) and os.isatty(2)
        self._describer = Describer()
        self._untold: list[str] = []

    async def answer(self, question: Question) -> Answer:
        if not self.attended:
            return No("no one to ask without a terminal")
        async with self._console.turn:
            self._console.reset(new_line=True)
            # The line before names the action too, but cuts a long one short.
            for text in (str(question.action), question.resolved, question.detail, question.verdict.reason):
                if text:
                    tell(f"  {one_line(text)}")
            if question.effect:
                tell(f"  {meaning_of_answers(question)}")
            termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
            asked = "Let it go on?" if question.effect else "Allow it once?"
            print(f"{asked} [y/N] ", end="", file=sys.stderr, flush=True)
            with FileIO(os.dup(0)) as terminal:
                try:
                    await trio.lowlevel.wait_readable(terminal)
                except trio.Cancelled:  # The command has ended, or was interrupted.
                    with suppress(OSError, termios.error):  # The terminal may have gone.
                        termios.tcflush(0, termios.TCIFLUSH)  # Half an answer must not reach the person's shell.
                        os.write(2, b"\n")
                    raise
                return Once() if terminal.read(1024).strip().lower() in (b"y", b"yes") else No()

    def show_event(self, event: Event, line: bytes) -> None:
        description = self._describer.describe(event)
        spoke_for_itself = isinstance(event, ToolResult) and event.exit_code is not None
        if description and not spoke_for_itself:
            self._untold.append(description)
        if self._untold and not isinstance(event, FilesChanged):  # That can overtake the command's last output.
            self._console.reset(new_line=True)
            while self._untold:
                tell(f"moh: {self._untold.pop(0)}")


def run_command(setup: SandboxSetup, command: str, timeout: int | None, paths: tuple[str, ...]) -> int:
    console = Console()
    client, tool = ExecClient(console), StreamedBash(command, timeout or PERSONS_SECONDS, paths=paths, console=console)

    async def execute() -> int:
        async with open_engine(setup.settings, client, setup=setup, attended=client.attended, warm=False) as engine:
            result = await engine.perform(tool)
            client.show_event(Done(engine.remedies), b"")
        if result is None or result.exit_code is None:
            return {"timeout": TIMED_OUT, "refused": REFUSED}.get(result.status if result else "", FAILED)
        return result.exit_code

    try:
        return run_until_signal(execute)
    finally:
        console.reset(new_line=True)
