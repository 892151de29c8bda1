"""One MCP server: started in the background in a jail of its own, and ended whenever its state is in doubt."""

import os
from contextlib import suppress
from typing import cast

import trio

from moh.supervisor.conversations.events import Notice
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.errors import Failure
from moh.supervisor.gate.clearance import Clearance
from moh.supervisor.gate.step import Step, StepFailed
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jail import Runner
from moh.supervisor.sandbox.mcp.context import ServerContext
from moh.supervisor.sandbox.mcp.monitor import ServerMonitor
from moh.supervisor.sandbox.mcp.plan import server_plan, start_request
from moh.supervisor.sandbox.mcp.variables import expanded, site_of
from moh.supervisor.sandbox.scratch import new_scratch
from moh.supervisor.sandbox.secrets import edge_for
from moh.supervisor.secrets.vault import Vault
from moh.supervisor.settings.values import McpServer
from moh.worker.protocol.frames import BadFrame
from moh.worker.protocol.steps import Broken, Called, CallProgress, CallTool, ServerTool, StepReply, ToolList

START_SECONDS = 120  # It may have packages to install.
SILENT_SECONDS, CALL_SECONDS = 120, 3600  # With no report of progress, and in all.
MAX_FAILED_STARTS = 2  # In a row.
_CANCEL_SECONDS = 2
_AFRESH = "The next call starts it again"


class RunningServer:
    def __init__(self, setting: McpServer, context: ServerContext) -> None:
        self.name, self.setting, self._context = setting.name, setting, context
        self.tools: dict[str, ServerTool] = {}  # As it last listed them.
        self.failure: str | None = None  # Why its last start failed.
        self._runner: Runner | None = None
        self._starting: trio.Event | None = None
        self._failed_starts = 0
        self._one_call = trio.StrictFIFOLock()
        self._lifetime = trio.CancelScope()

    @property
    def is_running(self) -> bool:
        return self._runner is not None and self._runner.jail.alive

    def start_soon(self) -> None:
        if not self.is_running and self._starting is None and self._failed_starts < MAX_FAILED_STARTS:
            self._starting, self._lifetime = trio.Event(), trio.CancelScope()
            self._context.nursery.start_soon(self._start_in_background, self._starting)

    async def settled(self) -> None:
        """Returns when it is not starting."""
        if self._starting is not None:
            await self._starting.wait()

    async def ready(self) -> Runner:
        """Raises StepFailed if it does not start."""
        self.start_soon()
        await self.settled()
        if self._runner is None:
            raise StepFailed(f"the MCP server {self.name} did not start: {self.failure}")
        return self._runner

    async def _start_in_background(self, settled: trio.Event) -> None:
        try:
            with self._lifetime, trio.fail_after(START_SECONDS):
                await self._stop()
                self._runner, self.failure, self._failed_starts = await self._start(), None, 0
        except (trio.TooSlowError, Failure, StepFailed, WorkerLost, BadFrame, OSError, ValueError) as error:
            why = f"it was not ready in {START_SECONDS} s" if isinstance(error, trio.TooSlowError) else str(error)
            self.failure = self._context.journal.redactor.hide(why)
            self._failed_starts += 1
            with suppress(LogFailure):  # The next step will meet the same failure.
                self._context.journal.record(Notice(f"the MCP server {self.name} did not start: {self.failure}"))
        finally:
            self._starting = None
            settled.set()

    async def _start(self) -> Runner:
        context, vault = self._context, Vault()
        setup, settings = context.setup, context.setup.settings
        if self.setting.transport == "sse":
            raise Failure('moh has no "sse" transport. Most such servers also have an address for "type": "http"')
        server = expanded(self.setting, settings, setup.secrets.named, vault)
        setup.find_secret_files()
        scratch = new_scratch()
        try:
            plan = server_plan(server, settings, setup.plan(), scratch, vault)
            request, trusted = start_request(server, plan), edge_for(vault, settings)
        except BaseException:
            os.rmdir(scratch)
            raise
        hosts = [*server.net, str(site_of(server.url))] if server.url else server.net
        monitor = ServerMonitor(
            context.monitor, trusted.edge if trusted else None, self.name, hosts, installs=not server.url
        )
        clearance = context.gate.clear_start(Step(None), self.name, request)
        runner = await context.jails.start_server(clearance, trusted.added_to(plan) if trusted else plan, monitor)
        try:
            await runner.send(clearance)
            reply = await runner.receive(ToolList, Broken)
            monitor.installs = False
            if isinstance(reply, Broken):
                raise Failure(reply.why)
            self._take(cast(ToolList, reply))
        except BaseException:
            await runner.close()
            raise
        return runner

    def _take(self, listed: ToolList) -> None:
        self.tools = {tool.name: tool for tool in listed.tools}
        self._context.gate.pin_allowed(self.name, listed.tools)

    async def call(self, clearance: Clearance[CallTool]) -> Called | None:
        """None if the tool is no longer the one that was cleared. Nothing is called then, and `tools` is renewed."""
        async with self._one_call:
            await self._context.jails.before_server_call()
            if self._runner and not self._runner.is_idle():  # It has ended since the last call.
                clearance.step.note("The server had ended, and was started again.")
                await self._stop()
            runner, step = await self.ready(), clearance.step
            between, runner.step = runner.step, step
            for note in between.take_notes():
                step.note(note)
            try:
                reply = await self._exchange(runner, clearance)
            except WorkerLost as lost:
                reply = Broken(str(lost))
            except (trio.Cancelled, trio.TooSlowError):
                await self._cancel(runner)
                raise
            finally:
                runner.step = Step(None)
            if isinstance(reply, Broken):
                await self._stop()
                raise StepFailed(f"the server was lost, so the outcome is unknown: {reply.why}. {_AFRESH}")
            if isinstance(reply, ToolList):
                self._take(reply)
            return reply if isinstance(reply, Called) else None

    async def _exchange(self, runner: Runner, clearance: Clearance[CallTool]) -> StepReply:
        step, last_moment = clearance.step, trio.current_time() + CALL_SECONDS
        with trio.move_on_after(SILENT_SECONDS) as timer:
            await runner.send(clearance)
            while isinstance(reply := await _receive(runner), CallProgress):
                timer.deadline = min(trio.current_time() + SILENT_SECONDS, last_moment)
                self._context.monitor.output(step, f"{self._context.journal.redactor.hide(reply.text)}\n")
            return reply
        step.note(f"A call may be silent for {SILENT_SECONDS} s, and take {CALL_SECONDS} s in all.")
        await self._stop()  # It may be stuck for good.
        raise trio.TooSlowError

    async def _cancel(self, runner: Runner) -> None:
        """The server is told, and keeps running. If that fails, it is ended."""
        if not runner.open:
            return
        with trio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(WorkerLost):
            await runner.send(self._context.gate.clear_cancel(runner.step, self.name))
            try:
                while isinstance(reply := await _receive(runner), CallProgress):
                    pass
            except StepFailed:
                return
            if not isinstance(reply, Broken):
                return
        await self._stop()

    async def _stop(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.close()

    async def close(self) -> None:
        self._lifetime.cancel()
        await self.settled()
        await self._stop()


async def _receive(runner: Runner) -> StepReply:
    return await runner.receive(*cast(tuple[type[StepReply], ...], (CallProgress, Called, ToolList, Broken)))
