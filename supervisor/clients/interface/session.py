"""The interface's side of the engine: one conversation after another, and one submission at a time in each."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import deque
from collections.abc import Awaitable, Callable
from importlib import import_module
from itertools import takewhile
from time import monotonic
from types import ModuleType
from typing import TYPE_CHECKING

import trio
from msgspec import Struct

from moh.policy.verdicts import Level
from moh.supervisor.clients.interface import status
from moh.supervisor.clients.interface.levels import NAMES, LevelSelector
from moh.supervisor.clients.interface.rows import BOLD, DIM, WARN, Row, paragraph
from moh.supervisor.clients.interface.screen import Screen, View
from moh.supervisor.clients.interface.transcript import Transcript
from moh.supervisor.conversations.events import Event, ModelCall
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Answer, Client, Question
from moh.supervisor.settings.load import load
from moh.supervisor.settings.values import Settings

if TYPE_CHECKING:
    from moh.supervisor.agent.engine import Engine


class Submission(Struct, frozen=True):
    """A line that the person entered, and the work that it asks for."""

    text: str  # As it was typed.
    run: Callable[[Engine], Awaitable[object]]
    message: str | None = None  # If it is one for the model, which can take it during a turn.
    leaves: bool = False  # It leaves the conversation, so the messages after it are for another.


async def _load(module: str) -> ModuleType:
    """Imports in a thread, so that the person can type while the engine loads."""
    return await trio.to_thread.run_sync(import_module, module)


class Session(Client):
    def __init__(self, args: Namespace, settings: Settings, screen: Screen) -> None:
        self.args, self.settings, self.screen = args, settings, screen
        self.transcript = Transcript(screen)
        self.engine: Engine | None = None
        self.level_selector = self._new_level_selector()
        self.queue: deque[Submission] = deque()
        self.busy_since: float | None = None
        self.ask: Callable[[Question], Awaitable[Answer]]
        self.give_back: Callable[[str], None]  # Text that was not sent, for the person's draft.
        self.paused_at: int | None = None  # After how many steps the turn waits to hear whether to go on.
        self._go_on = trio.Event()
        self._asking = False
        self._meter = status.Meter()
        self._early: list[Event] = []  # Events of the engine's start, shown after the resumed conversation.
        self._provider: str | None = None  # Chosen with /model.
        self._next: tuple[Settings, str | None] | None = (settings, args.resume)
        self._wake = trio.Event()
        self._running = trio.CancelScope()
        self._all = trio.CancelScope()

    # What the engine calls.

    async def answer(self, question: Question) -> Answer:
        self._asking = True
        try:
            return await self.ask(question)
        finally:
            self._asking = False

    def has_message(self) -> bool:
        return any(each.message for each in takewhile(lambda each: not each.leaves, self.queue))

    def take_message(self) -> str | None:
        return self.queue.popleft().message if self.queue and self.queue[0].message else None

    async def may_go_on(self, steps: int) -> bool:
        """A message says so too. To stop, the person interrupts the turn."""
        if not self.has_message():
            self.paused_at, self._go_on = steps, trio.Event()
            self.screen.app.output.bell()
            self.screen.changed()
            try:
                await self._go_on.wait()
            finally:
                self.paused_at = None
        return True

    def show_event(self, event: Event, line: bytes) -> None:
        if isinstance(event, ModelCall):
            self._meter.add(event)
        if self.engine:
            self.transcript.show_event(event)
        else:
            self._early.append(event)

    def show_text(self, text: str) -> None:
        self.transcript.show_text(text)

    def show_reasoning(self, text: str) -> None:
        self.transcript.show_reasoning(text)

    def show_output(self, call_id: str, text: str) -> None:
        self.transcript.show_output(call_id, text)

    # What keys and commands call.

    @property
    def busy(self) -> bool:
        return self.busy_since is not None or self._asking or bool(self.queue)

    def submit(self, submission: Submission) -> None:
        self.queue.append(submission)
        self._wake.set()
        if self.has_message():
            self.go_on()

    def go_on(self) -> None:
        self._go_on.set()

    def interrupt(self) -> None:
        """Stops what is running. Queued submissions go back to the draft, since they may have depended on it."""
        self._running.cancel()
        self._give_queue_back()

    def offer(self, picker: View) -> None:
        """Queued submissions go back to the draft, as they would otherwise run before the person has chosen."""
        self._give_queue_back()
        self.screen.open(picker)

    def _give_queue_back(self) -> None:
        while self.queue:
            self.give_back(self.queue.pop().text)

    def switch(self, resume: str | None) -> None:
        """Leaves for a new conversation or a saved one, with the settings as they now are."""
        self._next = (load(self.args), resume)

    def quit(self) -> None:
        self._all.cancel()

    def use_model(self, engine: Engine, provider: str) -> None:
        engine.use_model(provider)
        self._provider = provider

    async def turn(self, text: str, engine: Engine) -> None:
        if engine.route is None:
            try:
                engine.use_model(self._provider)
            except Failure:
                self.give_back(text)
                raise
        await engine.turn(text, self.args.max_iterations)

    def status_line(self, width: int) -> Row:
        engine, alert = self.engine, ""
        if self.level_selector.yolo_pending:
            alert = f"{NAMES[Level.YOLO]} in a moment · shift+tab passes it by"
        elif self._asking and self.screen.view.full_screen:
            alert = "a question is waiting"
        if engine is None:
            return status.line(self.settings.level, None, self._meter, None, alert, width)
        route = f"{engine.route} ({engine.effort})" if engine.route and engine.effort else engine.route
        return status.line(
            engine.level,
            route,
            self._meter,
            engine.confinement,
            alert,
            width,
            engine.fullness,
            planning=engine.is_planning,
        )

    # Its own work.

    def _new_level_selector(self) -> LevelSelector:
        return LevelSelector(self.settings.level, self.settings.forbidden_levels, self.screen.app.invalidate)

    async def run(self) -> None:
        with self._all:
            engines = await _load("moh.supervisor.agent.engine")
            await _load("moh.supervisor.agent.subagents")
            routes = await _load("moh.supervisor.providers.routes")
            first = True
            while self._next:
                (self.settings, resume), self._next = self._next, None
                self._meter, self._early = status.Meter(), []
                if not first:
                    self.level_selector = self._new_level_selector()
                worker = self.args.worker if first else None
                try:
                    model, why_no_model = routes.open_model(self.settings, self._provider), None
                except Failure as failure:
                    model, why_no_model = None, str(failure)
                try:
                    async with engines.open_engine(self.settings, self, resume, worker=worker, model=model) as engine:
                        if first and self.args.plan is not None:
                            engine.set_planning(self.args.plan)
                        self._greet(engine, why_no_model)
                        await self._converse(engine)
                except Failure as failure:
                    if first or resume is None:
                        raise
                    self.transcript.complain(str(failure))
                    self._next = (self.settings, None)
                finally:
                    self.engine, first = None, False

    async def _converse(self, engine: Engine) -> None:
        async def set_level(level: Level) -> None:
            if level is not engine.level:
                await engine.set_level(level)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._meter.price, self.screen.changed)
            nursery.start_soon(self.level_selector.follow, set_level, lambda: self.busy, self.transcript.complain)
            nursery.start_soon(_load, "moh.supervisor.clients.interface.markdown")
            while not self._next:
                await self._wake.wait()
                await self.level_selector.settled()
                if self.queue:
                    await self._work(self.queue.popleft(), engine)
                else:
                    self._wake = trio.Event()
            nursery.cancel_scope.cancel()

    def _greet(self, engine: Engine, why_no_model: str | None) -> None:
        self.engine = engine
        project = self.settings.project
        if project.startswith(home := os.path.expanduser("~/")):
            project = f"~/{project.removeprefix(home)}"
        about = f"{project} · {'resumed' if engine.past else 'new conversation'}"
        self.transcript.add(lambda width: paragraph(about, width, DIM, [(BOLD, "moh ")]))
        self.transcript.show_past(engine.past)
        for event in engine.past:
            if isinstance(event, ModelCall):
                self._meter.add(event)
        for event in self._early:
            self.transcript.show_event(event)
        engine.undoing.catch_up()  # Or the last rows could tell of changes that `moh undo` has since taken back.
        if why_no_model:
            meanwhile = "Meanwhile, !COMMAND runs a command and /model chooses a model."
            self.transcript.say(f"{why_no_model}\n{meanwhile}", "!", WARN)

    async def _work(self, submission: Submission, engine: Engine) -> None:
        self.busy_since = monotonic()
        self.screen.changed()
        try:
            with trio.CancelScope() as self._running:
                await submission.run(engine)
        except Failure as failure:
            self.transcript.complain(str(failure))
        finally:
            self.busy_since = None
            self.screen.changed()
