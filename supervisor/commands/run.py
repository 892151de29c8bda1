"""`moh run`: one turn with no interface. stdout is the events as JSON lines; stderr is for people."""

import os
import sys
from argparse import Namespace

from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import AssistantMessage, Done, Event
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.engine.client import Answer, No, Question
from moh.supervisor.engine.engine import open_engine
from moh.supervisor.engine.signals import run_until_signal
from moh.supervisor.errors import UsageError
from moh.supervisor.providers.routes import open_model
from moh.supervisor.sandbox.passthrough import write_all
from moh.supervisor.settings.load import load
from moh.supervisor.terminal import tell

MAX_PROMPT = 8 << 20


class Headless:
    def __init__(self) -> None:
        self._describer = Describer()

    async def answer(self, question: Question) -> Answer:
        return No("no one to ask in a headless run")

    def show_event(self, event: Event, line: bytes) -> None:
        try:
            write_all(1, line)
        except OSError as error:  # As with the log, no action may follow that is not on record.
            raise LogFailure(f"cannot write events to stdout: {error.strerror}. Go on with --resume.") from None
        self.describe(event)

    def describe(self, event: Event) -> None:
        if isinstance(event, AssistantMessage) and event.text.strip():
            tell(event.text.strip())
        elif description := self._describer.describe(event):
            tell(description)

    def show_text(self, text: str) -> None:
        """The whole reply is shown when it is complete."""

    def show_output(self, call_id: str, text: str) -> None:
        """The result's event holds the output."""


def _prompt(args: Namespace) -> str:
    if args.prompt is None and args.resume:  # In `moh run --resume PROMPT` the flag has taken it.
        args.prompt, args.resume = args.resume, ""
    data = sys.stdin.buffer.read(MAX_PROMPT + 1) if args.prompt == "-" else os.fsencode(args.prompt or "")
    if len(data) > MAX_PROMPT:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MB. Put the text in a file, and name the file.")
    try:
        prompt = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"the prompt is not UTF-8 (byte {error.start}). Convert it with iconv.") from None
    if not prompt.strip():
        raise UsageError('say what to do: moh run "fix the failing test", or `moh run -` to read it from stdin.')
    return prompt


def main(args: Namespace) -> int:
    prompt, settings, client = _prompt(args), load(args), Headless()
    model = open_model(settings, None)

    async def turn() -> int:
        async with open_engine(settings, client, args.resume, model=model, attended=False) as engine:
            if await engine.turn(prompt, args.max_iterations):
                return 0
            client.describe(Done(engine.remedies))
            return 1

    return run_until_signal(turn)
