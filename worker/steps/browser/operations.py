"""Looking at pages and acting on them.

An act goes to the very element that was aimed at, which lives and dies with its document. If its frame has
another address by then, or it has another name than the person was shown, nothing is done.
"""

import io
import mimetypes
import time
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct, field
from playwright.sync_api import ConsoleMessage, ElementHandle, Error, FilePayload, Frame, Locator

from moh.policy.patterns import ACTING
from moh.policy.urls import BLANK
from moh.worker.protocol.steps import MAX_TRANSFER, Aim, AimedFrame, Operate, Operated, Picture, Stale, Text
from moh.worker.steps.browser.frames import address, focused, wake_empty_frames
from moh.worker.steps.browser.layout import misfits
from moh.worker.steps.browser.scripts import evaluate
from moh.worker.steps.browser.tabs import Tabs
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.pagetext import sendable

_READY_MS = 5000  # For an element to become visible, enabled and still.
_SNAPSHOT_MS = 10_000  # Frames that have not answered by then are left out.
_MOMENT = 0.02  # Seconds in which a rule can answer, and a person cannot.
_LOOKS = 3
_NAME = """element => {
  const tag = element.localName;
  const kind = element.role || {a: 'link', input: element.type + ' input', body: 'page', html: 'page'}[tag] || tag;
  const isButton = /^(submit|button|reset)$/.test(element.type);
  const name = element.ariaLabel || element.labels?.[0]?.innerText || element.placeholder || element.alt
    || (kind != 'page' && element.innerText) || (isButton && element.value) || element.title || element.name || '';
  const leads = element.closest('a[href]')?.href
    ?? (element.hasAttribute('formaction') ? element.formAction : element.form?.action);
  return `${kind} ${JSON.stringify(String(name).trim().slice(0, 100))}` + (leads ? `, which leads to ${leads}` : '');
}"""
_SCROLL = """sign => {
  let box = document.elementFromPoint(innerWidth / 2, innerHeight / 2);
  const scrolls = box => box.scrollHeight > box.clientHeight && /auto|scroll/.test(getComputedStyle(box).overflowY);
  while (box && (box == document.body || !scrolls(box))) box = box.parentElement;
  box ??= document.scrollingElement;
  box.scrollBy({top: sign * box.clientHeight * 0.9, behavior: 'instant'});
  const top = Math.round(box.scrollTop);
  return `Pixels ${top} to ${top + box.clientHeight} of ${box.scrollHeight} are in view.`;
}"""


Element = ElementHandle | Locator


class _Aimed(Struct):
    frame: Frame
    url: str
    element: Element | None
    time: float = field(default_factory=time.monotonic)
    name: str | None = None


def _gone() -> NoReturn:
    raise Error("that element is not there: the page has moved on. Take a new snapshot")


def _found(element: Element) -> ElementHandle:
    if isinstance(element, Locator):
        with suppress(Error):
            return next(iter(element.element_handles()), None) or _gone()
        _gone()
    return element


def _picture(screenshot: bytes) -> Picture:
    from moh.worker.steps.images import fitted  # Pillow is slow to load, and few calls need it.

    if len(screenshot) > MAX_TRANSFER:
        raise StepFailure(f"the screenshot is over {MAX_TRANSFER >> 20} MB. Make the window smaller, or save a .jpg")
    return fitted(io.BytesIO(screenshot))


def _console_line(message: ConsoleMessage) -> str:
    line = f"{message.type}: {message.text[:2000]}"
    # Of a file that failed to load, Chromium gives the address only here.
    source = message.location["url"] if message.type == "error" else ""
    return f"{line} at {source[:500]}" if source else line


