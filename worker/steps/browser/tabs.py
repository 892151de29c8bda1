"""Chromium and its tabs, and all that pages do by themselves.

No tab, pop-up or frame loads a document before the supervisor has agreed, at each redirect too. No download
is stored unless one is awaited. What else a page connects to is the broker's to judge.

Playwright delivers events only during its calls, so what a page starts between steps waits for the next.
"""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from playwright.sync_api import CDPSession, Dialog, Error, Page, Playwright

from moh.worker.protocol.steps import MAX_TRANSFER
from moh.worker.steps.browser.frames import InputGuard
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.pagetext import sendable

MAX_TABS = 10
_MAX_NOTES = 10
_POLL, _SETTLE_SECONDS, _LOAD_SECONDS, _DOWNLOAD_START_SECONDS = 0.01, 3, 5, 10
_MOVE_SECONDS = 0.05

# Chromium calls its makers whatever its switches say. So all of its traffic goes to a proxy whose name it cannot
# look up, and only the pages' own profile bypasses that.
_NOWHERE = "nowhere.invalid"
_SWITCHES = [
    f"--proxy-server={_NOWHERE}",
    f"--host-resolver-rules=MAP {_NOWHERE} ~NOTFOUND",
    f"--autofill-server-url=https://{_NOWHERE}/",
    "--disable-quic",  # The jail carries no UDP.
    "--disable-gpu",
]

Event = dict[str, Any]


