"""Clearing what the browser does. What is judged depends on the page, so the gate itself talks to the browser.

Guarantees: an act is judged by the address of the frame that holds its element. Each document that a tab or a frame
loads is judged as a `navigate`, whoever asked for it. Nothing is returned of a page that may not be looked at.
Files are read and written in the project's jail, so the browser's own never sees the project.
"""

import os
from contextlib import suppress
from urllib.parse import unquote

from msgspec import Struct, json
from msgspec.structs import replace

from moh.policy.actions import Browse, FileAccess
from moh.policy.patterns import ACTING
from moh.policy.urls import BLANK, parse_url
from moh.policy.verdicts import Decision, Level
from moh.supervisor.gate.approval import Approver, Refused, showing
from moh.supervisor.gate.clearance import Clearance, Executor, Issuer, R
from moh.supervisor.gate.client import Question
from moh.supervisor.gate.facts import fact, judge
from moh.supervisor.gate.files import KnownVersion, approve_file, refuse_folder
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import (
    ABSENT,
    Aim,
    AimedFrame,
    BrowserRequest,
    Bytes,
    Describe,
    Operate,
    Operated,
    Proceed,
    ReadBytes,
    Stale,
    StartBrowser,
    Text,
    WriteBytes,
)

MAX_DOCUMENTS = 100  # In one call.
_ATTEMPTS = 3
_NOT_BY_THE_MODEL = "A link, a redirect, a frame or a script of the page leads there."


class Operation(Struct, frozen=True):
    verb: str
    text: str = ""  # The address, text, option, key, direction, script, size or image format.
    ref: str | None = None
    path: str | None = None  # The file to upload, or where to save a download or a screenshot.


class _ApprovedFile(Struct, frozen=True):
    path: str
    grants: tuple[FileAccess, ...]
    may_replace: bool  # The person was told that a file is there, and said yes.


