"""Background jobs: lanes whose processes run on after their step."""

from contextlib import suppress

import trio

from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jail import Lane, StepFailed
from moh.worker.protocol import Exited

MAX_RUNNING = 32


class Job:
    def __init__(self, number: int, command: str, lane: Lane, deadline: float, exited: Exited | None) -> None:
        self.number, self.command, self.lane, self.exited = number, command, lane, exited
        self.state = "running"
        self.ended = trio.Event()
        self._scope = lane.step.timer = trio.CancelScope(deadline=deadline)
        lane.step.is_job = True

    async def run(self) -> None:
        try:
            with self._scope, suppress(WorkerLost, StepFailed):
                self.exited = self.exited or await self.lane.receive(Exited)
                if self.exited.lingering:
                    await self.lane.ended()
        finally:
            await self.lane.close()
            if self._scope.cancelled_caught and self.state == "running":
                self.state = "ended at its timeout"
            elif self.state == "running":
                self.state = f"exited with code {self.exited.code}" if self.exited else "ended by the sandbox"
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

    def require_room(self) -> None:
        if sum(not job.ended.is_set() for job in self.all) >= MAX_RUNNING:
            raise StepFailed(f"{MAX_RUNNING} jobs are running, which is the most there can be. Stop one first")

    def adopt(self, command: str, lane: Lane, deadline: float, exited: Exited | None = None) -> Job:
        self.all.append(job := Job(len(self.all) + 1, command, lane, deadline, exited))
        self._nursery.start_soon(job.run)
        return job
