"""A turn with nobody to ask. stdout is the events as JSON lines; stderr is for people."""

import fcntl
import os
import sys
import termios
from textwrap import indent

from msgspec import Struct

from moh.supervisor.agent.answers import AnswerForm
from moh.supervisor.agent.budget import Budget, check_prices
from moh.supervisor.agent.engine import open_engine
from moh.supervisor.clients.answer_file import AnswerFile
from moh.supervisor.clients.passthrough import write_all
from moh.supervisor.clients.signals import run_until_signal
from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import AssistantMessage, Blocked, Done, Event, PermissionDenied, ToolResult
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Answer, Client, No, Question
from moh.supervisor.providers.routes import open_model
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.terminal import one_line, tell, visible

_UNREAD = "text is waiting on stdin, and the model does not get it. To add it to the prompt, give - as the last word."


class RunFlags(Struct, frozen=True, kw_only=True):
    """The flags of `moh run` that are not settings."""

    prompt: str
    resume: str | None
    plan: bool | None
    max_iterations: int
    max_cost: float | None
    max_tokens: int | None
    timeout: float | None
    fail_on_refusal: bool
    schema: AnswerForm | None
    destination: AnswerFile | int | None  # Of the answer. A number is a descriptor.


class Headless(Client):
    def __init__(self, *, prints_events: bool) -> None:
        self._describer, self._prints_events = Describer(), prints_events
        self.first_refusal: str | None = None
        self.told_answer = False  # The last reply is on stderr, and is the answer. A plan comes in a call.

    async def answer(self, question: Question) -> Answer:
        return No("no one to ask in a headless run")

    def show_event(self, event: Event, line: bytes) -> None:
        self.first_refusal = self.first_refusal or _refused(event)
        try:
            if self._prints_events:
                write_all(1, line)
        except OSError as error:  # As with the log, no action may follow that is not on record.
            raise LogFailure(f"cannot write events to stdout: {error.strerror}. Go on with --resume.") from None
        self.describe(event)

    def describe(self, event: Event) -> None:
        if isinstance(event, AssistantMessage) and not event.agent:
            self.told_answer = not event.calls
            if text := event.text.strip():
                tell(indent(text, "  "))  # So that a reply cannot pose as one of moh's lines.
        elif description := self._describer.describe(event):
            tell(description)


def _refused(event: Event) -> str | None:
    match event:
        case PermissionDenied():
            return event.action
        case Blocked():
            return event.what
        case ToolResult(status="refused"):
            return f"a call of {event.tool}"
    return None


def _has_unread_input() -> bool:
    """The kernel says how much a pipe, a socket or a file holds, with no wait and no read."""
    try:
        return not os.isatty(0) and int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder) > 0
    except OSError:  # As for /dev/null.
        return False


def run_turn(setup: SandboxSetup, flags: RunFlags) -> int:
    client, answer = Headless(prints_events=flags.destination != 1), None

    async def turn() -> int:
        nonlocal answer
        answer = await _answer(setup, flags, client)
        if answer is not None and flags.fail_on_refusal and client.first_refusal:  # Only now have the jobs ended.
            raise Failure(f"something was refused (--fail-on-refusal), first {one_line(client.first_refusal[:200])}")
        return 1 if answer is None else 0

    code = 1
    try:
        code = run_until_signal(turn)
    finally:
        if not (client.told_answer and _is_stderrs_terminal(flags.destination)):
            _deliver(flags.destination, answer if code == 0 else None)
    return code


def _is_stderrs_terminal(destination: AnswerFile | int | None) -> bool:
    return isinstance(destination, int) and os.isatty(2) and os.path.sameopenfile(destination, 2)


async def _answer(setup: SandboxSetup, flags: RunFlags, client: Headless) -> str | None:
    """None if the turn failed."""
    budget = Budget(flags.max_cost, flags.max_tokens, flags.timeout)
    with setup.abandoned_on_failure():
        model = open_model(setup.settings, None)
        if flags.max_cost:
            check_prices(setup.settings)
    async with open_engine(setup.settings, client, flags.resume, setup=setup, model=model, attended=False) as engine:
        if flags.plan is not None:
            engine.set_planning(flags.plan)
        if was_told := _has_unread_input():
            engine.notice(_UNREAD)
        completed = await engine.turn(flags.prompt, flags.max_iterations, budget, flags.schema)
        if not completed:
            client.describe(Done(engine.remedies))
        if not was_told and _has_unread_input():  # A slow program feeds it. No event may follow the turn's last.
            tell(f"! {_UNREAD}")
        return engine.answer if completed else None


def _deliver(destination: AnswerFile | int | None, answer: str | None) -> None:
    if isinstance(destination, AnswerFile):
        destination.finish(None if answer is None else answer.encode())
    elif destination and answer is not None:
        try:
            write_all(destination, (visible(answer) if os.isatty(destination) else answer).encode())
        except OSError as error:
            raise Failure(f"cannot write the answer: {error.strerror}. `moh sessions` has the turn.") from None
