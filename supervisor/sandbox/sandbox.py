"""The one way in to the workers. Every method takes a clearance, and sends the request that it carries."""

import math
from collections.abc import Awaitable, Callable, Sequence

import trio

from moh.supervisor.gate.clearance import BriefRequest, Clearance, R
from moh.supervisor.gate.step import StepFailed
from moh.supervisor.sandbox.chromium import Chromium
from moh.supervisor.sandbox.command import RunningCommand
from moh.supervisor.sandbox.jails import Jails
from moh.worker.protocol.steps import RunShell


class Sandbox:
    def __init__(self, jails: Jails, chromium: str | None, nursery: trio.Nursery) -> None:
        self._jails, self._nursery = jails, nursery
        self.browser = Chromium(jails, chromium)
        self.scratch = jails.fence.private_tmp  # The commands' $TMPDIR, by its path on the host.

    async def run(self, clearance: Clearance[BriefRequest], *expected: type[R]) -> R:
        """Sends the request, and returns its reply."""
        runner = await self._jails.take_runner(clearance)
        try:
            await runner.send(clearance)
            reply = await runner.receive(*expected)
        except BaseException as error:  # A failed step was answered in turn, so its runner can be used again.
            await (self._jails.give_back(runner) if isinstance(error, StepFailed) else runner.close())
            raise
        await self._jails.give_back(runner)
        return reply

    async def command(
        self, clearance: Clearance[RunShell], seconds: float, streams: Sequence[int] | None = None
    ) -> RunningCommand:
        """A command that is ready to run. Without `streams`, it has no input and its output is captured."""
        return RunningCommand(self._jails, await self._jails.take_runner(clearance, streams), clearance, seconds)

    async def start_daemon(
        self, clearance: Clearance[RunShell], streams: Sequence[int]
    ) -> Callable[[], Awaitable[None]]:
        """Runs a command with no timeout. Returns the function that stops it."""
        command = await self.command(clearance, math.inf, streams)
        self._nursery.start_soon(command.run_in_background)
        return command.stop
