"""A conversation's browser: started on first use in a jail of its own, and ended whenever its state is in doubt."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import cast

import trio

from moh.policy.fence import Fence, within
from moh.supervisor.gate.clearance import Clearance, Isolation, OnNavigating, R
from moh.supervisor.gate.step import Step, StepFailed
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.fence import own_code
from moh.supervisor.sandbox.jails import Jails
from moh.supervisor.sandbox.plans import find_program
from moh.supervisor.sandbox.runner import Runner
from moh.worker.protocol.steps import Broken, BrowserRequest, Navigating, Operate, StartBrowser, StepReply

START_SECONDS, DOWNLOAD_SECONDS, SECONDS = 60, 120, 30
_NAMES = ("chromium", "chromium-browser", "google-chrome-stable", "google-chrome")
_AFRESH = "The next call starts a new browser, without this one's cookies."


def find_chromium(setting: str | None, project: str) -> str:
    if not find_spec("playwright"):
        raise StepFailed(
            "the browser needs Playwright. Install moh again with its browser extra: in its source folder, run "
            "uv tool install '.[browser]', or pip install '.[browser]'"
        )
    found = (
        [setting]
        if setting and "/" in setting
        else [find_program(n, project) for n in ([setting] if setting else _NAMES)]
    )
    if program := next((path for path in found if path and os.path.isfile(path) and os.access(path, os.X_OK)), None):
        return os.path.realpath(program)
    raise StepFailed(
        f"{f'browser.chromium is {setting}, which is no program' if setting else 'Chromium is not on PATH'}. "
        "Install it (apt-get install chromium), or set browser.chromium in config.json to its path"
    )


def _readable_for(chromium: str, fence: Fence) -> list[str]:
    """What the jail must show beside the system: Chromium's folder, and moh itself where that lies in the project."""
    folder = os.path.dirname(chromium)
    code = {path for spelled in own_code() for path in (spelled, os.path.realpath(spelled))}
    return [
        chromium if within(fence.home, folder) or within(fence.project, folder) else folder,
        *(path for path in code if within(path, fence.project) and path != fence.project),
    ]


def _seconds_for(request: BrowserRequest) -> float:
    if isinstance(request, StartBrowser):
        return START_SECONDS
    return DOWNLOAD_SECONDS if isinstance(request, Operate) and request.verb == "download" else SECONDS


class Chromium:
    def __init__(self, jails: Jails, setting: str | None) -> None:
        self._jails, self._setting = jails, setting
        self._runner: Runner | None = None
        self._located: tuple[str, Isolation] | None = None
        self._reserved = trio.StrictFIFOLock()

    @property
    def is_running(self) -> bool:
        return self._runner is not None

    def locate(self) -> tuple[str, Isolation]:
        """The program, and the jail that it needs. These do not change while it runs."""
        if not (self._located and self._runner):
            program = find_chromium(self._setting, self._jails.fence.project)
            self._located = program, Isolation(tuple(_readable_for(program, self._jails.fence)), online=True)
        return self._located

    @asynccontextmanager
    async def reserved_for(self, step: Step) -> AsyncIterator[None]:
        """Steps take turns, as they share the page. Each is told what pages were refused since the last one."""
        async with self._reserved:
            if self._runner:
                between, self._runner.step = self._runner.step, step
                between.withdraw_questions()
                step.remedies += between.remedies
                for note in between.take_notes():
                    step.note(note)
            try:
                yield
            finally:
                step.withdraw_questions()
                if self._runner:
                    self._runner.step = Step(None)

    async def ask(self, clearance: Clearance[BrowserRequest], on_navigating: OnNavigating, *expected: type[R]) -> R:
        """Sends the request, and returns its reply. `on_navigating` answers for each document that is to be loaded."""
        runner = self._runner = self._runner or await self._jails.take_runner(clearance)
        step, seconds, still_usable = clearance.step, _seconds_for(clearance.request), False
        kinds = cast(tuple[type[StepReply], ...], (Navigating, Broken, *expected))
        try:
            with trio.fail_after(seconds) as step.timer:
                await runner.send(clearance)
                while isinstance(reply := await runner.receive(*kinds), Navigating):
                    await runner.send(await on_navigating(reply.url))
            if not isinstance(reply, Broken):
                still_usable = True
                return cast(R, reply)
        except StepFailed:
            still_usable = True
            raise
        except trio.TooSlowError:
            step.note(f"The page did not answer in {seconds:g} s. {_AFRESH}")
            raise
        except WorkerLost:
            runner.jail.drain_reports()
            step.note(_AFRESH)
            raise StepFailed(
                f"the browser ended. {runner.output()[-500:].decode(errors='replace')}".strip(". \n")
            ) from None
        finally:
            step.timer = None
            if not still_usable:
                self._runner = None
                await runner.close()
        raise StepFailed(reply.why)
