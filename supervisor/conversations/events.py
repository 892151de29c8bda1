"""The events of a conversation. One JSON line each, in the saved log and on `moh run`'s stdout."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from moh.supervisor.settings.values import Prices

SCHEMA_VERSION = 1
EDITED = "the person edited it"  # The reason of a denial that a changed action follows.
DROPPED = "Not run: the person said no to something earlier in this reply, so the rest of it was dropped."
STEERED = "Not run: the person sent a message first. Read it, and call this again only if it still fits."
TODO = "todo"  # The tool whose last result is the model's list of steps.
TASK = "task"  # The tool that starts a subagent.
PLAN = "plan"  # The tool that hands in a plan.


class Value(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A value inside an event."""


class Call(Value, frozen=True):
    id: str
    name: str
    arguments: str  # JSON text as the model wrote it, which may be malformed.


class Echo(Value, frozen=True):
    """What a service wants back unchanged with a reply, such as signed reasoning. Only it ever gets this."""

    route: str  # endpoint/model
    items: Any


class Usage(Value, frozen=True, omit_defaults=False):
    """Tokens of one call, counted one way for every service: cached tokens are part of the input."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def fresh_tokens(self) -> int:
        """The input that no cache gave or took."""
        return max(self.input_tokens - self.cache_read_tokens - self.cache_write_tokens, 0)


class Image(Value, frozen=True):
    media_type: str
    base64: str


class Confinement(Value, frozen=True):
    mechanism: Literal["namespaces", "landlock"]
    landlock_abi: int
    guarantees: tuple[str, ...]
    waived: tuple[str, ...]


def _now() -> datetime:
    return datetime.now(UTC)


def nanoseconds(time: datetime) -> int:
    """As the undo store counts time."""
    return round(time.timestamp() * 1e6) * 1000


class BaseEvent(Struct, frozen=True, kw_only=True, rename="camel", tag_field="type"):
    ts: Annotated[datetime, Meta(tz=True)] = field(default_factory=_now)
    agent: int | UnsetType = UNSET  # The number of the subagent that it belongs to, from 1.


class SessionStart(BaseEvent, frozen=True, tag="session_start"):
    """Opens a conversation, and each resumption of it."""

    id: str
    project: str
    level: str
    model: str | None
    sandbox: Confinement | None  # None for `moh undo` and `moh redo`, which run no command.
    rules: tuple[str, ...] = ()
    resumed: bool = False
    schema_version: int = SCHEMA_VERSION
    # 0.1.0 has none of these.
    user: str | None = None
    hostname: str | None = None
    cwd: str | None = None
    commit: str | None = None  # What the repository's HEAD named, if anything.
    branch: str | None = None


class UserMessage(BaseEvent, frozen=True, tag="user_message"):
    text: str
    images: tuple[Image, ...] = ()
    steering: bool = False  # It was sent during a turn, and adds to the message that began it.


class InstructionsRead(BaseEvent, frozen=True, tag="instructions_read"):
    """An AGENTS.md or a CLAUDE.md was given to the model."""

    path: str  # From the project's root, if it lies there.
    text: str = ""  # Only for a deeper one, which comes as a message. The others are in the system prompt.


class FactChanged(BaseEvent, frozen=True, tag="fact_changed"):
    """The model is told that something in its system prompt, such as the level, is different now."""

    label: str
    value: str


class AssistantMessage(BaseEvent, frozen=True, tag="assistant_message"):
    text: str
    calls: tuple[Call, ...] = ()
    echo: Echo | None = None


Shortfall = Literal["limit", "window", "empty", "bad_call", "stopped", "misfit"]


class Truncated(BaseEvent, frozen=True, tag="truncated"):
    """The reply before it did not finish, or is an answer that does not fit its schema. None of its calls ran."""

    why: Shortfall = "limit"
    detail: str = ""  # The service's words, or the validator's.


class ToolCall(BaseEvent, frozen=True, tag="tool_call"):
    """A call is taken up. One `by` the person (`!command`, `@path`, a skill) belongs to no assistant message."""

    call_id: str
    tool: str
    summary: str  # The command, path or address, for people.
    by: Literal["model", "person"] = "model"


class Permission(BaseEvent, frozen=True):
    call_id: str | None
    action: str  # Spelled like a rule.
    rule: str | None
    source: str  # As in a verdict, or "person", or "extension NAME".
    reason: str


class PermissionRequested(Permission, frozen=True, tag="permission_requested"):
    effect: str | None = None  # What a command under `inspect` "wants to" do. It is running, and that call waits.


class PermissionGranted(Permission, frozen=True, tag="permission_granted"):
    remembered: tuple[str, ...] = ()  # Allow rules that last for the rest of the conversation.


class PermissionDenied(Permission, frozen=True, tag="permission_denied"):
    remedies: tuple[str, ...] = ()  # Allow rules that would have covered it.
    effect: str | None = None  # As in the request. The command had started, and is ended.


class RulesSaved(BaseEvent, frozen=True, tag="rules_saved"):
    """The person saved these allow rules for the project."""

    rules: tuple[str, ...]


class Blocked(BaseEvent, frozen=True, tag="blocked"):
    """The sandbox stopped something that a running step tried."""

    call_id: str | None
    what: str
    remedy: str


class Contacted(BaseEvent, frozen=True, tag="contacted"):
    """A step reached out with no verdict of its own: it looked a name up, or connected for a page that was allowed."""

    call_id: str | None
    host: str  # With its port, unless it is a look-up.
    lookup: bool


class ProgramStarted(BaseEvent, frozen=True, tag="program_started"):
    """Only with the setting `sandbox.auditPrograms`."""

    call_id: str | None
    path: str  # The file, with links resolved.
    arguments: tuple[str, ...]  # From the program's name on. One that was cut ends in an ellipsis.
    more: bool = False  # Further arguments are left out.


class ChangedFile(Value, frozen=True):
    kind: Literal["added", "changed", "removed", "moved"]
    path: str  # From the project's root, if it lies there. A folder's ends in a slash.
    source: str | None = None  # Where it was moved from.


class FilesChanged(BaseEvent, frozen=True, tag="files_changed"):
    """What a step changed. A job's later changes follow when it ends."""

    call_id: str | None
    files: tuple[ChangedFile, ...]
    more: int = 0  # How many are left out of a long list.
    unkept: tuple[str, ...] = ()  # Their old content was too large to keep, or could not be read.
    outside: tuple[str, ...] = ()  # Paths outside the project, which undo does not cover.


