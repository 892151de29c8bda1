"""The read, write, edit, glob and grep tools."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Self

import trio
from msgspec import Meta, Struct
from msgspec.structs import replace

from moh.supervisor.agent.tools.paths import Path, abbreviated, expanded
from moh.supervisor.agent.tools.pictures import caption, image_of
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.redaction import REDACTED, Redactor
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import (
    BETWEEN_EDITS,
    Changed,
    Excerpt,
    LinePart,
    Picture,
    ReadFile,
    Replace,
    Replacement,
    Search,
    Stale,
    Text,
)

SECONDS = 120
_CUT = re.compile(r"(?= \[(?:the line is cut here|\.\.\. [\w ]+)\]$)", re.MULTILINE)  # By read, or by ripgrep.


async def _search(context: ToolContext, step: Step, request: Search) -> ToolOutput:
    clearance = await context.gate.clear_read(step, request)
    with trio.fail_after(SECONDS):
        found = await context.sandbox.run(clearance, Text)
    return ToolOutput(_without_keys(context.redactor, found.text))


def _without_keys(redactor: Redactor, text: str) -> str:
    *cut, rest = _CUT.split(text)
    return "".join(map(redactor.hide_cut, cut)) + redactor.hide(rest)


class Read(Tool, frozen=True):
    """Reads a text file, with each line's number and a tab in front of it, shows an image, or lists a folder."""

    name = "read"
    only_reads = True

    path: Path
    offset: Annotated[int, Meta(ge=0, le=1 << 40, description="The first line, from 1.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1 << 40, description="How many lines; 2000 by default.")] | None = None
    column: Annotated[int, Meta(ge=0, le=1 << 40, description="Where to read on in a cut line.")] = 0

    def summary(self) -> str:
        return self.path

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        request = ReadFile(expanded(context, self.path), self.offset or 1, self.limit or 2000, self.column or 1)
        clearance = await context.gate.clear_read(step, request)
        with trio.fail_after(SECONDS):
            reply: Excerpt | LinePart | Picture = await context.sandbox.run(clearance, Excerpt, LinePart, Picture)
        if isinstance(reply, Picture):
            return ToolOutput(caption(reply), image=image_of(reply))
        if isinstance(reply, LinePart):
            return ToolOutput(_line_part(context.redactor, request, reply))
        if (text := _without_keys(context.redactor, reply.text)) == reply.text:
            context.seen.read(clearance.request.path, replace(reply, text=""))
        return ToolOutput(text)


def _line_part(redactor: Redactor, request: ReadFile, part: LinePart) -> str:
    stream = redactor.stream()
    stream.feed_text(part.before)  # The part may start within a key.
    text = f"{request.offset}\t{stream.feed_text(part.text)}{stream.flush_text()}"
    if part.goes_on:
        text += f"\n[The line goes on: read on with column={request.column + len(part.text)}.]"
    return text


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
        pattern = expanded(context, self.pattern)
        folder, slash, _ = re.split(r"[*?\[{]", pattern)[0].rpartition("/")
        glob = pattern[len(folder) :] if slash else pattern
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
        path = expanded(context, self.path or ".")
        return await _search(context, step, Search(path, self.glob, self.pattern, self.context))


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
    path, again = expanded(context, path), False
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
        return ToolOutput(f"Wrote {len(self.content.encode())} bytes to {abbreviated(context, path)}")


class OneEdit(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    old_text: str
    new_text: str
    replace_all: bool | None = None


class Edit(Tool, frozen=True):
    """Replaces oldText with newText in a file. oldText must be in it exactly once, unless replaceAll is set, with the
    same white space and without read's line numbers. Read the file first. For several changes, give edits instead:
    each is matched against the file as it is now, and all are made or none."""

    name = "edit"
    may_be_empty = ("oldText", "newText")

    path: Path
    old_text: str | None = None
    new_text: str | None = None
    replace_all: bool = False
    edits: Annotated[tuple[OneEdit, ...], Meta(max_length=100)] = ()

    def summary(self) -> str:
        return self.path

    def edited(self, text: str) -> Self:
        if not self.edits:
            return replace(self, new_text=text)
        texts = text.split(BETWEEN_EDITS)
        if len(texts) != len(self.edits):  # It is not known which text goes where, so the call will fail.
            return replace(self, old_text=None, edits=())
        return replace(self, edits=tuple(replace(e, new_text=new) for e, new in zip(self.edits, texts, strict=True)))

    def _parts(self) -> tuple[Replacement, ...]:
        if self.edits and self.replace_all:
            raise StepFailed("nothing was changed: set replaceAll inside each of the edits that needs it")
        if self.edits and not (self.old_text or self.new_text):
            return tuple(Replacement(each.old_text, each.new_text, bool(each.replace_all)) for each in self.edits)
        if self.edits or self.old_text is None or self.new_text is None:
            raise StepFailed("nothing was changed: give oldText and newText, or edits")
        return (Replacement(self.old_text, self.new_text, self.replace_all),)

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        edit = Replace(self._parts())
        with _explaining_marker(context, step, edit.old + edit.new):
            for part in edit.parts:
                _refuse_marker(context, part.new, part.old)
            path, changed = await _change(context, step, self.path, edit)
        if not context.redactor.finds(edit.new):
            context.seen.edited(path, changed.before, changed.after)
        places = f" in {changed.places} places" if changed.places > 1 else ""
        return ToolOutput(f"Edited {abbreviated(context, path)}{places}")
