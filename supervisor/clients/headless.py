"""A turn with nobody to ask. stdout is the events as JSON lines; stderr is for people."""

from textwrap import indent

from moh.supervisor.agent.engine import open_engine
from moh.supervisor.clients.passthrough import write_all
from moh.supervisor.clients.signals import run_until_signal
from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import AssistantMessage, Done, Event
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.gate.client import Answer, Client, No, Question
from moh.supervisor.providers.routes import open_model
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.terminal import tell


class Headless(Client):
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
        if isinstance(event, AssistantMessage) and event.text.strip() and not event.agent:
            tell(indent(event.text.strip(), "  "))  # So that a reply cannot pose as one of moh's lines.
        elif description := self._describer.describe(event):
            tell(description)


def run_turn(setup: SandboxSetup, prompt: str, resume: str | None, max_iterations: int, plan: bool | None) -> int:
    client, model = Headless(), open_model(setup.settings, None)

    async def turn() -> int:
        async with open_engine(setup.settings, client, resume, setup=setup, model=model, attended=False) as engine:
            if plan is not None:
                engine.set_planning(plan)
            if await engine.turn(prompt, max_iterations):
                return 0
            client.describe(Done(engine.remedies))
            return 1

    return run_until_signal(turn)
