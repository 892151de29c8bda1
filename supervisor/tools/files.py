"""The read, write, edit, glob and grep tools."""

import re
from typing import Annotated, Literal, Self

import trio
from msgspec import Meta
from msgspec.structs import replace

from moh.policy.actions import FileAccess
from moh.supervisor.engine.client import Question
from moh.supervisor.engine.facts import fact, judge
from moh.supervisor.sandbox.jail import StepFailed
from moh.supervisor.sandbox.step import Step, Unremarked
from moh.supervisor.tools.tool import Outcome, Tool, Workshop
from moh.worker.protocol import UNSEEN, ChangeFile, Preview, ReadFile, Replace, Search, Stale, Text

SECONDS = 120
_OVERWRITES = "This file exists, but moh may not read it. All that is in it now will be lost."
_CHANGED = "Asked again: the file changed after the last diff was shown."
Path = Annotated[str, Meta(min_length=1, max_length=4096, pattern="^[^\\x00]*$")]


async def _reading(shop: Workshop, step: Step, path: str, request: ReadFile | Search) -> Outcome:
    action = FileAccess("read", shop.absolute(path))

    async def resolved(question: Question) -> Question:
        return replace(question, resolved=before)

    before = fact(shop.gate.policy, action.path).resolved
    clearance = await shop.gate.clear(step.call_id, action, illustrate=resolved)
    if clearance.facts[action.path].resolved != before:
        raise StepFailed("a link on the path changed meanwhile. Try again")
    if isinstance(request, Search):  # It counts the files that it may not read, and does not name them.
        step = Unremarked(step.call_id)
    with trio.fail_after(SECONDS):
        return Outcome((await shop.jails.ask(step, clearance.grants, replace(request, path=before), Text)).text)


class Read(Tool, frozen=True):
    """Reads a text file, with each line's number and a tab in front of it, or lists a folder."""

    name = "read"

    path: Path
    offset: Annotated[int, Meta(ge=0, le=1 << 40, description="The first line, from 1.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1 << 40, description="How many lines; 2000 by default.")] | None = None

    def summary(self) -> str:
        return self.path

    async def perform(self, shop: Workshop, step: Step) -> Outcome:
        return await _reading(shop, step, self.path, ReadFile("", self.offset or 1, self.limit or 2000))


class Glob(Tool, frozen=True):
    """Lists the files whose paths match a pattern, such as `src/**/*.py`. One with no slash matches at any depth.
    Skips what git ignores."""

    name = "glob"

    pattern: Path

    def summary(self) -> str:
        return self.pattern

    async def perform(self, shop: Workshop, step: Step) -> Outcome:
        # The folders before the first wildcard are where the search starts, and what the gate judges.
        folder, slash, _ = re.split(r"[*?\[{]", self.pattern)[0].rpartition("/")
        glob = self.pattern[len(folder) :] if slash else self.pattern
        return await _reading(shop, step, folder or slash or ".", Search("", glob.rstrip("/") or None, None))


class Grep(Tool, frozen=True):
    """Searches file contents for a regular expression (ripgrep's syntax; `(?i)` ignores case).
    Returns path:line:text. Skips binary files and what git ignores."""

    name = "grep"

    pattern: Path
    path: Annotated[Path, Meta(description="A file or folder; by default the working directory.")] | None = None
    glob: Annotated[Path, Meta(description="Only files that match this, such as `*.py`.")] | None = None

    def summary(self) -> str:
        return f"{self.pattern} in {self.path}" if self.path else self.pattern

    async def perform(self, shop: Workshop, step: Step) -> Outcome:
        return await _reading(shop, step, self.path or ".", Search("", self.glob, self.pattern))


class _Change:
    """A write or an edit on its way through the gate. It happens only to the content whose diff was shown."""

    def __init__(self, shop: Workshop, step: Step, tool: Literal["write", "edit"], path: str, change: str | Replace):
        self._shop, self._step, self._change = shop, step, change
        self._action = FileAccess(tool, shop.absolute(path))
        self._shown: ChangeFile | None = None
        self._failure: StepFailed | None = None
        self._again = False

    async def _illustrate(self, question: Question) -> Question:
        change, file = self._change, fact(self._shop.gate.policy, self._action.path)
        path, notes = file.resolved, [_CHANGED] * self._again
        question = replace(question, resolved=path, editable=change if isinstance(change, str) else change.new)
        grants = [FileAccess("read", grant.path) for grant in judge(self._shop.gate.policy, self._action).grants]
        request = ChangeFile(path, change, preview=True)
        # A write does not need to read the file, so it is no news if the preview may not.
        step = Unremarked(self._step.call_id) if isinstance(change, str) else self._step
        try:
            with trio.fail_after(SECONDS):
                preview = await self._shop.jails.ask(step, grants, request, Preview)
        except StepFailed as failure:
            if not grants or isinstance(change, str):
                raise  # There is nothing to ask about.
            # Outside the fence, even whether a text is in the file is not the model's to learn unasked.
            self._failure = failure
            return replace(question, detail=f"The edit will fail: {failure}.")
        unreadable = file.exists and preview.version == UNSEEN
        self._shown = ChangeFile(path, change, expected=None if unreadable else preview.version)
        return replace(question, diff=preview.diff, detail="\n".join(notes + [_OVERWRITES] * unreadable) or None)

    async def make(self) -> Outcome:
        if self._action.path.endswith("/"):
            raise StepFailed("the path names a folder, not a regular file")
        change = self._change
        details = {"content": change} if isinstance(change, str) else {"oldText": change.old, "newText": change.new}
        while True:
            self._shown = self._failure = None
            gate = self._shop.gate
            clearance = await gate.clear(self._step.call_id, self._action, details=details, illustrate=self._illustrate)
            if self._failure:
                raise self._failure
            request = self._shown or ChangeFile(clearance.facts[self._action.path].resolved, change)
            if request.path == clearance.facts[self._action.path].resolved:
                reply: Text | Stale = await self._shop.jails.ask(self._step, clearance.grants, request, Text, Stale)
                if isinstance(reply, Text):
                    return Outcome(reply.text)
            self._again = True


class Write(Tool, frozen=True):
    """Creates a file, with any missing folders, or replaces all of its content. For a part of a file, use edit."""

    name = "write"

    path: Path
    content: str

    def summary(self) -> str:
        return self.path

    def edited(self, text: str) -> Self:
        return replace(self, content=text)

    async def perform(self, shop: Workshop, step: Step) -> Outcome:
        return await _Change(shop, step, "write", self.path, self.content).make()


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

    async def perform(self, shop: Workshop, step: Step) -> Outcome:
        return await _Change(shop, step, "edit", self.path, Replace(self.old_text, self.new_text)).make()
