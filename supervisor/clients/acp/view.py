"""A conversation's events as the editor's updates, whether they happen now or are replayed."""

import os
from collections.abc import Callable

import trio
from msgspec import Struct

from moh.supervisor.clients.acp import calls
from moh.supervisor.clients.acp.markdown import Prose, block, document, span
from moh.supervisor.clients.acp.messages import (
    CallChanged,
    Content,
    DiffBlock,
    PlanEntry,
    PlanUpdate,
    ReplyChunk,
    TextBlock,
    ThoughtChunk,
    Update,
    UserChunk,
)
from moh.supervisor.conversations import events
from moh.supervisor.conversations.describe import Describer

OUTPUT_SHOWN = 8000  # The last characters of a running command. Each update replaces the one before.
_OUTPUT_PAUSE = 0.1  # Seconds between such updates.
_STATUSES = {"[ ]": "pending", "[>]": "in_progress", "[x]": "completed"}


def new_id() -> str:
    """The editor needs ids that are unique in the session, and some models use theirs again."""
    return f"call-{os.urandom(6).hex()}"


class OpenCall(Struct):
    id: str  # As the editor knows it.
    subject: list[Content | DiffBlock] = []  # Its diff or its plan. This can stand for its output.
    notes: list[str] = []
    output: str = ""
    has_new_output: bool = False
    is_running: bool = False


class EditorView:
    def __init__(self, send: Callable[[Update], None], cwd: str) -> None:
        self._send, self._cwd = send, cwd
        self.calls: dict[str | None, OpenCall] = {}  # By the log's id.
        self._arguments: dict[tuple[int, str], str] = {}  # By subagent, or 0, and by the id that the model wrote.
        self._describer = Describer()
        self._reply, self._thought = Prose(), Prose()
        self._has_streamed = False  # The reply under way.
        self._more_output = trio.Event()

    def say(self, line: str) -> None:
        """A line of moh's own, among the model's replies."""
        self._send(ReplyChunk(TextBlock(f"{self._reply.end()}\n**moh** {span(line)}\n\n")))

    def show_text(self, text: str) -> None:
        self._has_streamed = True
        self._send(ReplyChunk(TextBlock(self._reply.feed(text))))

    def show_reasoning(self, text: str) -> None:
        self._send(ThoughtChunk(TextBlock(self._thought.feed(text))))

    def show_output(self, call_id: str, text: str) -> None:
        if call := self.calls.get(call_id):
            call.output, call.has_new_output = (call.output + text)[-OUTPUT_SHOWN:], True
            self._more_output.set()

    async def stream_output(self) -> None:
        while True:
            await self._more_output.wait()
            self._more_output = trio.Event()
            for call in self.calls.values():
                if call.has_new_output:
                    call.has_new_output = False
                    self._send(CallChanged(call.id, content=[block(call.output)]))
            await trio.sleep(_OUTPUT_PAUSE)

    def replay(self, event: events.Event) -> None:
        """What the editor shows by itself when it happens has to be sent now."""
        match event:
            case events.UserMessage() if not event.agent:
                self._send(UserChunk(TextBlock(event.text)))
            case events.Error():
                self.say(f"✕ error · {event.message}")
            case events.Notice():
                return  # Those that still hold are given again.
        self.show(event)

    def show(self, event: events.Event) -> None:
        line = self._describer.describe(event)
        call = self.calls.get(getattr(event, "call_id", None))
        if isinstance(event, events.AssistantMessage):
            self._arguments |= {(event.agent or 0, each.id): each.arguments for each in event.calls}
        match event:
            case events.UserMessage() | events.AssistantMessage() if event.agent:
                pass  # A subagent shows as its calls, and as its answer in its parent's call.
            case events.SubagentStarted() if call:
                heading = calls.title(f"subagent {event.number}", event.description)
                self._send(CallChanged(call.id, heading, status="in_progress"))
            case events.UserMessage():
                self._reply, self._thought = Prose(), Prose()
            case events.AssistantMessage():
                if event.text and not self._has_streamed:
                    self.show_text(event.text)
                self._end_reply()
            case events.Retry() | events.Fallback() | events.Compaction():
                void = " · the reply above was cut short and does not count" if self._has_streamed else ""
                self._end_reply()
                self.say(f"{line}{void}")
            case events.Cancelled() | events.Error():
                self._end_reply()
            case events.ToolCall():
                self._start(event)
            case events.PermissionGranted() if call and not call.is_running:
                call.is_running = True
                self._send(CallChanged(call.id, status="in_progress"))
            case events.PermissionDenied(reason=events.EDITED) if call:
                call.subject = []
            case events.ToolResult():
                self._finish(event, line)
            case events.PermissionRequested() | events.InstructionsRead() | events.Done():
                pass
            case events.LevelChanged() | events.PlanningChanged():
                pass  # The mode shows them.
            case events.PermissionDenied() | events.Blocked() if call:
                pass  # The call's result tells of it.
            case _ if line and call:
                call.notes.append(line)
            case _ if line:
                self.say(line)

    def _end_reply(self) -> None:
        self._has_streamed = False
        for prose, chunk in ((self._thought, ThoughtChunk), (self._reply, ReplyChunk)):
            if rest := prose.end():
                self._send(chunk(TextBlock(rest)))

    def _start(self, event: events.ToolCall) -> None:
        written = event.call_id.partition("/")[2] if event.agent else event.call_id
        arguments = calls.arguments_in(self._arguments.pop((event.agent or 0, written), "{}"))
        if event.tool == events.TODO:
            return
        started = calls.started(new_id(), event, arguments, self._cwd)
        call = self.calls[event.call_id] = OpenCall(started.tool_call_id)
        if started.kind == "edit" and started.locations:
            call.subject = calls.diffs_of_arguments(started.locations[0].path, arguments)
        elif event.tool == events.PLAN:
            call.subject = [document(event.summary)]
        self._send(started)

    def _finish(self, result: events.ToolResult, line: str | None) -> None:
        is_ok = result.status == "ok"
        if result.tool == events.TODO and is_ok:
            items = (item for item in result.output.split("\n") if item[:3] in _STATUSES)
            self._send(PlanUpdate([PlanEntry(Prose().feed(item[4:]), _STATUSES[item[:3]], "medium") for item in items]))
        if call := self.calls.pop(result.call_id, None):
            content = (call.subject if is_ok or result.tool == events.PLAN else []) or [
                block(result.output or line or result.status)
            ]
            content.extend(map(block, call.notes))
            self._send(CallChanged(call.id, status="completed" if is_ok else "failed", content=content))
