"""One worker: the orders that it is given, and its reports.

Guarantees: a report that is malformed or out of turn ends the worker.
"""

import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import trio
from msgspec import Struct, json
from msgspec.structs import replace

from moh.policy.fence import Fence
from moh.policy.rules import Rule
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.errors import Failure
from moh.supervisor.gate.clearance import Clearance, NotCleared
from moh.supervisor.gate.step import Step, UnknownStep
from moh.supervisor.sandbox.channel import Channel, WorkerLost
from moh.worker.launcher import WorkerProcess
from moh.worker.protocol.control import (
    AllowChanges,
    Applied,
    Attempt,
    BeginTurn,
    BlockReport,
    ChangeReport,
    Deadline,
    Dial,
    EndTurn,
    Exceeded,
    Expired,
    Expose,
    GuardSecrets,
    Handover,
    Listening,
    Permit,
    Protect,
    Ready,
    Report,
    RunnerStarted,
    Starting,
    StartRunner,
    Unfit,
    Wrote,
)
from moh.worker.protocol.plan import Guarantee, Plan
from moh.worker.protocol.steps import StepRequest

_CONTROL = json.Decoder[Ready | Unfit | Report](Ready | Unfit | Report)
_START_SECONDS, END_SECONDS = 60, 10
_APPLY_SECONDS = 120  # A new turn begins with a copy of each file that a job has open.
_MAX_WAITING = 4096  # Calls that wait for a Permit at once.


class UnfitMachine(Failure):
    def __init__(self, missing: dict[Guarantee, str]) -> None:
        self.missing = missing
        causes: dict[str, list[str]] = {}
        for guarantee, why in missing.items():
            causes.setdefault(why, []).append(guarantee)
        lines = [f"this machine cannot guarantee {', '.join(names)}: {why}." for why, names in causes.items()]
        super().__init__("\n".join([*lines, "To run without one, name it under sandbox.waive in your config.json."]))


class JailObserver(Protocol):
    """Is told what a jail's processes try, and for which step. See `monitor.py`."""

    def blocked(self, step: Step, what: str, remedy: str) -> None: ...

    def command_ended(self, step: Step, plan: Plan, text: str, code: int | None) -> None: ...

    def changed(self, jail: "Jail", step: Step, report: ChangeReport) -> None: ...

    def output(self, step: Step, text: str) -> None: ...

    def starting(self, step: Step, report: Starting) -> None: ...

    def listening(self, jail: "Jail", step: Step, report: Listening) -> None: ...

    def hand_over(self, step: Step, report: Handover, ends: tuple[socket.socket, socket.socket]) -> None: ...

    async def dial(self, step: Step, dial: Dial) -> Permit: ...

    async def attempt(self, step: Step, attempt: Attempt) -> Permit: ...


class JailContext(Struct, frozen=True):
    """What all the jails of a conversation share."""

    observer: JailObserver
    verify: Callable[[Clearance[StepRequest]], None]  # Raises NotCleared, unless the gate issued it and it is unused.
    redeem: Callable[[Clearance[StepRequest]], None]  # Verifies it, and uses it up.
    redactor: Redactor
    nursery: trio.Nursery


class RunnerState:
    """What the jail's reports say of one runner. See `runner.py` for its requests."""

    def __init__(self, jail: "Jail", step: Step, hang_up: Callable[[], None]) -> None:
        self.jail, self.step = jail, step
        self.hang_up = hang_up  # The broker then ends the runner's processes.
        self.number: int | None = None
        self.expired = False  # It was ended at its deadline.
        self.settled = trio.Event()  # Set when it has its number, or its jail has ended.
        self.gone = trio.Event()  # Set when it has been closed, and none of its processes is left.

    def exceed(self, limit: str, value: int) -> None:
        if self.step.limit is None:
            self.step.limit = limit
            what = f"the command was ended at the limit {limit} = {value}"
            self.jail.context.observer.blocked(self.step, what, f"raise sandbox.limits.{limit} in the settings")
        self.hang_up()


