"""How far a subagent has got, going by its events: for the screen, and for its parent if it is cut off."""

from moh.supervisor.conversations.events import (
    AssistantMessage,
    Event,
    FilesChanged,
    PermissionDenied,
    PermissionGranted,
    PermissionRequested,
    SubagentStarted,
    ToolCall,
    ToolResult,
)

_MOST_NAMED = 20
_LONGEST_STEP, _LONGEST_WORDS = 200, 4000  # Characters.


class Progress:
    def __init__(self, start: SubagentStarted) -> None:
        self.start = start
        self.steps: list[str] = []
        self.running: dict[str, ToolCall] = {}  # By id.
        self.changes: list[FilesChanged] = []
        self.is_asking = False
        self._last_words = ""

    def follow(self, event: Event) -> None:
        match event:
            case AssistantMessage():
                self._last_words = event.text.strip() or self._last_words
            case ToolCall():
                self.running[event.call_id] = event
            case ToolResult() if call := self.running.pop(event.call_id, None):
                self.steps.append(f"{_named(call)}: {event.status}")
            case FilesChanged():
                self.changes.append(event)
            case PermissionRequested() | PermissionGranted() | PermissionDenied():
                self.is_asking = isinstance(event, PermissionRequested)

    @property
    def changed(self) -> FilesChanged:
        """All of its changes as one."""
        files = tuple(dict.fromkeys(file for each in self.changes for file in each.files))
        unkept = tuple(path for each in self.changes for path in each.unkept)
        outside = tuple(path for each in self.changes for path in each.outside)
        return FilesChanged(self.start.call_id, files, sum(each.more for each in self.changes), unkept, outside)

    def cut_off(self, why: str) -> str:
        """What the parent is told in place of an answer."""
        steps = [*self.steps, *(f"{_named(call)}: outcome unknown" for call in self.running.values())]
        lines = [f"The subagent was cut off before its answer: {why}. What it did stays, and it is not run again."]
        lines += ["Its last steps:", *steps[-_MOST_NAMED:]] if steps else ["It took no step."]
        if self._last_words:
            lines.append(f"Its last words: {self._last_words[:_LONGEST_WORDS]}")
        return "\n".join(lines)


def _named(call: ToolCall) -> str:
    return f"- {call.tool} {' '.join(call.summary.split())[:_LONGEST_STEP]}"
