"""What the model sees of a conversation, kept up to date event by event."""

from msgspec import Struct, structs

from moh.supervisor.conversations import changes
from moh.supervisor.conversations.drift import Drift
from moh.supervisor.conversations.events import (
    TODO,
    AssistantMessage,
    Compaction,
    Event,
    FactChanged,
    FilesChanged,
    InstructionsRead,
    JobStopped,
    Message,
    ModelCall,
    PermissionGranted,
    PermissionRequested,
    PlanningChanged,
    Rewound,
    SessionStart,
    Shortfall,
    SubagentStarted,
    ToolCall,
    ToolResult,
    Truncated,
    Undone,
    UserMessage,
)
from moh.supervisor.conversations.pins import Pins, note_for
from moh.supervisor.conversations.progress import Progress

OUTCOME_UNKNOWN = (
    "This call was interrupted, outcome unknown: it may have done all, some or none of its work. "
    "It was not run again. Check the state of things before you repeat it."
)
NEVER_STARTED = "The turn was interrupted and this call never started. It changed nothing."
CUT_OFF = (
    "[Your reply was cut off at the output limit, and none of its tool calls ran. Go on from where it stopped, "
    "in smaller steps: write a long file in parts.]"
)
_TRY_AGAIN: dict[Shortfall, str] = {
    "limit": CUT_OFF,
    "window": CUT_OFF.replace("at the output limit", "as your context window filled"),
    "empty": "[Your reply was empty. Go on with the task, or say what came of it.]",
    "bad_call": (
        "[Your reply had a tool call that was malformed or written as text, so nothing ran. Make it again as a real "
        "tool call with valid JSON arguments. If you meant no call, give your answer without one.]"
    ),
    "stopped": "[The service stopped your reply early, and none of its tool calls ran. Go on from where it stopped.]",
    "misfit": "[Your answer does not fit its schema: {detail}. Give the whole answer again, as JSON and nothing else.]",
}
SUMMARY_HEADING = "[Earlier messages were summarised to fit your context window. Carry on from this summary.]\n\n"


class _PendingCall(Struct):
    """A call that has no result yet."""

    call_id: str
    tool: str
    slot: int = 0  # Where in the messages its result goes.
    command: str | None = None  # Set if the person made the call.
    started: bool = False
    granted: bool = False
    subagent: Progress | None = None

    def interrupted(self) -> ToolResult:
        if subagent := self.subagent:
            notes = (f"[{note}]" for note in changes.notes_for_model(subagent.changed))
            told = "\n".join([subagent.cut_off("the turn was interrupted"), *notes])
            return ToolResult(self.call_id, self.tool, "interrupted", told)
        return ToolResult(self.call_id, self.tool, "interrupted", OUTCOME_UNKNOWN if self.started else NEVER_STARTED)


class _Checkpoint(Struct, frozen=True):
    """The history just before one of the person's messages."""

    before: UserMessage
    messages: list[Message]  # Shared, not copied: a list only grows, as compaction and rewinding make new ones.
    length: int
    pins: Pins
    summary: UserMessage | None
    rule_count: int
    is_planning: bool


class Counted(Struct, frozen=True):
    """The size of a request, as the service reported it."""

    tokens: int
    messages: int  # How many of the history's messages it held.


def _job_stopped(event: JobStopped) -> UserMessage:
    return UserMessage(f"[I stopped job {event.number}: {event.why}.]", ts=event.ts)


def _still_differing(event: Rewound) -> str:
    names = ", ".join(event.differing) + (f" and {event.more:,} more" if event.more else "")
    return (
        "[I went back to this point of our conversation, but these may not be as they were here: "
        f"{names}. Read a file again before you rely on it.]"
    )


def _as_user_message(command: str, result: ToolResult) -> UserMessage:
    """The model made no call for the person's own command or attachment, so it hears of it in a user message."""
    outcome = result.status if result.exit_code is None else f"exit code {result.exit_code}"
    if result.tool == "bash":
        heading = f"[I ran a command myself: {outcome}]\n$ {command}"
    elif result.status == "ok":
        heading = f"[I attached {command}]"
    else:
        heading = f"[I could not attach {command}: {outcome}]"
    return UserMessage(f"{heading}\n{result.output}", result.images, ts=result.ts)


