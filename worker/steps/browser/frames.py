"""Whose a frame is, and keeping an act out of the frames that were not judged.

An address comes from Chromium, never from a page's scripts. Clicks and keys go to whatever has the pointer or the
focus, and a page can slip another site's frame there at the last moment. So such frames drop all input, unless
the act was aimed at them. A frame in which scripts are turned off cannot do that.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from playwright.sync_api import BrowserContext, ElementHandle, Error, Frame, Page

from moh.policy.urls import BLANK

# It runs in each document before the page's own scripts, so its listeners come first.
_GUARD = """(secret => {
  let hears = true;
  try { top.document } catch { hears = false }
  const usually = hears;
  addEventListener(secret, event => { hears = event.detail ?? usually }, true);
  const kinds = `pointerdown pointerup mousedown mouseup click dblclick auxclick contextmenu
    keydown keypress keyup beforeinput paste cut`;
  for (const kind of kinds.split(/\\s+/))
    addEventListener(kind, event => {
      if (hears || !event.isTrusted) return;
      event.preventDefault();
      event.stopImmediatePropagation();
    }, true);
})"""


class InputGuard:
    def __init__(self, context: BrowserContext) -> None:
        self._secret = os.urandom(16).hex()
        context.add_init_script(f"{_GUARD}('{self._secret}')")

    def _set(self, frame: Frame, hears: bool | None) -> None:
        frame.evaluate("([name, detail]) => dispatchEvent(new CustomEvent(name, {detail}))", [self._secret, hears])

    @contextmanager
    def only(self, frame: Frame) -> Iterator[None]:
        """While this lasts the frame hears input, and the page around it does not."""
        changes = {frame: True, frame.page.main_frame: False} if frame.parent_frame else {}
        try:
            for each, hears in changes.items():
                self._set(each, hears)
            yield
        finally:
            for each in changes:
                with suppress(Error):  # The act may have replaced its document.
                    self._set(each, None)


def address(frame: Frame) -> str:
    """The address that rules judge. A frame that its parent filled has the parent's."""
    url, parent = frame.url.partition("#")[0] or BLANK, frame.parent_frame
    if parent and (url == "about:srcdoc" or (url == BLANK and _is_open_to_parent(frame))):
        return address(parent)
    return url.removeprefix("blob:")


def _is_open_to_parent(frame: Frame) -> bool:
    return frame.frame_element().evaluate("frame => !!frame.contentDocument") is True


def wake_empty_frames(page: Page) -> None:
    """A lazy, slow or refused frame can run no script until its parent reaches in, and a snapshot would wait for it."""
    for frame in page.frames:
        if frame.parent_frame and not frame.url:
            with suppress(Error):
                frame.frame_element().evaluate("frame => frame.contentWindow.document.readyState")


def focused(page: Page) -> tuple[Frame, ElementHandle | None]:
    frame = page.main_frame
    while True:
        element = frame.evaluate_handle("document.activeElement ?? document.documentElement").as_element()
        if not (element and (inner := element.content_frame())):
            return frame, element
        frame = inner
