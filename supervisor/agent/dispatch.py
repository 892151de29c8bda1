"""Carrying out tool calls, any number at once. Whatever goes wrong with one becomes its result."""

import os
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import trio
from msgspec import Struct
from msgspec.structs import replace

from moh.policy.looking import Looking
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import DROPPED, SubagentStarted, ToolCall, ToolResult
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.errors import Failure
from moh.supervisor.gate.approval import Approver, Refused, Rewritten
from moh.supervisor.gate.step import Step, StepFailed
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jails import Jails
from moh.worker.protocol.frames import BadFrame


class _Call(Struct, eq=False):
    id: str
    tool: Tool
    step: Step
    output: ToolOutput | None = None  # While it waits for those before it to be logged.
    duration_ms: float = 0


class ToolDispatcher:
    def __init__(self, context: ToolContext, journal: Journal, jails: Jails, approver: Approver) -> None:
        self.context, self._journal, self._jails, self._approver = context, journal, jails, approver
        self.running: list[str] = []  # The ids of the calls that are under way.
        self._subagent: str | None = None
        self._inherited: Looking | None = None

    def for_subagent(self, start: SubagentStarted, journal: Journal) -> "ToolDispatcher":
        context = replace(self.context, seen=journal.seen, fetched={}, delegate=None)
        dispatcher = ToolDispatcher(context, journal, self._jails, self._approver)
        dispatcher._subagent = f"{start.number}: {start.description}"
        dispatcher._inherited = self._looking or (Looking.SUBAGENT if start.read_only else None)
        return dispatcher

    @property
    def _looking(self) -> Looking | None:
        return Looking.PLAN if self._journal.history.is_planning else self._inherited

    async def perform(self, call_id: str, tool: Tool, steps: list[Step], *, by_person: bool = False) -> ToolResult:
        """Adds the call's step to `steps`, which are those of one turn."""
        await self._refresh()
        call = self._begin(call_id, tool, steps, by_person=by_person)
        try:
            output = await self._run(call)
        except trio.Cancelled:
            if (printed := call.step.partial_output) is not None:
                call.step.note("The command was interrupted, and may have done part of its work.")
                with suppress(LogFailure):  # The turn's end will meet the same failure.
                    self._finish(call, ToolOutput(printed, "interrupted"))
            raise
        finally:
            self.running.remove(call_id)
        result = self._finish(call, output)
        await self._jails.refresh_after_step()
        return result

    async def perform_for_person(self, tool: Tool, steps: list[Step]) -> ToolResult:
        return await self.perform(f"person-{os.urandom(4).hex()}", tool, steps, by_person=True)

    async def perform_together(self, tools: Mapping[str, Tool], steps: list[Step]) -> None:
        """Runs calls side by side, given by id. The results of those that only read are logged in their order.

        The person's no to one drops those after it that have not finished.
        """
        await self._refresh()
        calls = [self._begin(call_id, tool, steps) for call_id, tool in tools.items()]
        scopes, unlogged = [trio.CancelScope() for _ in calls], deque(calls)

        async def run(index: int, task_status: trio.TaskStatus[None]) -> None:
            call = calls[index]
            task_status.started()
            with scopes[index]:
                call.output = await self._run(call)
            call.output = call.output or ToolOutput(DROPPED, "refused")
            if call.step.declined:
                for scope in scopes[index + 1 :]:
                    scope.cancel()
            if not call.tool.only_reads:  # An interrupt must not lose what a subagent has finished.
                unlogged.remove(call)
                self._finish(call, call.output)
            while unlogged and (output := unlogged[0].output):
                self._finish(unlogged.popleft(), output)

        try:
            async with trio.open_nursery() as nursery:
                for index in range(len(calls)):
                    await nursery.start(run, index)  # One by one, so that their questions come in order.
        except BaseExceptionGroup as group:  # Several calls were cancelled, or met the same failure.
            raise group.exceptions[0] from None
        finally:
            for call_id in tools:
                self.running.remove(call_id)
        await self._jails.refresh_after_step()

    def end_turn(self) -> None:
        """For undo, the next step begins a new one."""
        self._jails.end_turn()

    async def _refresh(self) -> None:
        self._jails.follow_rules(self._approver.policy.rules)
        await self._jails.refresh()  # A failure here ends the turn, as no later step could succeed.
        self._approver.set_fence(self._jails.fence)

    def _begin(self, call_id: str, tool: Tool, steps: list[Step], *, by_person: bool = False) -> _Call:
        step_id = self._journal.step_id(call_id)
        step = Step(step_id, by_person=by_person)
        step.subagent, step.looking = self._subagent, None if by_person else self._looking
        self._journal.record(ToolCall(step_id, tool.name, tool.summary(), "person" if by_person else "model"))
        steps.append(step)
        self.running.append(call_id)
        return _Call(step_id, tool, step)

    async def _run(self, call: _Call) -> ToolOutput:
        started = time.perf_counter()
        try:
            return await self._output_of(call.tool, call.step)
        finally:
            call.duration_ms = round(1000 * (time.perf_counter() - started), 1)

    def _finish(self, call: _Call, output: ToolOutput) -> ToolResult:
        step = call.step
        text, notes = output.output, step.take_notes()
        if output.exit_code and not step.by_person:
            notes.insert(0, f"Exit code {output.exit_code}.")
        if notes and text and not text.endswith("\n"):
            text += "\n"
        text += "\n".join(f"[{note}]" for note in notes)
        result = ToolResult(
            call.id,
            call.tool.name,
            output.status,
            text,
            output.exit_code,
            call.duration_ms,
            output.image,
            output.more_images,
        )
        return self._journal.add(result)

    async def _output_of(self, tool: Tool, step: Step) -> ToolOutput:
        while True:
            try:
                return await tool.perform(self.context, step)
            except Rewritten as rewritten:
                tool = tool.edited(rewritten.text)
                step.note(
                    f"The person edited this call before it ran. Their text, which took its place:\n{rewritten.text}\n"
                )
            except Refused as refusal:
                return ToolOutput(f"Refused: {refusal}", "refused")
            except trio.TooSlowError:
                return ToolOutput("It took too long, and was ended.", "timeout")
            except WorkerLost as lost:
                return ToolOutput(
                    f"The sandbox's worker was lost ({lost}), so the outcome is unknown. A new one takes over.", "error"
                )
            except UnicodeEncodeError:
                return ToolOutput("Failed: a path is outside moh's locale. The person can set LC_ALL=C.UTF-8.", "error")
            except LogFailure:
                raise
            except (StepFailed, BadFrame, Failure) as failure:
                return ToolOutput(f"Failed: {failure}.", "error")
