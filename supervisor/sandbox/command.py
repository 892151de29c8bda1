"""A shell command and all that it leaves running, under one timeout.

The broker keeps the deadline, so it holds while moh is stopped. This side ends the command if the broker does not.
"""

import math
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import trio

from moh.supervisor.conversations.truncation import KEPT, MAX_WHOLE, HeadAndTail
from moh.supervisor.gate.clearance import Clearance
from moh.supervisor.gate.step import StepFailed
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jails import Jails
from moh.supervisor.sandbox.runner import Runner
from moh.worker.protocol.control import Deadline
from moh.worker.protocol.steps import Exited, RunShell

T = TypeVar("T")

_GRACE_SECONDS = 1  # For the broker to say how a command stood at its deadline.
_ABNORMAL = 126  # From this exit code on, a program could not be started or was killed.
_MAX_PEEKED = MAX_WHOLE + KEPT  # So that what its runner has cut already is not cut again.


class RunningCommand:
    def __init__(self, jails: Jails, runner: Runner, clearance: Clearance[RunShell], seconds: float) -> None:
        self._jails, self._runner, self._clearance = jails, runner, clearance
        self.step, self.text, self.plan = clearance.step, clearance.request.command, runner.jail.plan
        self.count_output, self.await_output = runner.count_output, runner.await_output
        self._peeked = HeadAndTail(_MAX_PEEKED)
        self.exited: Exited | None = None  # How its shell ended, unless that was killed.
        self.ended = trio.Event()  # Set when `run_in_background` returns.
        self._deadline = self._first_deadline = trio.current_time() + seconds
        self._waiting, self._background = trio.CancelScope(), trio.CancelScope()
        self._released = False
        self.step.timer = self

    @property
    def timed_out(self) -> bool:
        return self._runner.expired

    @property
    def may_outlast_step(self) -> bool:
        """False if it has grants or streams that are meant for one step."""
        return self._runner.reusable

    def peek(self) -> str:
        """What it has printed since the last call, which `output` will still return."""
        self._peeked.add(printed := self._runner.output())
        return printed.decode(errors="replace")

    def output(self) -> bytearray:
        """What it has printed since the last call."""
        if not self._peeked.size:
            return self._runner.output()
        self._peeked.add(self._runner.output())
        return self._peeked.take()

    @property
    def deadline(self) -> float:
        return self._deadline

    @deadline.setter
    def deadline(self, deadline: float) -> None:
        self._deadline = self._waiting.deadline = deadline
        self._runner.jail.context.nursery.start_soon(self._tell_broker)

    async def _tell_broker(self) -> None:
        runner = self._runner
        if runner.number is not None and runner.open and not self._released:
            at = time.monotonic() - trio.current_time() + self._deadline
            await runner.jail.tell(Deadline(runner.number, at if math.isfinite(at) else None))

    async def run(self) -> Exited | None:
        """Returns None if moh ended it. Otherwise `finish` or `run_in_background` must follow."""
        runner = self._runner
        try:
            with trio.move_on_at(self._deadline):
                if not runner.settled.is_set():
                    await runner.settled.wait()
                await self._tell_broker()
                with suppress(WorkerLost):  # Waiting for the reply finds out why.
                    await runner.send(self._clearance)
            self.exited = await self._wait(lambda: runner.receive(Exited))
        except WorkerLost:
            runner.jail.drain_reports()
            if not (runner.expired or self.step.must_end):
                raise
        finally:
            if self.exited is None:
                await runner.close()
        if self.exited and self.exited.code == 128 + signal.SIGXFSZ and not self.step.is_job:
            runner.exceed("scratchMb", self.plan.limits.scratch_mb)
        if self.step.command:
            code = self.exited.code if self.exited else None
            runner.jail.context.observer.command_ended(self.step, self.plan, self.text, code)
        return self.exited

    async def _wait(self, event: Callable[[], Awaitable[T]]) -> T | None:
        with trio.CancelScope(deadline=self._deadline) as self._waiting:
            return await event()
        with trio.move_on_after(_GRACE_SECONDS):  # If moh was stopped, the event may have come in time and be unread.
            return await event()
        self._runner.expired = True
        return None

    async def finish(self) -> None:
        """Ends whatever the command left running. After a clean exit, its runner is kept for another step."""
        # A worker that is going down gives an abnormal code, and its runner would make the next step fail too.
        if self.exited and not self.exited.lingering and self.exited.code < _ABNORMAL:
            self._deadline = math.inf
            await self._tell_broker()
            self._released, self.step.timer = True, None
            if trio.current_time() < self._first_deadline:  # Any later, the broker may be ending the runner.
                await self._jails.give_back(self._runner)
                return
        await self._runner.close()

    async def run_in_background(self) -> None:
        """Runs it, unless `run` has, and returns when none of its processes is left."""
        try:
            with self._background, suppress(WorkerLost, StepFailed):
                if (exited := self.exited or await self.run()) and exited.lingering:
                    await self._wait(self._runner.ended)
                    self._runner.jail.drain_reports()
        finally:
            await self._runner.close()
            self.step.serving.set()
            self.ended.set()

    async def stop(self) -> None:
        """Ends a command that runs in the background."""
        self._background.cancel()
        await self.ended.wait()
