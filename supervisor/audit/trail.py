"""What a log's events say was done: one record for each run of moh, with an entry for each thing that it did."""

import shlex
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from moh.supervisor.conversations.events import (
    EDITED,
    Blocked,
    Contacted,
    Event,
    FilesChanged,
    LevelChanged,
    ModelCall,
    Notice,
    PermissionDenied,
    PermissionGranted,
    PlanningChanged,
    ProgramStarted,
    SessionStart,
    ToolCall,
    ToolResult,
    Undone,
)

EntryKind = Literal["command", "program", "file", "host", "lookup", "page", "refusal", "undo", "redo"]


class AuditEntry(Struct, rename="camel", omit_defaults=True, gc=False):
    """Its texts are untrusted."""

    ts: datetime
    kind: EntryKind
    what: str
    step: int | None = None  # Counted from the run's start, since a model may use a call's id twice.
    call_id: str | None = None
    by: str | None = None
    status: str | None = None  # How a command ended, or what happened to a file.
    exit_code: int | None = None
    source: str | None = None  # Where a file was moved from.
    program: str | None = None  # The file that was started.
    reason: str | None = None


class AuditedRun(Struct, rename="camel"):
    """One start or resumption of a conversation, or one `exec`."""

    ts: datetime
    conversation: str
    user: str | None
    hostname: str | None
    project: str
    cwd: str | None
    commit: str | None
    level: str
    model: str | None  # The one that it began with.
    resumed: bool
    models: list[str] = []  # Those that it called, which /model or a fallback may have chosen.
    entries: list[AuditEntry] = []


_RunKey = tuple[str, datetime]


def _key(run: AuditedRun) -> _RunKey:
    return run.conversation, run.ts


def _fullness(run: AuditedRun) -> int:
    return len(run.models) + sum(2 if entry.status else 1 for entry in run.entries)


class _Step(Struct):
    number: int | None
    call: ToolCall | None
    command: AuditEntry | None = None
    contacts: set[tuple[EntryKind, str]] = set()
    lookups: dict[str, AuditEntry] = {}  # Those that no connection has followed, by name.


class Trail:
    """Takes any number of logs."""

    def __init__(self) -> None:
        self._runs: list[AuditedRun] = []
        self._steps: dict[str | None, _Step] = {}  # The present run's, by call id.
        self._step_count = 0
        self._active: set[_RunKey] = set()  # The others were only opened and left.
        self._undos: dict[str, _RunKey] = {}  # Several runs may tell of one. It is listed with the first.

    def runs(self, since: float | None) -> list[AuditedRun]:
        """Oldest first. `since` is a Unix time. Of the copies of a run, the fullest is taken."""
        fullest = {_key(run): run for run in sorted(self._runs, key=_fullness) if _key(run) in self._active}
        runs = sorted(fullest.values(), key=lambda run: run.ts)
        if since is None:
            return runs
        for run in runs:
            run.entries = [entry for entry in run.entries if entry.ts.timestamp() >= since]
        return [run for run in runs if run.entries or run.ts.timestamp() >= since]

    def add_log(self, events: Iterable[Event], conversation: str, *, named_for_id: bool = True) -> None:
        for number, event in enumerate(events):
            if isinstance(event, SessionStart):
                self._begin(_run_from(event, conversation if named_for_id else event.id))
            else:
                if number == 0:  # Its session_start is damaged or gone.
                    self._begin(AuditedRun(event.ts, conversation, None, None, "", None, None, "", None, False))
                self._add(event)

    def _begin(self, run: AuditedRun) -> None:
        self._runs.append(run)
        self._steps, self._step_count = {}, 0

    def _add(self, event: Event) -> None:
        if not isinstance(event, Notice | LevelChanged | PlanningChanged):
            self._active.add(_key(self._runs[-1]))
        match event:
            case ModelCall() if (route := f"{event.endpoint}/{event.model}") not in self._runs[-1].models:
                self._runs[-1].models.append(route)
            case ToolCall():
                self._step_count += 1
                self._steps[event.call_id] = _Step(self._step_count, event)
            case PermissionGranted():
                self._granted(event)
            case ToolResult():
                self._finished(event)
            case ProgramStarted():
                arguments = shlex.join(event.arguments) + (" …" if event.more else "")
                self._entry(event, "program", arguments).program = event.path
            case Contacted():
                self._contact(event, "lookup" if event.lookup else "host", event.host)
            case PermissionDenied() if event.reason != EDITED:
                self._entry(event, "refusal", event.action).reason = (
                    f"it tried to {event.effect}: {event.reason}" if event.effect else event.reason
                )
            case Blocked():
                self._entry(event, "refusal", event.what).reason = "blocked by the sandbox"
            case FilesChanged():
                self._files(event, "file")
                for path in event.outside:
                    self._entry(event, "file", path).status = "outside"
            case Undone() if self._undos.setdefault(event.id, run := _key(self._runs[-1])) == run:
                self._files(event, "redo" if event.redo else "undo")

    def _step(self, call_id: str | None) -> _Step:
        return self._steps.get(call_id) or _Step(None, None)

    def _entry(self, event: Event, kind: EntryKind, what: str) -> AuditEntry:
        call_id = getattr(event, "call_id", None)
        entry = AuditEntry(event.ts, kind, what, self._step(call_id).number, call_id)
        self._runs[-1].entries.append(entry)
        return entry

    def _granted(self, event: PermissionGranted) -> None:
        """The grant has what really ran, which the person may have edited. One action can have several grants."""
        tool, _, what = event.action.partition(":")
        if tool == "bash":
            step = self._step(event.call_id)
            step.command = step.command or self._entry(event, "command", what)
            step.command.what, step.command.by = what, step.call.by if step.call else None
            if event.agent:
                step.command.by = f"subagent {event.agent}"
        elif tool == "net":
            self._contact(event, "host", what)
        elif tool == "fetch" or event.action.startswith("browser:navigate "):
            self._contact(event, "page", what.removeprefix("navigate "))

    def _contact(self, event: PermissionGranted | Contacted, kind: EntryKind, what: str) -> None:
        """Listed once for each step. A connection takes the place of its name's look-up."""
        step = self._step(event.call_id)
        if (kind, what) in step.contacts:
            return
        step.contacts.add((kind, what))
        if kind == "lookup":
            step.lookups[what] = self._entry(event, kind, what)
        elif kind == "host" and (lookup := step.lookups.pop(what.rpartition(":")[0], None)):
            lookup.kind, lookup.what = kind, what
        else:
            self._entry(event, kind, what)

    def _finished(self, result: ToolResult) -> None:
        step = self._step(result.call_id)
        if step.command:
            step.command.status, step.command.exit_code = result.status, result.exit_code
        names_no_files = self._runs[-1].user is None  # A log of 0.1.0, where only the file tools show a change.
        if names_no_files and step.call and result.tool in ("write", "edit") and result.status == "ok":
            self._entry(result, "file", step.call.summary).status = "changed"

    def _files(self, event: FilesChanged | Undone, kind: EntryKind) -> None:
        for file in event.files:
            entry = self._entry(event, kind, file.path)
            entry.status, entry.source = file.kind, file.source
        if event.more:
            self._entry(event, kind, f"{event.more} more, which the log does not name").status = "unlisted"


def _run_from(start: SessionStart, conversation: str) -> AuditedRun:
    return AuditedRun(
        start.ts,
        conversation,
        start.user,
        start.hostname,
        start.project,
        start.cwd,
        start.commit,
        start.level,
        start.model,
        start.resumed,
    )