class Operator:
    _aimed: _Aimed

    def __init__(self, tabs: Tabs) -> None:
        self._tabs = tabs

    def aim(self, request: Aim) -> AimedFrame:
        if request.acts:
            self._tabs.catch_up()
        page = self._tabs.page
        frame = page.main_frame
        element: Element | None = None
        if request.ref:
            element = page.locator(f"aria-ref={request.ref}")
            if len(page.frames) > 1:  # Finding it takes as long as most acts, so that is done only if it matters.
                element = _found(element)
                frame = element.owner_frame() or _gone()
        elif request.root:
            element = frame.evaluate_handle("document.documentElement").as_element()
        elif request.acts:
            frame, element = focused(page)
        self._aimed = _Aimed(frame, address(frame), element)
        return AimedFrame(self._aimed.url, address(page.main_frame))

    def describe(self) -> Text:
        self._aimed.name = self._name()
        return Text(self._aimed.name)

    def _name(self) -> str:
        element = self._aimed.element = _found(self._aimed.element or _gone())
        return sendable(" ".join(str(element.evaluate(_NAME)).split())[:400])

    def _has_moved_on(self) -> bool:
        aimed = self._aimed
        try:
            if time.monotonic() > aimed.time + _MOMENT:
                self._tabs.catch_up()
            renamed = aimed.name is not None and aimed.name != self._name()
            return renamed or aimed.frame.is_detached() or address(aimed.frame) != aimed.url
        except Error:  # Its document is gone.
            return True

    def operate(self, request: Operate) -> Operated | Stale:
        text, content, sources = "", b"", list[str]()
        if request.verb in ACTING:
            if not (element := self._aimed.element) or self._has_moved_on():
                return Stale()
            if request.verb == "download":
                source, content = self._tabs.download(lambda: self._act(element, request))
                sources = [source]
            elif request.verb == "evaluate":
                text = self._evaluate(element, request.text)
            else:
                self._act(element, request)
            self._tabs.settle()
        elif request.verb in ("navigate", "back"):
            text = self._go(request.text) if request.verb == "navigate" else self._back()
        else:
            text, content, sources = self._steady_look(request)
        tab = address(self._tabs.page.main_frame)
        picture = _picture(content) if request.verb == "screenshot" else None
        return Operated(sendable(text), tab, tuple(sources), content, self._tabs.take_notes(), picture)

    def _evaluate(self, element: Element, script: str) -> str:
        tabs, before = self._tabs, self._tabs.moves
        tabs.acting = True
        try:
            value = evaluate(_found(element), script)
        finally:
            tabs.acting = False
        tabs.await_move(before)
        return value

    def _go(self, url: str) -> str:
        try:
            response = self._tabs.page.goto(url, wait_until="commit")
        except Error as error:
            if "Download is starting" in error.message:
                raise StepFailure("it is a file to download. Use download on a link to it, or curl") from None
            raise
        self._tabs.await_load()
        title = " ".join(self._tabs.title().split())[:300]
        return "\n".join(filter(None, [title and f"Title: {title}", f"HTTP {response.status}" if response else ""]))

    def _back(self) -> str:
        page, before = self._tabs.page, self._tabs.moves
        page.go_back(wait_until="commit")
        if self._tabs.moves == before or page.url == BLANK:
            if self._tabs.count == 1:
                return "There is no earlier page."
            page.close()
        self._tabs.await_load()
        return ""

    def _steady_look(self, request: Operate) -> tuple[str, bytes, list[str]]:
        """Looks again if a document arrived meanwhile. Also returns the address of each frame that may have shown."""
        tabs, element = self._tabs, self._aimed.element
        for left in reversed(range(1 if element or request.verb == "scroll" else _LOOKS)):
            before, sources = tabs.moves, [frame.url for frame in tabs.page.frames]
            try:
                seen = self._look(request, element)
            except Error:
                if tabs.moves == before or not left:
                    raise
            if tabs.moves == before or not left:
                break
            tabs.await_load()
        sources = list(dict.fromkeys(sources + [frame.url for frame in tabs.page.frames]))
        return (seen, b"", sources) if isinstance(seen, str) else ("", seen, sources)

    def _look(self, request: Operate, element: Element | None) -> str | bytes:
        page = self._tabs.page
        match request.verb:
            case "snapshot":
                wake_empty_frames(page)
                return page.aria_snapshot(mode="ai", timeout=_SNAPSHOT_MS)
            case "read":
                return _found(element).inner_text() if element else page.locator(":root").inner_text()
            case "console":
                messages = [_console_line(message) for message in page.console_messages()]
                errors = [f"uncaught: {(error.stack or error.message)[:2000]}" for error in page.page_errors()]
                return "\n".join(messages + errors) or "The console is empty."
            case "scroll" if element:
                _found(element).scroll_into_view_if_needed(timeout=_READY_MS)
                return ""
            case "scroll":
                return str(page.evaluate(_SCROLL, -1 if request.text == "up" else 1))
            case "resize":
                width, height = map(int, request.text.split("x"))
                page.set_viewport_size({"width": width, "height": height})
                self._note_misfits()
                return f"The window is {width} by {height} pixels."
            case _:
                self._note_misfits()
                if request.text == "png":
                    return page.screenshot(type="png")
                return page.screenshot(type="jpeg", quality=80)

    def _note_misfits(self) -> None:
        for misfit in misfits(self._tabs.page):
            self._tabs.note(misfit)

    def _act(self, element: Element, request: Operate) -> None:
        tabs, before = self._tabs, self._tabs.moves
        if len(self._aimed.frame.page.frames) > 1:
            self._require_own_frame(_found(element), request.verb)
        tabs.acting = True
        try:
            with tabs.guard.only(self._aimed.frame):
                self._send_input(element, request)
        except Error as error:
            # A click also waits for the page that it asked for, which may be slow, or held for a question.
            if tabs.moves == before or "waiting for scheduled navigations" not in error.message:
                _found(element)  # If it is gone, that is the better explanation.
                raise
        finally:
            tabs.acting = False

    def _require_own_frame(self, element: ElementHandle, verb: str) -> None:
        if verb in ("type", "press"):
            element.focus()
            astray = focused(self._aimed.frame.page)[0] is not self._aimed.frame
        else:
            astray = bool(element.content_frame() or element.query_selector("iframe, frame, object, embed"))
        if astray:
            raise StepFailure("that would land in another frame. Name an element inside that frame, or beside it")

    def _send_input(self, element: Element, request: Operate) -> None:
        match request.verb:
            case "type":
                element.fill(request.text, timeout=_READY_MS)
            case "select":
                element.select_option(request.text, timeout=_READY_MS)
            case "press":
                element.press(request.text, timeout=_READY_MS)
            case "upload":
                self._upload(element, request)
            case _:
                element.click(timeout=_READY_MS)

    def _upload(self, element: Element, request: Operate) -> None:
        element = _found(element)
        if element.get_attribute("type") != "file":  # Many sites hide the input behind a button of their own.
            with self._aimed.frame.page.expect_file_chooser(timeout=_READY_MS) as chooser:
                element.click(timeout=_READY_MS)
            element = chooser.value.element
            if element.owner_frame() is not self._aimed.frame:
                raise StepFailure("another frame asked for the file, and did not get it")
        kind = mimetypes.guess_type(request.text)[0] or "application/octet-stream"
        element.set_input_files(FilePayload(name=request.text, mimeType=kind, buffer=request.content))
