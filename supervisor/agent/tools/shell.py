"""The bash and job tools."""

import math
import re
import signal
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

import trio
from msgspec import Meta
from msgspec.structs import replace

from moh.supervisor.agent.tools.jobs import MAX_RUNNING, Job
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.redaction import REDACTED
from moh.supervisor.gate.step import Step, StepFailed
from moh.supervisor.sandbox.command import RunningCommand

DEFAULT_SECONDS = 120
_FIRST_LOOK_SECONDS = 1
_WAIT_SECONDS = 30
_PATHS = "Paths outside the project, or protected, that it must write; read:PATH to only read. The person is asked."
# A search and its arguments, up to the next operator or substitution. What it looks for is not written anywhere.
_SEARCH = (
    r"(?m)(?:^|[;&|(]) *(?:(?:git )?[ef]?grep|rg(?!.* (?:-r|--replace))) "
    r"""(?:'[^']*'|"[^"$`]*"|[^\n;&|<>('"`$])*"""
)


class Bash(Tool, frozen=True):
    """Runs a command in a new bash, which starts in the working directory, with no stdin and no terminal.
    Returns stdout and stderr together (the start and end, if long) and the exit code. Variables and `cd` do not
    carry over. Use background for servers and watchers."""

    name = "bash"

    command: str
    timeout: Annotated[float, Meta(gt=0, description="Seconds. 120 by default; none for a job.")] | None = None
    background: Annotated[bool, Meta(description="Return at once, and leave it running as a job.")] = False
    paths: Annotated[tuple[str, ...], Meta(max_length=16, description=_PATHS)] = ()

    def summary(self) -> str:
        return self.command

    def edited(self, text: str) -> Self:
        return replace(self, command=text)

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        if self.background and context.jobs.full:
            raise StepFailed(f"{MAX_RUNNING} jobs are running, which is the most there can be. Stop one first")
        if not step.by_person and context.seen.repeats_redaction(re.sub(_SEARCH, "", self.command)):
            raise StepFailed(
                f"nothing ran, as {REDACTED} would take the place of a key. Change only the lines around it"
            )
        if self.background and step.looking:
            raise StepFailed(f"no job can start, as {step.looking}")
        clearance = await context.gate.clear_command(step, self.command, self.paths, background=self.background)
        async with context.sharing.turn_of(clearance):
            if not self.background:
                return await self.run(context, await context.sandbox.command(clearance, self.seconds))
            job = context.jobs.add(await context.sandbox.command(clearance, self.timeout or math.inf))
            with trio.move_on_after(_FIRST_LOOK_SECONDS):
                await step.serving.wait()
        report = _report(context, job)
        job.first_output = report.output.partition("\n")[2]
        return report

    @property
    def seconds(self) -> float:
        """The timeout in the foreground."""
        return self.timeout or DEFAULT_SECONDS

    async def run(self, context: ToolContext, command: RunningCommand) -> ToolOutput:
        """Runs the command in the foreground. What it leaves running becomes a job, or is ended."""
        step = command.step
        try:
            exited = await command.run()
        except trio.Cancelled:
            step.partial_output = context.outputs.take(command)
            raise
        if step.is_refused:
            await command.finish()
            return ToolOutput(context.outputs.take(command), "refused")
        if exited is None:
            if step.limit:
                return ToolOutput(context.outputs.take(command), "error", 128 + signal.SIGKILL)
            step.note(f"The command was ended at its timeout of {self.seconds:g} s.")
            return ToolOutput(context.outputs.take(command), "timeout")
        outcome = ToolOutput(context.outputs.take(command), "error" if exited.code else "ok", exited.code)
        if exited.lingering and command.may_outlast_step and not (context.jobs.full or step.looking):
            job = context.jobs.add(command)
            job.first_output = outcome.output
            step.note(f"What it left running is job {job.number}, and ends when the {self.seconds:g} s are up.")
        else:
            await command.finish()
            if exited.lingering:
                step.note("What it left running was ended.")
        return outcome


def _report(context: ToolContext, job: Job) -> ToolOutput:
    notes = [f"[{note}]" for note in job.command.step.take_notes()]
    output = context.outputs.take(job.command)
    return ToolOutput("\n".join(filter(None, [f"Job {job.number}: {job.state}.", output, *notes])))


class JobTool(Tool, frozen=True):
    """Reads a background job's state and its output since the last read, stops it, or lists all jobs.
    A read can first wait until the job listens on a port, prints a text, or ends."""

    name = "job"
    arguments_by_action: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "read": ("id", "wait", "port", "text"),
        "stop": ("id",),
        "list": (),
    }

    action: Literal["read", "stop", "list"]
    id: Annotated[int, Meta(ge=1)] | None = None
    wait: Annotated[float, Meta(ge=0, le=600, description="Seconds to wait at most; 30 with port or text.")] = 0
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    text: Annotated[str, Meta(max_length=1000)] | None = None

    def summary(self) -> str:
        return f"{self.action} {self.id or ''}".strip()

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        jobs = context.jobs.all
        if self.action == "list":
            return ToolOutput(
                "\n".join(f"{job.number}: {job.state}: {job.command.text[:200]}" for job in jobs) or "No jobs."
            )
        if self.id is None or self.id > len(jobs):
            raise StepFailed("there is no job with that id. Jobs end when moh does; `list` shows this run's")
        job = jobs[self.id - 1]
        if self.action == "stop":
            if step.looking:
                raise StepFailed(f"no job can be stopped, as {step.looking}")
            await job.stop()
        seconds = self.wait or (_WAIT_SECONDS if self.port or self.text else 0)
        with trio.move_on_after(seconds) as waiting:
            await job.wait_for(self.port, self.text)
        if waiting.cancelled_caught and (self.port or self.text):
            awaited = filter(None, ["the text" if self.text else "", f"port {self.port}" if self.port else ""])
            step.note(f"The wait for {' and '.join(awaited)} ran out after {seconds:g} s.")
        elif self.port and not job.command.ended.is_set():
            step.note(f"Port {self.port} is listening.")
        job.first_output = ""
        return _report(context, job)