class Jail:
    def __init__(
        self,
        plan: Plan,
        process: WorkerProcess,
        context: JailContext,
        on_written: Callable[[Wrote], None],
        started_for: Clearance[StepRequest] | None = None,
    ) -> None:
        """A jail that was `started_for` one clearance has its grants or its isolation, and ends with its runner."""
        self.plan, self.context, self.started_for = plan, context, started_for
        self._on_written = on_written
        self._unattributed = UnknownStep(None)
        self._process = process
        self._control = Channel(socket.socket(fileno=self._process.control), _CONTROL)
        self._runners: set[RunnerState] = set()
        self._opening: deque[RunnerState] = deque()
        self._applying: deque[trio.Event] = deque()  # One for each order that waits for its Applied.
        self._turn: str | None = None
        self._change_rules: tuple[Rule, ...] | None = ()
        self._guarded: tuple[bytes, ...] | None = None  # In place of the plan's secret files.
        self._waiting = 0
        self._ended = trio.Event()

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    def redeem_here(self, clearance: Clearance[StepRequest]) -> None:
        """Uses up the clearance. Raises NotCleared if its isolation is not this jail's.

        Grants are compared only in a jail that was started for one clearance.
        """
        own = self.started_for
        if clearance.isolation != (own.isolation if own else None) or (own and clearance.grants != own.grants):
            raise NotCleared
        self.context.redeem(clearance)
        self._unattributed = UnknownStep(None)  # Forget the answers about connections that named no runner.

    async def started(self, shared: Sequence[int] | None = None) -> tuple[Ready, list[int]]:
        """Waits until the jail is built. Returns its Ready, and the descriptors of its namespaces.

        `shared` are the namespaces to join, which are sent with the plan. None means that the plan was sent already.
        """
        try:
            with trio.fail_after(_START_SECONDS):
                if shared is not None:
                    await self._control.send(self.plan, shared)
                first = await self._control.receive()
            if not isinstance(first, Ready):
                raise UnfitMachine(first.missing) if isinstance(first, Unfit) else WorkerLost("it spoke out of turn")
        except (WorkerLost, trio.TooSlowError):
            cause = self._process.last_error() or "its worker ended"
            raise Failure(f"the sandbox did not start: {cause}\n`moh doctor` may name the fix.") from None
        finally:
            self.context.nursery.start_soon(self._watch)
        namespaces, self._control.descriptors = self._control.descriptors, []
        return first, namespaces

    async def _watch(self) -> None:
        reaper = os.pidfd_open(self._process.pid)
        try:
            with suppress(WorkerLost), trio.CancelScope(shield=True):  # A cancelled run still ends its jails in order.
                while self.alive:
                    await self._control.readable()
                    self.drain_reports()
            await trio.lowlevel.wait_readable(reaper)
        finally:
            self._end()
            self._process.reap()
            os.close(reaper)
            os.close(self._process.errors)

    def drain_reports(self) -> None:
        """Handles every report that has arrived, without waiting for more."""
        try:
            while self.alive and (report := self._control.poll()) is not None:
                self._handle(report)
        except WorkerLost:
            self._end()

    def _handle(self, report: Ready | Unfit | Report) -> None:
        number = getattr(report, "runner", None)
        runner = next((runner for runner in self._runners if number is not None and runner.number == number), None)
        step = runner.step if runner else self._unattributed
        match report:
            case RunnerStarted() if self._opening:
                runner = self._opening.popleft()
                runner.number = report.runner
                runner.settled.set()
            case Applied() if self._applying:
                self._applying.popleft().set()
            case BlockReport():
                self.context.observer.blocked(step, report.what[:1000], report.remedy[:1000])
            case Starting() if self.plan.audit_programs:
                self.context.observer.starting(step, report)
            case ChangeReport():
                self.context.observer.changed(self, step, report)
            case Wrote():
                self._on_written(report)
            case Listening():
                self.context.observer.listening(self, step, report)
            case Handover() if len(self._control.descriptors) == 2:
                command, server = (socket.socket(fileno=self._control.descriptors.pop(0)) for _ in range(2))
                self.context.observer.hand_over(step, report, (command, server))
            case Exceeded():
                if runner:
                    runner.exceed(report.limit, report.value)
            case Expired():
                if runner:
                    runner.expired = True
            case Dial() | Attempt() if self._waiting < _MAX_WAITING:
                self._waiting += 1
                self.context.nursery.start_soon(self._answer, runner, step, report)
            case _:
                raise WorkerLost("it spoke out of turn")

    async def _answer(self, runner: RunnerState | None, step: Step, report: Dial | Attempt) -> None:
        observer = self.context.observer
        permit = await (observer.dial(step, report) if isinstance(report, Dial) else observer.attempt(step, report))
        self._waiting -= 1
        if step.is_refused and runner and runner.step is step:
            runner.hang_up()
            await runner.gone.wait()  # Or the command would hear of the refusal, and could go on for a moment.
        await self.tell(permit)

    async def tell(
        self, order: Deadline | Permit | Expose | Protect | GuardSecrets | AllowChanges | BeginTurn | EndTurn
    ) -> None:
        with suppress(WorkerLost):
            await self._control.send(order)

    async def protect(self, newer: Fence) -> None:
        """Returns when the jail protects all that this fence does, or has ended."""
        fence = replace(
            self.plan.fence,
            git_dirs=newer.git_dirs,
            protected=newer.protected,
            named=newer.named,
            remotes=newer.remotes,
        )
        if fence != self.plan.fence:
            await self._apply(Protect(fence))
            self.plan = replace(self.plan, fence=fence)

    async def guard_secrets(self, paths: tuple[bytes, ...]) -> None:
        """Returns when the jail guards these files, as far as it pauses reads, or has ended."""
        if self.plan.fenced and paths != (self.plan.secret_files if self._guarded is None else self._guarded):
            await self._apply(GuardSecrets(paths))
            self._guarded = paths

    async def allow_changes(self, rules: tuple[Rule, ...]) -> None:
        """Returns when commands under `inspect` are held to these rules, or the jail has ended."""
        if rules != self._change_rules:
            self._change_rules = None  # Unknown, should this be cancelled.
            await self._apply(AllowChanges(rules))
            self._change_rules = rules

    async def begin_turn(self, name: str) -> None:
        """Returns when the jail records its changes under this name, or has ended."""
        if name != self._turn and self.plan.undo_store:
            await self._apply(BeginTurn(name))
            self._turn = name

    async def _apply(self, order: Protect | GuardSecrets | AllowChanges | BeginTurn) -> None:
        if not self.alive:
            return
        self._applying.append(answered := trio.Event())
        with trio.move_on_after(_APPLY_SECONDS, shield=True) as waiting:
            await self.tell(order)
            await answered.wait()
        if waiting.cancelled_caught:
            self.abort("it did not take up an order")

    @property
    def runners(self) -> frozenset[RunnerState]:
        return frozenset(self._runners)

    async def admit(self, runner: RunnerState, descriptors: Sequence[int]) -> None:
        """Has the worker start it, with its socket and its streams."""
        self._runners.add(runner)
        self._opening.append(runner)
        with suppress(WorkerLost), trio.CancelScope(shield=True):  # If it is lost, the first request says so.
            await self._control.send(StartRunner(), descriptors)

    async def forget(self, runner: RunnerState) -> None:
        self._runners.discard(runner)
        if self.started_for:
            await self.close()

    def abort(self, why: str) -> WorkerLost:
        """Ends a worker that broke the protocol. Returns the error to raise."""
        if self.alive:
            self._end()
        return WorkerLost(why)

    def _end(self) -> None:
        self._ended.set()
        for runner in self._opening:
            runner.settled.set()
        for answered in self._applying:
            answered.set()
        self._control.close()

    def hang_up(self) -> None:
        self._control.hang_up()

    async def close(self) -> None:
        """Ends all the jail's processes, and waits until they are gone."""
        self.hang_up()
        with trio.move_on_after(END_SECONDS, shield=True):
            await self._ended.wait()
        if self.alive:
            os.kill(self._process.pid, signal.SIGKILL)
            self._end()
