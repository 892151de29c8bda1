"""The browser's side of the pipe."""

import os
import re
import socket
import tempfile
from contextlib import suppress

from msgspec import json
from playwright.sync_api import Error, sync_playwright

from moh.worker.protocol import frames
from moh.worker.protocol.steps import Aim, Broken, Describe, Failed, Navigating, Operate, Proceed, StepReply, Text
from moh.worker.steps.browser.operations import Operator
from moh.worker.steps.browser.tabs import Tabs
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.pagetext import sendable

_Request = Aim | Describe | Operate
_REQUESTS, _PROCEED = json.Decoder[_Request](_Request), json.Decoder(Proceed)
_TELLING = re.compile(
    r"element is not (?:visible|enabled|stable|editable)|<.*intercepts pointer events|did not find some options"
)


def serve(channel: socket.socket, chromium: str) -> None:
    def may_load(url: str) -> bool:
        frames.send(channel, Navigating(url))
        return frames.receive(channel, _PROCEED)[0].allowed

    os.chdir(tempfile.gettempdir())
    with sync_playwright() as playwright:
        try:
            tabs = Tabs(playwright, chromium, may_load)
        except Error as error:
            said = dict.fromkeys(re.findall(r"\[err\] (.*)", error.message))  # Playwright's log has its stderr.
            why = sendable(("\n".join(said) or _explained(error))[-1500:])
            return frames.send(channel, Broken(f"{chromium} did not start:\n{why}\nSet browser.chromium to another"))
        frames.send(channel, Text("started"))
        operator = Operator(tabs)
        while True:
            frames.send(channel, _answer(operator, tabs, frames.receive(channel, _REQUESTS)[0]))


def _answer(operator: Operator, tabs: Tabs, request: _Request) -> StepReply:
    try:
        match request:
            case Aim():
                return operator.aim(request)
            case Describe():
                return operator.describe()
            case Operate():
                return operator.operate(request)
    except StepFailure as failure:
        return Failed(sendable(str(failure), 2000))
    except Error as error:
        # If the page is hung, so is this, and the supervisor ends the browser within the same step.
        with suppress(Error):
            tabs.settle()
            tabs.page.evaluate("0")
        if tabs.broken:
            return Broken("the page crashed. The next call starts a new browser, without this one's cookies")
        return Failed(sendable(_explained(error), 2000))


def _explained(error: Error) -> str:
    """Playwright's first line, without the name of its call, and the last reason in its log."""
    first = re.sub(r"^\w+\.\w+: (?:Error: )?", "", error.message.partition("\n")[0]).rstrip(".")
    return ": ".join([first, *_TELLING.findall(error.message)[-1:]])