class Tabs:
    def __init__(self, playwright: Playwright, chromium: str, may_load: Callable[[str], bool]) -> None:
        self._may_load = may_load
        self._browser = playwright.chromium.launch(
            executable_path=chromium, args=_SWITCHES, ignore_default_args=["--disable-popup-blocking"], timeout=0
        )
        self._context = self._browser.new_context(proxy={"server": _NOWHERE, "bypass": "*"}, accept_downloads=False)
        self._context.set_default_timeout(0)  # The supervisor keeps the time, and stops its clock for a question.
        self.guard = InputGuard(self._context)
        self.moves = 0  # Grows whenever a document is asked for or replaced.
        self.acting = False
        self._refusals = 0
        self._loading = self._crashed = False
        self._notes: dict[str, None] = {}
        self._tab_sessions = WeakKeyDictionary[Page, CDPSession]()
        self._awaited: Event | None = None  # What is known of the download, while one is wanted.

        # Unlike Playwright's routes, a session with the whole browser also sees redirects, and slows no other request.
        self._session = self._browser.new_browser_cdp_session()
        (self._profile,) = self._session.send("Target.getBrowserContexts")["browserContextIds"]
        self._session.on("Fetch.requestPaused", self._on_document)
        self._session.on("Browser.downloadWillBegin", self._on_download)
        self._session.on("Browser.downloadProgress", self._on_progress)
        self._session.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})
        self._store_downloads(None)
        self._context.on("page", self._on_tab)
        self._context.on("dialog", self._on_dialog)
        self._context.new_page()

    @property
    def page(self) -> Page:
        """The newest tab."""
        return self._context.pages[-1] if self._context.pages else self._context.new_page()

    @property
    def count(self) -> int:
        return len(self._context.pages)

    @property
    def broken(self) -> bool:
        return self._crashed or not self._browser.is_connected()

    def title(self) -> str:
        """From Chromium's history. Asking the page is slow, and would wait for one that is busy."""
        with suppress(Error):
            if (page := self.page) not in self._tab_sessions:
                self._tab_sessions[page] = self._context.new_cdp_session(page)
            history = self._tab_sessions[page].send("Page.getNavigationHistory")
            return str(history["entries"][history["currentIndex"]]["title"])
        return ""

    def take_notes(self) -> tuple[str, ...]:
        notes, self._notes = tuple(self._notes), {}
        return notes

    def note(self, text: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes[sendable(text[:500])] = None

    def catch_up(self) -> None:
        self._session.send("Browser.getVersion")

    def _wait(self, done: Callable[[], object], seconds: float) -> None:
        """Counts its own pauses, so the time that the person takes over a question is left out."""
        while not done() and seconds > 0:
            time.sleep(_POLL)
            seconds -= _POLL
            self.catch_up()

    def settle(self) -> None:
        """Gives a document that was asked for a moment to arrive."""
        self._wait(lambda: not self._loading, _SETTLE_SECONDS)
        self._loading = False

    def await_move(self, since: int) -> None:
        """A document that a script asks for is requested a moment after the script has ended."""
        self._wait(lambda: self.moves != since, _MOVE_SECONDS)

    def await_load(self) -> None:
        self.settle()
        try:
            self.page.wait_for_load_state(timeout=_LOAD_SECONDS * 1000)
        except Error:
            self.note("The page has not finished loading.")

    def _on_document(self, event: Event) -> None:
        self.moves += 1
        self._loading = allowed = self._may_load(event["request"]["url"])
        self._refusals += not allowed
        request = {"requestId": event["requestId"]}
        with suppress(Error):  # The page may have given it up meanwhile.
            if allowed:
                self._session.send("Fetch.continueRequest", request)
            else:  # This reason leaves the old page in place.
                self._session.send("Fetch.failRequest", request | {"errorReason": "Aborted"})

    def _on_arrival(self, _: object) -> None:
        self.moves += 1
        self._loading = False

    def _on_crash(self, _: Page) -> None:
        self._crashed = True

    def _on_error(self, _: Error) -> None:
        """Its text is left to `console`, which is judged as a look."""
        self.note("The page had an uncaught error: see console.")

    def _on_tab(self, page: Page) -> None:
        self._on_arrival(page)
        page.on("framenavigated", self._on_arrival)
        page.on("crash", self._on_crash)
        page.on("pageerror", self._on_error)
        if self.count > MAX_TABS:
            self.note(f"A pop-up was closed: there are {MAX_TABS} tabs already.")
            with suppress(Error):
                page.close()
        elif self.count > 1:
            self.note("A new tab opened, and is the current one. Going back from its first page closes it.")

    def _on_dialog(self, dialog: Dialog) -> None:
        """The yes to an act covers the page's "Are you sure?"."""
        accepted = self.acting or dialog.type == "beforeunload"
        self.note(f"The page's {dialog.type} dialog was {'accepted' if accepted else 'dismissed'}: {dialog.message}")
        with suppress(Error):
            dialog.accept(dialog.default_value) if accepted else dialog.dismiss()

    def _store_downloads(self, folder: str | None) -> None:
        behaviour = {"behavior": "allowAndName", "downloadPath": folder} if folder else {"behavior": "deny"}
        settings = {"browserContextId": self._profile, "eventsEnabled": True}
        self._session.send("Browser.setDownloadBehavior", behaviour | settings)

    def _on_download(self, event: Event) -> None:
        self._loading = False
        if self._awaited == {}:
            self._awaited = event
        else:
            self.note(f"A download was not saved, as only the download action saves one: {event['suggestedFilename']}")

    def _on_progress(self, event: Event) -> None:
        wanted = self._awaited is not None and self._awaited.get("guid") == event["guid"]
        if wanted and self._awaited:
            self._awaited |= event
        if event["state"] == "inProgress" and not (wanted and _size(event) <= MAX_TRANSFER):
            with suppress(Error):
                self._session.send("Browser.cancelDownload", {"guid": event["guid"], "browserContextId": self._profile})

    def download(self, start: Callable[[], None]) -> tuple[str, bytes]:
        """The address and the content of the first download after `start`."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self._store_downloads(folder)
            self._awaited = {}
            try:
                refusals = self._refusals
                start()
                self._wait(lambda: self._awaited or self._refusals > refusals, _DOWNLOAD_START_SECONDS)
                if not (known := self._awaited):
                    raise StepFailure("the element was clicked, but no download began")
                self._wait(lambda: known.get("state") in ("completed", "canceled"), float("inf"))
            finally:
                self._awaited = None
                self._store_downloads(None)
            if _size(known) > MAX_TRANSFER:
                raise StepFailure(f"the download is over {MAX_TRANSFER >> 20} MB. Use curl")
            if known["state"] != "completed":
                raise StepFailure("the download broke off. Try again")
            with open(os.path.join(folder, known["guid"]), "rb") as file:
                return known["url"], file.read()


def _size(progress: Event) -> float:
    return float(max(progress["receivedBytes"], progress["totalBytes"]))
