"""Background jobs: lanes whose processes run on after their step."""

from contextlib import suppress

import trio

from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jail import Lane, StepFailed
from moh.worker.protocol import Exited, RunShell

MAX_RUNNING = 32


class Job:
    def __init__(self, number: int, command: str, lane: Lane, deadline: float) -> None:
        self.number, self.command, self.lane = number, command, lane
        self.state = "running"
        self.ended = trio.Event()
        self._scope = lane.step.timer = trio.CancelScope(deadline=deadline)
        lane.step.is_job = True

    async def run(self, exited: Exited | None) -> None:
        state = "ended by the sandbox"
        try:
            with self._scope, suppress(WorkerLost, StepFailed):
                if exited is None:
                    await self.lane.send(RunShell(self.command))
                    exited = await self.lane.receive(Exited)
                if exited.lingering:
                    await self.lane.ended()
                state = f"exited with code {exited.code}"
        finally:
            await self.lane.close()
            if self.state == "running":
                self.state = "ended at its timeout" if self._scope.cancelled_caught else state
            self.lane.step.serving.set()
            self.ended.set()

    async def stop(self) -> None:
        if not self.ended.is_set():
            self.state = "stopped"
            self._scope.cancel()
            await self.ended.wait()


class Jobs:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self.all: list[Job] = []

    @property
    def full(self) -> bool:
        return sum(not job.ended.is_set() for job in self.all) >= MAX_RUNNING

    def adopt(self, command: str, lane: Lane, deadline: float, exited: Exited | None = None) -> Job:
        """Runs the command; or, if its shell has `exited`, keeps what that left running."""
        self.all.append(job := Job(len(self.all) + 1, command, lane, deadline))
        self._nursery.start_soon(job.run, exited)
        return job