class Browsing:
    """One operation on its way through the gate. `path` is the operation's path, made absolute."""

    def __init__(
        self, approver: Approver, issuer: Issuer, executor: Executor, step: Step, operation: Operation, path: str | None
    ) -> None:
        self._approver, self._issuer, self._executor, self._step = approver, issuer, executor, step
        self._operation, self._verb, self._path = operation, operation.verb, path or ""
        self._documents: dict[object, bool] = {}  # Whether each may be loaded.
        self._file: _ApprovedFile | None = None

    async def perform(self, known: KnownVersion) -> tuple[Operated, Clearance[WriteBytes] | None]:
        done = await self._operate()
        for note in done.notes:
            self._step.note(note[:1000])
        if self._verb == "screenshot" and self._path:
            self._file = await self._approve_file(_site(done.tab))
        if not (file := self._file) or self._verb == "upload":
            return done, None
        request = WriteBytes(file.path, done.content, None if file.may_replace else known(file.path) or ABSENT)
        return done, self._issuer.issue(Clearance(self._step, request, file.grants))

    async def _operate(self) -> Operated:
        browser, text = self._executor.browser, self._operation.text
        if self._verb == "navigate":  # Judged first, so that Chromium is not started for a refusal.
            await self._approver.approve(self._step, Browse("navigate", text), showing(editable=text))
            self._documents[_document(text)] = True
        async with browser.reserved_for(self._step):
            if not browser.is_running:
                await self._ask(StartBrowser(browser.locate()[0]), Text)
            try:
                if self._verb == "navigate":
                    return await self._ask(Operate("navigate", text), Operated)
                return await (self._act() if self._verb in ACTING else self._look())
            except StepFailed:
                refused = False in self._documents.values() or self._step.had_connection_refused
                if refused and self._verb in ("navigate", "download"):
                    raise Refused("where it leads may not be loaded.") from None
                raise

    async def _ask(self, request: BrowserRequest, *expected: type[R]) -> R:
        browser = self._executor.browser
        clearance = self._issuer.issue(Clearance(self._step, request, isolation=browser.locate()[1]))
        return await browser.ask(clearance, self._on_navigating, *expected)

    async def _on_navigating(self, url: str) -> Clearance[Proceed]:
        allowed = False
        with self._step.timer_paused(), self._step.asking():
            allowed = await self._may_load(url)
        return self._issuer.issue(Clearance(self._step, Proceed(allowed), isolation=self._executor.browser.locate()[1]))

    async def _may_load(self, url: str) -> bool:
        if (key := _document(url)) not in self._documents:
            if len(self._documents) >= MAX_DOCUMENTS:
                self._step.note(f"The page asked for over {MAX_DOCUMENTS} documents. The rest were not loaded.")
                return False
            self._documents[key] = False
            try:
                await self._approver.approve(self._step, Browse("navigate", url), showing(detail=_NOT_BY_THE_MODEL))
                self._documents[key] = True
            except Refused as refusal:
                self._step.note(f"This was not loaded: {url[:500]}: {refusal}")
        return self._documents[key]

    async def _look(self) -> Operated:
        frame = await self._ask(Aim(self._operation.ref if self._verb in ("read", "scroll") else None), AimedFrame)
        url = BLANK if frame.url.startswith("chrome-error:") else frame.url
        await self._approver.approve(self._step, Browse(self._verb, url))
        done = await self._ask(Operate(self._verb, self._operation.text), Operated)
        await self._approve_sources(done, url)
        return done

    async def _approve_sources(self, done: Operated, approved: str) -> None:
        """A result can also come from the page's other frames, or from a page that replaced it meanwhile."""
        for source in done.sources:
            if (url := source.removeprefix("blob:").partition("#")[0]).startswith("http") and url != approved:
                action = Browse(self._verb, url)
                decision = self._approver.verdict(action, {}).decision
                # The yes to a download is for the file, wherever the site keeps it.
                if decision is Decision.DENY or (decision is Decision.ASK and self._verb != "download"):
                    await self._approver.approve(self._step, action)

    async def _act(self) -> Operated:
        verb, text, details = self._verb, self._operation.text, {}
        if transfers := verb in ("upload", "download"):
            details["path"] = self._operation.path
            text = os.path.basename(self._path) if verb == "upload" else ""
        elif verb != "click":
            details["key" if verb == "press" else "text"] = text

        async def with_element(question: Question) -> Question:
            element = await self._ask(Describe(), Text)
            lines = [f"element: {element.text[:500]}".replace("\n", " "), f"site: {_site(frame.url)}"]
            if _site(frame.tab) != _site(frame.url):
                lines[-1] += f", in a frame on {_site(frame.tab)}"
            if verb == "evaluate":  # The bars keep a line of the script from passing for one of moh's.
                lines += ["script:", *(f"| {line}" for line in text.split("\n"))]
                return replace(question, detail="\n".join(lines), editable=text)
            lines += [f"{name}: {json.encode(value).decode()}" for name, value in details.items()]
            return replace(question, detail="\n".join(lines), editable=text if verb == "type" else None)

        for _ in range(_ATTEMPTS):
            frame = await self._ask(Aim(self._operation.ref, acts=True, root=verb == "evaluate"), AimedFrame)
            action = Browse(verb, frame.url)
            if verb == "evaluate" and frame.url == BLANK:  # A blank pop-up has the rights of whichever site opened it.
                raise StepFailed("a script cannot run in a blank page. Navigate first")
            await self._approver.approve(self._step, action, with_element, details=details)
            content = b""
            if transfers:
                self._file = file = await self._approve_file(_site(frame.url))
                if verb == "upload":
                    reading = self._issuer.issue(Clearance(self._step, ReadBytes(file.path), file.grants))
                    content = (await self._executor.run(reading, Bytes)).content
            done: Operated | Stale = await self._ask(Operate(verb, text, content), Operated, Stale)
            if isinstance(done, Operated):
                if verb == "download":
                    await self._approve_sources(done, frame.url)
                return done
        raise StepFailed("the page kept changing, so nothing was done. Take a new snapshot")

    async def _approve_file(self, site: str) -> _ApprovedFile:
        refuse_folder(self._path)
        policy, ask_because = self._approver.policy, None
        file = fact(policy, self._path)
        if self._verb == "upload":
            action, detail = FileAccess("read", self._path), f"It is uploaded to {site}."
            if judge(policy, action).grants and policy.level is not Level.YOLO:
                ask_because = f"uploading {file.resolved} is from outside the project, which is asked about every time"
        else:
            action, detail = FileAccess("write", self._path), f"A {self._verb} from {site} is saved there"
            detail += ", in place of the present file." if file.exists else "."
        approval = await approve_file(self._approver, self._step, action, file, detail, ask_because)
        return _ApprovedFile(file.resolved, approval.grants, approval.asked and file.exists)


def _document(url: str) -> object:
    """A key that is the same for an address as it was given and as Chromium spells it."""
    with suppress(ValueError):
        return parse_url(url), unquote(url.partition("#")[0].partition("?")[2])
    return url


def _site(url: str) -> str:
    with suppress(ValueError):
        return parse_url(url).origin
    return url[:100]
