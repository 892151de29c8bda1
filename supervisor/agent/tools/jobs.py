"""Background jobs: commands that run on after their step."""

from datetime import UTC, datetime

import trio

from moh.supervisor.agent.tools.ports import listens_in_sandbox
from moh.supervisor.conversations.redaction import without_colours
from moh.supervisor.conversations.truncation import KEPT
from moh.supervisor.sandbox.command import RunningCommand

MAX_RUNNING = 32
_MAX_UNREAD = 32  # Ended jobs whose output is kept until it is read.
LOOK_SECONDS = 0.1  # Between looks at a port.


class Job:
    def __init__(self, number: int, command: RunningCommand) -> None:
        self.number, self.command = number, command
        self.started = datetime.now(UTC)
        self._stopped = False
        self.first_output = ""  # What its start returned, until it is read. A wait for a text looks there too.

    @property
    def state(self) -> str:
        command, exited = self.command, self.command.exited
        if self._stopped:
            return "stopped"
        if not command.ended.is_set():
            return "running"
        if exited and not (exited.lingering and command.timed_out):
            return f"exited with code {exited.code}"
        return "ended at its timeout" if command.timed_out else "ended by the sandbox"

    async def wait_for(self, port: int | None, text: str | None) -> None:
        """Returns when it listens on the port and has printed the text, or has ended."""
        async with trio.open_nursery() as nursery:
            if port or text:
                nursery.start_soon(self._cancel_when_ready, nursery.cancel_scope, port, text)
            await self.command.ended.wait()
            nursery.cancel_scope.cancel()

    async def _cancel_when_ready(self, waiting: trio.CancelScope, port: int | None, text: str | None) -> None:
        if text:
            recent = self.first_output + self.command.peek()
            while text not in without_colours(recent):
                await self.command.await_output()
                recent = recent[-KEPT:] + self.command.peek()
        if port:
            await self.command.step.serving.wait()
            while not listens_in_sandbox(port):  # noqa: ASYNC110 - The kernel's tables give no event.
                await trio.sleep(LOOK_SECONDS)
        waiting.cancel()

    def drop_output(self) -> None:
        if size := len(self.command.output()):
            self.command.step.explain(f"{size:,} bytes of its output were dropped unread, as it ended long ago.")

    async def stop(self) -> None:
        if not self.command.ended.is_set():
            self._stopped = True
            await self.command.stop()


class Jobs:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self.all: list[Job] = []

    @property
    def running(self) -> list[Job]:
        return [job for job in self.all if not job.command.ended.is_set()]

    @property
    def full(self) -> bool:
        return len(self.running) >= MAX_RUNNING

    def add(self, command: RunningCommand) -> Job:
        """Runs the command. If its shell has exited already, the job is what that left running."""
        for old in [job for job in self.all if job.command.ended.is_set()][:-_MAX_UNREAD]:
            old.drop_output()
        command.step.is_job = True
        self.all.append(job := Job(len(self.all) + 1, command))
        self._nursery.start_soon(command.run_in_background)
        return job