class History:
    """Whatever events it is given, each call in `messages` is followed by exactly one result."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.remembered: list[str] = []  # The rules that the person added with `a`.
        self.pins = Pins()
        self.first_start: SessionStart | None = None
        self.counted: Counted | None = None  # The last request, unless messages have been dropped since.
        self.changed: list[str] = []  # The files that the last reply's calls changed, from the project's root.
        self.summary: UserMessage | None = None  # The message that stands for what was compacted.
        self.undos: set[str] = set()  # The ids of the undos and redos that the model has been told of.
        self._pending: dict[str, list[_PendingCall]] = {}  # By id, which a model may use twice even in one reply.
        self._checkpoints: list[_Checkpoint] = []
        self._stopped_jobs: list[JobStopped] = []
        self.drift = Drift()
        self.is_planning = False
        self.subagents: dict[int, Progress] = {}  # Those at work, by number.
        self.subagents_started = 0

    @property
    def requests(self) -> list[UserMessage]:
        """The person's messages that no rewind has dropped, summarised ones too. Oldest first."""
        return [checkpoint.before for checkpoint in self._checkpoints]

    @property
    def request(self) -> UserMessage | None:
        """The message that began the latest turn."""
        return self.pins.requests[0] if self.pins.requests else None

    def can_shed(self, message: Message) -> bool:
        """Whether compaction may put a summary in its place."""
        return message is not self.summary and not any(message is pinned for pinned in self.pins.messages)

    def remembered_since(self, request: UserMessage) -> list[str]:
        return self.remembered[self._checkpoints[self.requests.index(request)].rule_count :]

    def add(self, event: Event) -> None:
        if isinstance(event, PermissionGranted):
            self.remembered += [rule for rule in event.remembered if rule not in self.remembered]
        if event.agent:
            self._add_subagents(event.agent, event)
        else:
            self._add_own(event)

    def _add_subagents(self, number: int, event: Event) -> None:
        """The model sees none of it."""
        if not isinstance(event, UserMessage):  # A subagent's prompt begins no turn.
            self.drift.follow(event)
        if progress := self.subagents.get(number):
            progress.follow(event)

    def _add_own(self, event: Event) -> None:
        self.drift.follow(event)
        match event:
            case UserMessage():
                length, rule_count = len(self.messages), len(self.remembered)
                self._checkpoints.append(
                    _Checkpoint(event, self.messages, length, self.pins, self.summary, rule_count, self.is_planning)
                )
                self.pins = self.pins.with_request(event)
                self.messages.append(event)
            case SessionStart():
                self.first_start = self.first_start or event
            case InstructionsRead() | FactChanged() if note := note_for(event):
                self.pins = self.pins.with_note(event, note)
                self.messages.append(note)
            case ModelCall(purpose="turn") if event.usage.input_tokens:
                self.counted = Counted(event.usage.input_tokens, len(self.messages))
            case FilesChanged():
                self.changed += [file.path for file in event.files if file.kind != "removed"]
            case AssistantMessage():
                self._add_reply(event)
            case ToolCall(by="person"):
                self._pending[event.call_id] = [
                    _PendingCall(event.call_id, event.tool, command=event.summary, started=True)
                ]
            case ToolCall() if call := self._oldest(event.call_id):
                call.started = True
            case PermissionRequested() if call := self._oldest(event.call_id):
                call.started = call.granted  # A running command asks too, for a connection.
            case PermissionGranted():
                if call := self._oldest(event.call_id):
                    call.started = call.granted = True
            case PlanningChanged():
                self.is_planning = event.planning
            case SubagentStarted() if call := self._oldest(event.call_id):
                self.subagents[event.number] = call.subagent = Progress(event)
                self.subagents_started = event.number
            case ToolResult() if call := self._oldest(event.call_id):
                self._add_result(call, event)
            case Truncated():
                self.messages.append(UserMessage(_TRY_AGAIN[event.why].format(detail=event.detail), ts=event.ts))
            case Undone():
                self.undos.add(event.id)
                self.messages.append(UserMessage(changes.message_for_model(event), ts=event.ts))
            case JobStopped():
                self._stopped_jobs.append(event)
                self.messages.append(_job_stopped(event))
            case Rewound():
                self._rewind(event)
            case Compaction():
                self._compact(event)

    def unanswered(self) -> list[ToolResult]:
        """Results for the calls that have none, to be logged after a kill or a cancel."""
        subagents = [
            ToolResult(call.call_id, call.tool, "interrupted", OUTCOME_UNKNOWN, agent=number)
            for number, progress in self.subagents.items()
            for call in progress.running.values()
        ]
        return subagents + [call.interrupted() for calls in self._pending.values() for call in calls]

    def _oldest(self, call_id: str | None) -> _PendingCall | None:
        return self._pending[call_id][0] if call_id in self._pending else None

    def _add_reply(self, reply: AssistantMessage) -> None:
        self._pending, self.changed = {}, []
        self.messages.append(reply)
        for call in reply.calls:
            self._pending.setdefault(call.id, []).append(_PendingCall(call.id, call.name, len(self.messages)))
            # A placeholder for the result. It stays if the log never gets one.
            self.messages.append(ToolResult(call.id, call.name, "interrupted", OUTCOME_UNKNOWN, ts=reply.ts))

    def _add_result(self, call: _PendingCall, result: ToolResult) -> None:
        if call.subagent:
            self.subagents.pop(call.subagent.start.number, None)
        if call.command is None:
            self.messages[call.slot] = result
            if result.tool == TODO and result.status == "ok":
                self.pins = self.pins.with_todo(result)
        else:
            self.messages.append(_as_user_message(call.command, result))
        del self._pending[call.call_id][0]
        if not self._pending[call.call_id]:
            del self._pending[call.call_id]

    def _rewind(self, event: Rewound) -> None:
        times = [request.ts for request in self.requests]
        if event.to in times:  # If not, the message's line was damaged and has been deleted.
            index = times.index(event.to)
            point = self._checkpoints[index]
            del self._checkpoints[index:]
            self.messages, self.pins, self.summary = point.messages[: point.length], point.pins, point.summary
            self.is_planning |= point.is_planning  # Going back can drop a plan's acceptance, but never gives one.
            # The model still sees these jobs start.
            self.messages += [_job_stopped(job) for job in self._stopped_jobs if job.started < event.to <= job.ts]
            self._pending, self.counted = {}, None
        self.remembered = [rule for rule in self.remembered if rule not in event.forgotten]
        if event.differing:
            self.messages.append(UserMessage(_still_differing(event), ts=event.ts))

    def _compact(self, event: Compaction) -> None:
        kept = self.messages[-event.kept :] if event.kept > 0 else []
        while kept and isinstance(kept[0], ToolResult):
            del kept[0]
        # Signed reasoning is bound to the messages before it, and a service refuses it after any others.
        kept = [structs.replace(m, echo=None) if isinstance(m, AssistantMessage) and m.echo else m for m in kept]
        pinned = [message for message in self.pins.messages if not any(message is each for each in kept)]
        self.summary = UserMessage(SUMMARY_HEADING + event.summary, ts=event.ts)
        self.messages = [*pinned, self.summary, *kept]
        self._pending, self.counted = {}, None