class LeftFile(Value, frozen=True):
    path: str
    why: str


class Undone(BaseEvent, frozen=True, tag="undone"):
    """The person took back the changes of some turns, or with `redo` took back an undo."""

    id: str  # STARTED-CONVERSATION/NUMBER, the same in every log that tells of it.
    redo: bool
    files: tuple[ChangedFile, ...]
    more: int = 0
    left: tuple[LeftFile, ...] = ()
    quote: str | UnsetType = UNSET  # The start of the turn's message or `!` command, if its log is still there.

    @property
    def conversation(self) -> str:
        """The one that the turn belongs to."""
        return self.id.partition("-")[2].partition("/")[0]

    @property
    def started(self) -> int:
        """When the turn took its first step, in nanoseconds."""
        digits = self.id.partition("-")[0][:20]
        return int(digits) if digits.isdecimal() else 0


class Rewound(BaseEvent, frozen=True, tag="rewound"):
    """From here on the model sees the conversation as it was just before one of the person's messages."""

    to: Annotated[datetime, Meta(tz=True)]  # That message's `ts`.
    quote: str  # Its start, for people.
    differing: tuple[str, ...] = ()  # Files that may not be as they were then.
    more: int = 0
    forgotten: tuple[str, ...] = ()  # Rules that `a` had added since.


class JobStopped(BaseEvent, frozen=True, tag="job_stopped"):
    """An undo or a rewind stopped a background job."""

    number: int
    command: str
    started: Annotated[datetime, Meta(tz=True)]
    why: str


Status = Literal["ok", "error", "timeout", "refused", "interrupted"]


class ToolResult(BaseEvent, frozen=True, tag="tool_result"):
    call_id: str
    tool: str
    status: Status
    output: str
    exit_code: int | None = None
    duration_ms: float = 0
    image: Image | None = None  # The first has a field of its own, since format 1 began with only one.
    more_images: tuple[Image, ...] = ()

    @property
    def images(self) -> tuple[Image, ...]:
        return (self.image, *self.more_images) if self.image else self.more_images


class ModelCall(BaseEvent, frozen=True, tag="model_call"):
    endpoint: str
    model: str
    usage: Usage
    duration_ms: float
    purpose: Literal["turn", "compaction"] = "turn"
    vendor: str | None = None  # Whose published prices apply, as genai-prices names them. None for a local server.
    prices: Prices | UnsetType = UNSET  # Those that its endpoint stated at the time. They come before the vendor's.


class Retry(BaseEvent, frozen=True, tag="retry"):
    route: str
    why: str
    wait_seconds: float


class Fallback(BaseEvent, frozen=True, tag="fallback"):
    from_: str = field(name="from")
    to: str
    why: str  # A fixed phrase, never the service's own words: exports carry it.
    detail: str = ""


class Compaction(BaseEvent, frozen=True, tag="compaction"):
    """From here on the model sees only the summary, the last `kept` messages and what `History` pins."""

    summary: str
    kept: int
    reason: str = ""  # With the service's words.


class LevelChanged(BaseEvent, frozen=True, tag="level_changed"):
    level: str


class PlanningChanged(BaseEvent, frozen=True, tag="planning_changed"):
    """While `planning`, the model may only look."""

    planning: bool


class SubagentStarted(BaseEvent, frozen=True, tag="subagent_started"):
    """It ends with the result of its parent's call."""

    call_id: str
    number: int
    description: str
    read_only: bool


class Notice(BaseEvent, frozen=True, tag="notice"):
    text: str


class Done(BaseEvent, frozen=True, tag="done"):
    remedies: tuple[str, ...] = ()  # Allow rules that would have covered what this turn was refused.


class Error(BaseEvent, frozen=True, tag="error"):
    message: str


class Cancelled(BaseEvent, frozen=True, tag="cancelled"):
    pass


# The events that a model is sent.
Message = UserMessage | AssistantMessage | ToolResult


def images_of(message: Message) -> tuple[Image, ...]:
    return () if isinstance(message, AssistantMessage) else message.images


Event = (
    SessionStart
    | UserMessage
    | InstructionsRead
    | FactChanged
    | AssistantMessage
    | Truncated
    | ToolCall
    | PermissionRequested
    | PermissionGranted
    | PermissionDenied
    | RulesSaved
    | Blocked
    | Contacted
    | ProgramStarted
    | FilesChanged
    | Undone
    | Rewound
    | JobStopped
    | ToolResult
    | ModelCall
    | Retry
    | Fallback
    | Compaction
    | LevelChanged
    | PlanningChanged
    | SubagentStarted
    | Notice
    | Done
    | Error
    | Cancelled
)
