"""Events as short lines for people, on `moh run`'s stderr and in `moh sessions`."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

from moh.supervisor.conversations import changes
from moh.supervisor.conversations.events import (
    DROPPED,
    EDITED,
    PLAN,
    STEERED,
    Blocked,
    Cancelled,
    Compaction,
    Done,
    Error,
    Event,
    Fallback,
    FilesChanged,
    InstructionsRead,
    JobStopped,
    LevelChanged,
    Notice,
    PermissionDenied,
    PermissionGranted,
    PermissionRequested,
    PlanningChanged,
    Retry,
    Rewound,
    RulesSaved,
    SessionStart,
    Shortfall,
    SubagentStarted,
    ToolCall,
    ToolResult,
    Truncated,
    Undone,
)
from moh.supervisor.terminal import one_line

_LONGEST_PART = 200
NAMES_SHOWN = 8
_SHORTFALLS: dict[Shortfall, str] = {
    "limit": "the reply was cut off at the model's output limit",
    "window": "the reply was cut off as the model's window filled",
    "empty": "the reply was empty",
    "bad_call": "the reply had a call that was malformed or written as text, which was not run",
    "stopped": "the service stopped the reply early",
    "misfit": "the answer does not fit --output-schema",
}


def shortfall(event: Truncated) -> str:
    return f"{_SHORTFALLS[event.why]} ({_short(event.detail)})" if event.detail else _SHORTFALLS[event.why]


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_PART else f"{text[:_LONGEST_PART]}… (+{len(text) - _LONGEST_PART} characters)"


def _action(action: str) -> str:
    return _short(action.replace(":", " · ", 1))


def _command(action: str) -> str:
    return f"`{_short(action.removeprefix('bash:'))}`"


def _outcome(result: ToolResult) -> str:
    if result.status == "refused" and result.output == DROPPED:
        return "dropped after your no"
    if result.status == "interrupted" and result.output == STEERED:
        return "not run, as your message comes first"
    if result.status == "refused" and result.tool == PLAN:
        return "sent back"
    if result.status != "error":
        return "timed out" if result.status == "timeout" else result.status
    return f"exit {result.exit_code}" if result.exit_code else _short(result.output.strip().partition("\n")[0])


def differing_files(paths: Sequence[str], unnamed: int = 0) -> str:
    more = len(paths[NAMES_SHOWN:]) + unnamed
    return f"files that may differ from then: {', '.join(paths[:NAMES_SHOWN])}" + (
        f" and {more:,} more" if more else ""
    )


def _rewound(event: Rewound, saved: set[str]) -> str:
    parts = [f"↶ the conversation is back to before “{event.quote}”"]
    if event.differing:
        parts.append(differing_files(event.differing, event.more))
    if dropped := [rule for rule in event.forgotten if rule not in saved]:
        parts.append(f"rules dropped: {', '.join(dropped)}")
    return " · ".join(parts)


class _Call(Struct):
    """One that is under way."""

    tool: str = ""
    summary: str = ""
    asked: str | None = None  # The action that its open question is about.
    denied: bool = False
    changes: list[str] = []


class Describer:
    """Give it every event in order: a result is described with the words of its call."""

    def __init__(self) -> None:
        self._calls: dict[str | None, _Call] = {}  # By id.
        self._other = _Call()  # For what is asked outside any call, as by a job.
        self._conversation: str | None = None
        self._saved: set[str] = set()

    def describe(self, event: Event) -> str | None:
        """One line that is safe on a terminal. None for messages and for what needs no mention."""
        line = self._line(event)
        if line and event.agent:
            mark, _, rest = line.partition(" ")
            line = f"{mark} subagent {event.agent} · {rest}"
        return one_line(line) if line else None

    def _line(self, event: Event) -> str | None:
        call = self._calls.get(getattr(event, "call_id", None), self._other)
        match event:
            case ToolCall() if event.tool == PLAN:
                self._calls[event.call_id] = _Call(event.tool)
            case ToolCall():
                self._calls[event.call_id] = _Call(event.tool, _short(event.summary))
            case SubagentStarted():
                return f"▸ subagent {event.number} · {_short(event.description)}"
            case PlanningChanged(planning=True):
                return "· plan first: the model only looks until you accept its plan"
            case PlanningChanged():
                return "· planning is over: the model works at your level"
            case InstructionsRead() if not event.agent:
                return f"· instructions from {event.path}"
            case FilesChanged():
                return self._files_changed(event)
            case SessionStart():
                self._conversation = event.id
            case Undone():
                return self._undone(event)
            case Rewound():
                return _rewound(event, self._saved)
            case JobStopped():
                return f"! stopped job {event.number}, {_short(event.command)} · {event.why}"
            case ToolResult():
                return self._result(event)
            case RulesSaved():
                self._saved.update(event.rules)
                return f"+ saved for this project: {', '.join(event.rules)}"
            case PermissionRequested(effect=str(effect)):
                return f"◌ permission {_command(event.action)} wants to {_short(effect)}"
            case PermissionDenied(effect=str(effect)):
                call.denied = True
                return f"✕ ended {_command(event.action)} when it tried to {_short(effect)} · {event.reason}"
            case PermissionRequested():
                call.asked = event.action
                why = f" · {_short(event.reason)}" if event.source.startswith("extension ") else ""
                return f"◌ permission {_action(event.action)}{why}"
            case PermissionGranted() if call.denied and event.action.startswith(f"{call.tool}:"):
                call.summary = _short(event.action.partition(":")[2])  # The person edited it, and this is what runs.
            case PermissionDenied():
                asked, call.asked, call.denied = call.asked == event.action and not event.agent, None, True
                if event.reason == EDITED:
                    return "✎ edited"
                return f"✕ denied · {event.reason}" if asked else f"✕ denied {_action(event.action)} · {event.reason}"
            case Blocked():
                return " · ".join(filter(None, (f"✕ blocked {_short(event.what)}", event.remedy)))
            case Retry():
                return f"↻ retrying {event.route} in {event.wait_seconds:.1f} s · {event.why}"
            case Fallback():
                return f"↪ falling back from {event.from_} to {event.to} · {event.why}"
            case Truncated():
                return f"! {shortfall(event)}"
            case Compaction():
                return " · ".join(
                    filter(None, ("≡ summarised earlier messages to fit the model's window", event.reason))
                )
            case LevelChanged():
                return f"· level {event.level}"
            case Notice():
                return f"! {event.text}"
            case Done() if event.remedies:
                return "To allow what was refused: " + " ".join(f"--allow {shlex.quote(r)}" for r in event.remedies)
            case Error():
                return f"✕ error · {event.message}"
            case Cancelled():
                return "✕ cancelled"
        return None

    def _undone(self, event: Undone) -> str:
        what = "↷ redone" if event.redo else "↶ undone"
        if event.quote:
            what += f" “{event.quote}”"
        if self._conversation not in (None, event.conversation):
            what += f": a turn of another conversation, {event.conversation}"
        effects = [changes.listing(event, NAMES_SHOWN), *changes.left_alone(event, NAMES_SHOWN)]
        return " · ".join(filter(None, [what, *effects]))

    def _files_changed(self, event: FilesChanged) -> str | None:
        """A step's list waits for its result. What undo cannot restore is told at once."""
        told = [f"! {warning}" for warning in changes.beyond_undo(event, NAMES_SHOWN)]
        call = self._calls.get(event.call_id)
        if event.files and not call:
            told.append(f"· a job {changes.listing(event, NAMES_SHOWN)}")
        elif event.files and call and call.tool not in ("write", "edit"):
            call.changes.append(changes.listing(event, NAMES_SHOWN))
        return " ".join(told)

    def _result(self, result: ToolResult) -> str | None:
        call = self._calls.pop(result.call_id, _Call())
        what, changed = f"{result.tool} {call.summary}".rstrip(), call.changes
        if result.status == "ok":
            return " · ".join([f"✓ {what}", *changed])
        if call.denied and result.status == "refused":  # The refusal has had its line.
            return " · ".join([f"· before that, {what}", *changed]) if changed else None
        return " · ".join([f"✕ {what}", _outcome(result), *changed])
