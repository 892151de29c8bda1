"""The conversation as the person sees it: events become scrollback, and what is still going on is live."""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from msgspec.structs import replace

from moh.supervisor.clients.interface.blocks import Block, Blocks, markdown_rows
from moh.supervisor.clients.interface.diffs import change_rows
from moh.supervisor.clients.interface.rows import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    GOOD,
    PLAIN,
    WARN,
    Row,
    clip,
    paragraph,
    spelled,
    wrap,
)
from moh.supervisor.clients.interface.screen import Screen
from moh.supervisor.conversations import changes
from moh.supervisor.conversations.describe import NAMES_SHOWN, Describer
from moh.supervisor.conversations.events import (
    PLAN,
    STEERED,
    TODO,
    AssistantMessage,
    Blocked,
    Cancelled,
    Compaction,
    Done,
    Error,
    Event,
    Fallback,
    FilesChanged,
    LevelChanged,
    Notice,
    PermissionDenied,
    PermissionGranted,
    PermissionRequested,
    Retry,
    RulesSaved,
    SubagentStarted,
    ToolCall,
    ToolResult,
    UserMessage,
)
from moh.supervisor.conversations.progress import Progress

PAST_SHOWN = 1000  # Events of a resumed conversation.
_OUTPUT_LINES = {"model": 6, "person": 200}
_LIVE_CHARACTERS = 2000
_SAID_CHARACTERS = 4000
_LANGUAGE = re.compile(r"(?:```|~~~) *([\w+#.-]+)")
_BOLD_LINE = re.compile(r"\*\*([^*]+)\*\*")
_TODO_STYLES = {"[ ]": PLAIN, "[>]": BOLD, "[x]": DIM}
_MARKS = {"✓": GOOD, "✕": BAD, "↶": ACCENT, "↷": ACCENT, "+": ACCENT}


def output_lines(text: str) -> list[str]:
    """As a terminal would leave them: of a line that was drawn over and over, the last state."""
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip("\n").split("\n")] if text else []


def _load_highlighters(languages: set[str]) -> None:
    for language in languages:
        markdown_rows(f"```{language}\n.", 80)


def _block(block: Block, width: int) -> list[Row]:
    rows = markdown_rows(block.text, width)
    return rows if block.continues else [[], *rows]


def _output(text: str, count: int, width: int, whole_lines: bool = False) -> list[Row]:
    """The end of a command's output."""
    lines, gutter = output_lines(text), [(DIM, "  │ ")]
    if whole_lines:
        return [row for line in lines[-count:] for row in paragraph(line, width, PLAIN, gutter)]
    return [clip(gutter + spelled(line[:width], DIM), width) for line in lines[-count:]]


def _result(text: str, by: str, width: int) -> list[Row]:
    count = _OUTPUT_LINES[by]
    rows = _output(text, count, width, whole_lines=by == "person")
    if (earlier := len(output_lines(text)) - count) > 0:
        rows.insert(0, clip([(DIM, f"  │ … {earlier} earlier lines (ctrl+o)")], width))
    return rows


def _without_notes(output: str, changed: list[FilesChanged]) -> str:
    """The model's notes on these changes are left out, as the rows below the output say the same."""
    notes = {f"[{note}]" for event in changed for note in changes.notes_for_model(event)}
    for note in notes:
        before, found, after = output.rpartition(note)
        if found:
            output = before + after.removeprefix("\n")
    return output


def _changed(event: FilesChanged, listed: bool, width: int) -> list[Row]:
    """With `listed`, the files are named. What undo cannot restore always is."""
    lines = [(ACCENT, "  ± ", changes.listing(event, NAMES_SHOWN))] if listed and event.files else []
    lines += [(WARN, "  ! ", warning) for warning in changes.beyond_undo(event, NAMES_SHOWN)]
    return [row for style, mark, text in lines for row in wrap(spelled(text), width, [(style, mark)])]


def _heading(call: ToolCall, width: int) -> Row:
    return clip([(ACCENT, "▸ "), *spelled(f"{call.tool} {call.summary[:width]}")], width)


