"""The read, write, edit, glob and grep tools."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Self

import trio
from msgspec import Meta
from msgspec.structs import replace

from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.redaction import REDACTED, Redactor
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import Changed, Excerpt, ReadFile, Replace, Search, Stale, Text

SECONDS = 120
_CUT = re.compile(r"(?= \[(?:the line is cut here|\.\.\. [\w ]+)\]$)", re.MULTILINE)  # By read, or by ripgrep.
Path = Annotated[str, Meta(min_length=1, max_length=4096, pattern="^[^\\x00]*$")]


async def _search(context: ToolContext, step: Step, request: Search) -> ToolOutput:
    clearance = await context.gate.clear_read(step, request)
    with trio.fail_after(SECONDS):
        found = await context.sandbox.run(clearance, Text)
    return ToolOutput(_without_keys(context.redactor, found.text))


def _without_keys(redactor: Redactor, text: str) -> str:
    *cut, rest = _CUT.split(text)
    return "".join(map(redactor.hide_cut, cut)) + redactor.hide(rest)


class Read(Tool, frozen=True):
    """Reads a text file, with each line's number and a tab in front of it, or lists a folder."""

    name = "read"
    only_reads = True

    path: Path
    offset: Annotated[int, Meta(ge=0, le=1 << 40, description="The first line, from 1.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1 << 40, description="How many lines; 2000 by default.")] | None = None

    def summary(self) -> str:
        return self.path

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        clearance = await context.gate.clear_read(step, ReadFile(self.path, self.offset or 1, self.limit or 2000))
        with trio.fail_after(SECONDS):
            excerpt = await context.sandbox.run(clearance, Excerpt)
        if (text := _without_keys(context.redactor, excerpt.text)) == excerpt.text:
            context.seen.read(clearance.request.path, replace(excerpt, text=""))
        return ToolOutput(text)


class GlobTool(Tool, frozen=True):
    """Lists the files whose paths match a pattern, such as `src/**/*.py`. One with no slash matches at any depth.
    Skips what git ignores."""

    name = "glob"
    only_reads = True

    pattern: Path

    def summary(self) -> str:
        return self.pattern

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        # The folders before the first wildcard are where the search starts, and what the gate judges.
        folder, slash, _ = re.split(r"[*?\[{]", self.pattern)[0].rpartition("/")
        glob = self.pattern[len(folder) :] if slash else self.pattern
        return await _search(context, step, Search(folder or slash or ".", glob.rstrip("/") or None, None))


class Grep(Tool, frozen=True):
    """Searches file contents for a regular expression (ripgrep's syntax; `(?i)` ignores case).
    Returns path:line:text. Skips binary files and what git ignores."""

    name = "grep"
    only_reads = True

    pattern: Path
    path: Annotated[Path, Meta(description="A file or folder; by default the working directory.")] | None = None
    glob: Annotated[Path, Meta(description="Only files that match this, such as `*.py`.")] | None = None
    context: Annotated[int, Meta(ge=0, le=100, description="Lines to show around each match.")] = 0

    def summary(self) -> str:
        return f"{self.pattern} in {self.path}" if self.path else self.pattern

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        return await _search(context, step, Search(self.path or ".", self.glob, self.pattern, self.context))


@contextmanager
def _explaining_marker(context: ToolContext, step: Step, text: str) -> Iterator[None]:
    try:
        yield
    except StepFailed:
        if REDACTED in text and context.redactor.spellings:
            step.note(f"{REDACTED} stands for a key that is kept from you. Use edit on the text before or after it.")
        raise


def _refuse_marker(context: ToolContext, new: str, old: str = "") -> None:
    """At any path, since a copy can be moved over the file with the key. An edit may keep a marker that is there."""
    if context.seen.repeats_redaction(new) and not context.seen.repeats_redaction(old):
        raise StepFailed(f"nothing was written, as {REDACTED} could take the place of a key")


async def _change(context: ToolContext, step: Step, path: str, change: str | Replace) -> tuple[str, Changed]:
    """Returns the resolved path, and the file's versions. Asks again if the file changed after its diff was shown."""
    again = False
    while True:
        clearance = await context.gate.clear_change(step, path, change, context.seen.version, again=again)
        request = clearance.request
        reply: Changed | Stale = await context.sandbox.run(clearance, Changed, Stale)
        if isinstance(reply, Changed):
            step.changes.clear()  # The result names the file.
            return request.path, reply
        if request.previewed_version is None:  # No diff was shown, so it is the model that has not seen the content.
            raise StepFailed(f"nothing was written: {context.seen.why_not(request.path)}")
        again = True


class Write(Tool, frozen=True):
    """Creates a file, with any missing folders, or replaces all the content of one that you have read whole.
    For a part of a file, use edit."""

    name = "write"

    path: Path
    content: str

    def summary(self) -> str:
        return self.path

    def edited(self, text: str) -> Self:
        return replace(self, content=text)

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        with _explaining_marker(context, step, self.content):
            _refuse_marker(context, self.content)
            path, versions = await _change(context, step, self.path, self.content)
        if not context.redactor.finds(self.content):  # From now on, the model sees its own call with keys hidden.
            context.seen.wrote(path, versions.after)
        return ToolOutput(f"Wrote {len(self.content.encode())} bytes to {path}")


class Edit(Tool, frozen=True):
    """Replaces oldText with newText in a file. oldText must be in it exactly once, with the same white space and
    without read's line numbers. Read the file first."""

    name = "edit"

    path: Path
    old_text: str
    new_text: str

    def summary(self) -> str:
        return self.path

    def edited(self, text: str) -> Self:
        return replace(self, new_text=text)

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        with _explaining_marker(context, step, self.old_text + self.new_text):
            _refuse_marker(context, self.new_text, self.old_text)
            path, versions = await _change(context, step, self.path, Replace(self.old_text, self.new_text))
        if not context.redactor.finds(self.new_text):
            context.seen.edited(path, versions.before, versions.after)
        return ToolOutput(f"Edited {path}")
