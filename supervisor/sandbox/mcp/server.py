"""One MCP server: started in the background in a jail of its own, and ended whenever its state is in doubt.

Its jail lacks the commands' network. If it has not yet run in this conversation and fails to start, its command runs
once in a jail that has that network in place of the project. That jail is ended, what it left is copied to the
server's home, and the server is tried again.
Only a server that `starts_online` has both, until it has listed its tools.
"""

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
from moh.supervisor.sandbox.mcp.advice import advice
from moh.supervisor.sandbox.mcp.context import ServerContext
from moh.supervisor.sandbox.mcp.installed import copy_installed, installing_alone
from moh.supervisor.sandbox.mcp.monitor import ServerMonitor
from moh.supervisor.sandbox.mcp.plan import homes_of, installing_jail, server_jail
from moh.supervisor.sandbox.mcp.variables import expanded, site_of
from moh.supervisor.sandbox.runner import Runner
from moh.supervisor.sandbox.scratch import new_scratch
from moh.supervisor.sandbox.secrets import edge_for
from moh.supervisor.secrets.vault import Vault
from moh.supervisor.settings.mcp import starts_online
from moh.supervisor.settings.values import McpServer
from moh.worker.protocol.frames import BadFrame
from moh.worker.protocol.steps import Broken, Called, CallProgress, CallTool, ServerTool, StepReply, ToolList

START_SECONDS = 120  # It may have packages to install.
SILENT_SECONDS, CALL_SECONDS = 120, 3600  # With no report of progress, and in all.
MAX_FAILED_STARTS = 2  # In a row.
_CANCEL_SECONDS = 2
_AFRESH = "The next call starts it again"


class _DidNotStart(Failure):
    """The server itself failed, where its settings and its jail did not."""

    def __init__(self, why: str, monitor: ServerMonitor) -> None:
        super().__init__(why)
        self.has_dialled = monitor.has_dialled


class RunningServer:
    def __init__(self, setting: McpServer, context: ServerContext) -> None:
        self.name, self.setting, self._context = setting.name, setting, context
        self.tools: dict[str, ServerTool] = {}  # As it last listed them.
        self.failure: str | None = None  # Why its last start failed.
        self._runner: Runner | None = None
        self._starting: trio.Event | None = None
        self._failed_starts = 0
        self._may_install = bool(setting.command) and not starts_online(setting)
        self._one_call = trio.StrictFIFOLock()
        self._lifetime = trio.CancelScope()

    @property
    def is_running(self) -> bool:
        return self._runner is not None and self._runner.jail.alive

    def start_soon(self, *, update: bool = False) -> None:
        """With `update`, it is installed even if it would start."""
        if not self.is_running and self._starting is None and self._failed_starts < MAX_FAILED_STARTS:
            self._starting, self._lifetime = trio.Event(), trio.CancelScope()
            self._context.nursery.start_soon(self._start_in_background, self._starting, update)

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

    async def _start_in_background(self, settled: trio.Event, update: bool) -> None:
        try:
            with self._lifetime, trio.fail_after(START_SECONDS):
                await self._stop()
                await self._start(update)
                self.failure, self._failed_starts, self._may_install = None, 0, False
        except (trio.TooSlowError, Failure, StepFailed, WorkerLost, BadFrame, OSError, ValueError) as error:
            why = f"it was not ready in {START_SECONDS} s" if isinstance(error, trio.TooSlowError) else str(error)
            self.failure = self._context.journal.redactor.hide(why)
            self._failed_starts += 1
            with suppress(LogFailure):  # The next step will meet the same failure.
                self._context.journal.record(Notice(f"the MCP server {self.name} did not start: {self.failure}"))
        finally:
            self._starting = None
            settled.set()

    async def _start(self, update: bool) -> None:
        _check_form(self.setting)
        if not self._may_install:
            return await self._run()
        if not update:
            with suppress(_DidNotStart):
                return await self._run()
        trouble = await self._install()
        try:
            await self._run()
        except _DidNotStart as failure:
            if trouble:
                raise Failure(f"as it was installed, {trouble}\nThen, in its own jail, {failure}") from None
            raise

    async def _install(self) -> str | None:
        """Returns what went wrong. Many servers are installed all the same, and then miss a token or the project."""
        home, installed = homes_of(self.setting, self._context.setup.plan())
        trouble = None
        async with installing_alone(installed):
            try:
                runner, _ = await self._launch(installs=True)
                await runner.close()
            except _DidNotStart as failure:
                trouble = str(failure) if failure.has_dialled else None
            await trio.to_thread.run_sync(copy_installed, installed, home)
        return trouble

    async def _run(self) -> None:
        runner, listed = await self._launch(installs=False)
        try:
            self._take(listed)
        except Failure:
            await runner.close()
            raise
        self._runner = runner

    async def _launch(self, *, installs: bool) -> tuple[Runner, ToolList]:
        context, vault = self._context, Vault()
        setup, settings = context.setup, context.setup.settings
        server = expanded(self.setting, settings, setup.secrets.named, vault)
        setup.find_secret_files()
        scratch = new_scratch()
        try:
            jail_for = installing_jail if installs else server_jail
            plan, request = jail_for(server, settings, setup.plan(), scratch, vault)
            trusted = edge_for(vault, settings)
        except BaseException:
            os.rmdir(scratch)
            raise
        hosts = [*server.net, str(site_of(server.url))] if server.url else server.net
        edge = trusted.edge if trusted else None
        monitor = ServerMonitor(context.monitor, edge, self.name, hosts, installs=installs or starts_online(server))
        clearance = context.gate.clear_start(Step(None), self.name, request)
        runner = await context.jails.start_server(clearance, trusted.added_to(plan) if trusted else plan, monitor)
        try:
            await runner.send(clearance)
            reply = await runner.receive(ToolList, Broken)
            if isinstance(reply, Broken):
                lines = [reply.why] if installs else [reply.why, *advice(self.name, request, plan)]
                raise _DidNotStart("\n".join(lines), monitor)
        except BaseException:
            await runner.close()
            raise
        monitor.installs = False
        return runner, cast(ToolList, reply)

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


def _check_form(server: McpServer) -> None:
    """Raises Failure for a form that other agents take, and moh cannot."""
    if server.transport == "sse":
        raise Failure('moh has no "sse" transport. Most such servers also have an address for "type": "http"')
    program, *arguments = server.command or ("",)
    if (name := os.path.basename(program)) in ("docker", "podman"):
        raise Failure(
            f"a container of {name}'s would run outside the jail. Give the server's own command, such as its npx or "
            'uvx form, or start the container yourself and give its address as "url"'
        )
    if " " in program and not arguments and not os.path.exists(os.path.expanduser(program)):
        raise Failure('its "command" is one program, with no shell. Put the other words in "args"')


async def _receive(runner: Runner) -> StepReply:
    return await runner.receive(*cast(tuple[type[StepReply], ...], (CallProgress, Called, ToolList, Broken)))