def _subagent(progress: Progress, width: int) -> Row:
    """Its name, and what it is doing."""
    doing = next((f"{call.tool} {call.summary[:width]}" for call in progress.running.values()), "thinking")
    name = clip(spelled(f"subagent {progress.start.number}: {progress.start.description}"), width // 2)
    state = spelled("waits for you" if progress.is_asking and progress.running else doing, DIM)
    return clip([(ACCENT, "▸ "), *name, (DIM, f" · step {len(progress.steps) + 1} · "), *state], width)


def _reasoning(line: str, width: int) -> list[Row]:
    """It is not Markdown to moh, but some services head each part with a bold line."""
    if heading := _BOLD_LINE.fullmatch(line):
        return paragraph(heading[1], width, f"{DIM} {BOLD}", [(DIM, "  ")])
    return paragraph(line, width, DIM, [(DIM, "  ")])


def _todo(listed: str, width: int) -> list[Row]:
    """Each line of the todo tool's result is a box and a step."""
    steps = [(line[:3], line[4:]) for line in listed.split("\n") if line[:3] in _TODO_STYLES]
    return [row for box, text in steps for row in paragraph(text, width, _TODO_STYLES[box], [(DIM, f"  {box} ")])]


class Transcript:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._describer = Describer()
        self._reply: Blocks | None = None
        self._tail: list[Row] = []  # The reply's unfinished block, as it was last drawn.
        self._block_rows = lru_cache(maxsize=1)(_block)  # Each key redraws the live block, which has not changed.
        self._languages: set[str] = set()
        self._output = ""
        self._requests: dict[str | None, str] = {}  # The line of each call's open question.
        self._arguments: dict[str | None, str] = {}  # Of the calls that may yet run as the model wrote them.
        self._changes: list[FilesChanged] = []  # Of the call that is under way, shown below its result.
        self._in_steps = False  # Whether the last thing printed was a one-line step, which needs no space after it.
        self._was_ended = False  # The call under way ran under `inspect` until it was refused, so it has output.
        self._calls: dict[str | None, ToolCall] = {}  # Those under way, by id.
        self._subagents: dict[str | None, Progress] = {}  # Those at work, by their parent's call.
        self._thought = ""  # The unfinished line of the model's reasoning.
        self._is_reasoning = False
        self.last_output = ""

    def add(self, rows: Callable[[int], list[Row]], step: bool = False) -> None:
        if not (step and self._in_steps):
            self._screen.print(lambda width: [[]])
        self._in_steps = step
        self._screen.print(rows)

    def say(self, text: str, mark: str = "·", style: str = DIM) -> None:
        """moh's own word to the person, though it may quote anything."""
        self.add(lambda width: paragraph(text, width, PLAIN, [(style, f"{mark} ")]), step=True)

    def complain(self, text: str) -> None:
        self.say(text, "✕", BAD)

    def _said(self, text: str) -> None:
        if (more := len(text) - _SAID_CHARACTERS) > 0:
            text = f"{text[:_SAID_CHARACTERS]}… (+{more:,} characters)"
        self.add(lambda width: paragraph(text, width, BOLD, [(f"{ACCENT} bold", "> ")]))

    def _step(self, line: str | None) -> None:
        if line:
            mark, _, rest = line.partition(" ")
            self.say(rest, mark, _MARKS.get(mark, WARN))

    def show_reasoning(self, text: str) -> None:
        if not self._is_reasoning:
            self._is_reasoning, self._in_steps = True, False
            self._screen.print(lambda width: [[]])
        *lines, self._thought = (self._thought + text).split("\n")
        if len(self._thought) > _LIVE_CHARACTERS:
            lines, self._thought = [*lines, self._thought], ""
        for line in filter(str.strip, lines):
            self._screen.print(partial(_reasoning, line))
        self._screen.changed()

    def _end_reasoning(self) -> None:
        if self._is_reasoning:
            self.show_reasoning("\n")
            self._is_reasoning = False

    def show_text(self, text: str) -> None:
        self._end_reasoning()
        self._reply = self._reply or Blocks()
        for block in self._reply.feed(text):
            self._print_block(block)
        self._screen.changed()

    def _prepare(self, block: Block) -> None:
        """Markdown, and then each language's highlighter, takes up to 60 ms the first time."""
        if new := {"", *_LANGUAGE.findall(block.text)} - self._languages:
            self._languages |= new
            self._screen.load(partial(_load_highlighters, new))

    def _print_block(self, block: Block) -> None:
        self._prepare(block)
        self._in_steps = False
        self._screen.print(partial(self._block_rows, block))

    def _end_reply(self) -> None:
        self._end_reasoning()
        if self._reply:
            self.show_text("\n")
            if (tail := self._reply.tail()).text.strip():
                self._print_block(tail)
        self._reply, self._tail = None, []

    def show_output(self, call_id: str, text: str) -> None:
        if call_id not in self._calls:  # It is a subagent's.
            return
        self._output = (self._output + text[-_LIVE_CHARACTERS:])[-_LIVE_CHARACTERS:]
        self._screen.changed()

    def show_past(self, events: list[Event]) -> None:
        if (earlier := len(events) - PAST_SHOWN) > 0:
            self.say(f"{earlier} earlier events are not shown here. `moh sessions ID` shows them all.")
        for event in events[-PAST_SHOWN:]:
            self.show_event(event)
        self._calls.clear()

    def _show_subagents(self, event: Event) -> None:
        """Its row follows its work. Only what the person must know goes to the scrollback."""
        line = self._describer.describe(event)
        for progress in self._subagents.values():
            if progress.start.number == event.agent:
                progress.follow(event)
        if isinstance(event, PermissionDenied | Blocked | Retry | Fallback | RulesSaved):
            self._step(line)
        elif isinstance(event, PermissionGranted):
            self._say_remembered(event)
        self._screen.changed()

    def _say_remembered(self, granted: PermissionGranted) -> None:
        for rule in granted.remembered:
            self.say(f"allowed for the rest of this conversation: {rule}", "+", ACCENT)

    def show_event(self, event: Event) -> None:
        if event.agent:
            self._show_subagents(event)
            return
        if isinstance(event, FilesChanged) and event.call_id in self._calls:
            self._changes.append(event)
            return
        line = self._describer.describe(event)
        match event:
            case UserMessage(text=text):
                self._said(text)
            case AssistantMessage(text=text):
                if not self._reply and text:
                    self.show_text(text)
                self._end_reply()
                self._arguments = {call.id: call.arguments for call in event.calls}
            case ToolCall():
                self._calls[event.call_id], self._output, self._was_ended = event, "", False
                if event.by == "person" and event.tool == "bash":
                    self._said(f"!{event.summary}")
                elif event.tool == PLAN:
                    self._print_block(Block(event.summary, continues=False))
            case SubagentStarted():
                self._subagents[event.call_id] = Progress(event)
            case PermissionRequested(effect=str()):
                pass  # The prompt is showing it, and a refusal's own line says all of it.
            case PermissionDenied(effect=str()):
                self._step(line)
                if event.call_id in self._calls:
                    self._was_ended = True
            case PermissionRequested():
                self._requests[event.call_id] = line or ""  # The prompt shows it. Only a refusal repeats it.
            case PermissionGranted():
                self._requests.pop(event.call_id, None)
                self._follow_edit(event)
                self._say_remembered(event)
            case PermissionDenied():
                self._step(self._requests.pop(event.call_id, None))
                self._step(line)
                self._arguments.pop(event.call_id, None)
            case ToolResult():
                self._step(line)
                self._finish_call(event)
            case Retry() | Fallback() | Compaction():
                if self._reply:
                    self.say("the reply above was cut short and does not count")
                self._end_reply()
                self._step(line)
            case Notice(text=text):
                self.say(text, "!", WARN)
            case Error(message=message):
                self._end_reply()
                self.complain(message)
            case Cancelled():
                self._end_reply()
                self.complain("interrupted")
            case Done() | LevelChanged():
                pass
            case _:
                self._step(line)
        self._screen.changed()

    def _follow_edit(self, granted: PermissionGranted) -> None:
        """What is shown running is the command that was allowed, which the person may have edited."""
        tool, _, command = granted.action.partition(":")
        if (call := self._calls.get(granted.call_id)) and tool == "bash":
            self._calls[granted.call_id] = replace(call, summary=command)

    def _finish_call(self, result: ToolResult) -> None:
        by = call.by if (call := self._calls.pop(result.call_id, None)) else "model"
        self._output, self.last_output = "", result.output
        self._requests.pop(result.call_id, None)
        is_file_change = result.tool in ("write", "edit") and result.status == "ok"  # Its own line names the file.
        if result.tool == "bash" and (result.status != "refused" or self._was_ended) and result.output != STEERED:
            self._screen.print(partial(_result, _without_notes(result.output, self._changes), by))
        elif result.tool == TODO and result.status == "ok":
            self._screen.print(partial(_todo, result.output))
        elif is_file_change and result.call_id in self._arguments:
            self._screen.print(partial(change_rows, self._arguments[result.call_id]))
        if progress := self._subagents.pop(result.call_id, None):
            self._changes.append(progress.changed)
        while self._changes:
            self._screen.print(partial(_changed, self._changes.pop(0), not is_file_change))

    def live(self, width: int) -> list[Row]:
        if self._calls:
            headings = [
                _subagent(self._subagents[id], width) if id in self._subagents else _heading(call, width)
                for id, call in self._calls.items()
            ]
            return [*([] if self._in_steps else [[]]), *headings, *_output(self._output, _OUTPUT_LINES["model"], width)]
        if self._thought.strip():
            return _reasoning(self._thought, width)
        if self._reply and (tail := self._reply.tail()).text.strip():
            self._prepare(block := Block(tail.text[-_LIVE_CHARACTERS:], tail.continues))
            if not self._screen.loading:
                self._tail = self._block_rows(block, width)
            return self._tail
        return []
