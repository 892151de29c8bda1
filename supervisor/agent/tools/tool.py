"""What a tool is: its arguments are its fields, its description is its docstring, and `perform` is its step."""

from collections.abc import Awaitable, Callable, Mapping
from typing import ClassVar, Self

from msgspec import Struct, field

from moh.supervisor.agent.tools.jobs import Jobs
from moh.supervisor.agent.tools.outputs import Outputs
from moh.supervisor.conversations.events import Image, Status
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.conversations.seen import Seen
from moh.supervisor.gate.gate import Gate
from moh.supervisor.gate.sharing import Sharing
from moh.supervisor.gate.step import Step
from moh.supervisor.sandbox.sandbox import Sandbox
from moh.worker.protocol.steps import Page, PageRedirect


class ToolContext(Struct, frozen=True):
    """What tools work with, for the length of a conversation."""

    gate: Gate
    sandbox: Sandbox
    jobs: Jobs
    seen: Seen
    redactor: Redactor
    accept_plan: Callable[[Step, str], Awaitable[bool]]  # Asks the person.
    sharing: Sharing = field(default_factory=Sharing)
    fetched: dict[str, Page | PageRedirect] = {}  # The latest answers by address, so that a page's parts fit together.
    outputs: Outputs = field(default_factory=Outputs)
    # Runs a subagent, given the call's step, a description, a prompt and whether it may only look.
    delegate: "Callable[[Step, str, str, bool], Awaitable[ToolOutput]] | None" = None


class ToolOutput(Struct, frozen=True):
    output: str
    status: Status = "ok"
    exit_code: int | None = None
    image: Image | None = None
    more_images: tuple[Image, ...] = ()


class Tool(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    name: ClassVar[str]
    only_reads: ClassVar[bool] = False  # Its calls change nothing, so they can run side by side.
    # For a tool with an `action` argument: the other arguments that each action uses.
    arguments_by_action: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    # Optional arguments for which an empty text is a value. For the others it counts as left out.
    may_be_empty: ClassVar[tuple[str, ...]] = ()

    def summary(self) -> str:
        """The command, path or address, for people."""
        raise NotImplementedError

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        """Gets a clearance from `context.gate`, and hands it to `context.sandbox`."""
        raise NotImplementedError

    def edited(self, text: str) -> Self:
        """This call, with the person's text in place of the one that its question offered as editable."""
        raise NotImplementedError
