"""Carrying out tool calls, any number at once. Whatever goes wrong with one becomes its result."""

import time
from contextlib import suppress

import trio

from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import ToolCall, ToolResult
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.errors import Failure
from moh.supervisor.gate.approval import Approver, Refused, Rewritten
from moh.supervisor.gate.step import Step, StepFailed
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jails import Jails
from moh.worker.protocol.frames import BadFrame


class ToolDispatcher:
    def __init__(self, context: ToolContext, journal: Journal, jails: Jails, approver: Approver) -> None:
        self._context, self._journal, self._jails, self._approver = context, journal, jails, approver
        self.running: list[str] = []  # The ids of the calls that are under way.

    async def perform(self, call_id: str, tool: Tool, steps: list[Step], *, by_person: bool = False) -> ToolResult:
        """Adds the call's step to `steps`, which are those of one turn."""
        await self._jails.refresh()  # A failure here ends the turn, as no later step could succeed.
        self._approver.set_fence(self._jails.fence)
        self._journal.record(ToolCall(call_id, tool.name, tool.summary(), "person" if by_person else "model"))
        steps.append(step := Step(call_id, by_person=by_person))
        started = time.perf_counter()
        self.running.append(call_id)
        try:
            output = await self._output_of(tool, step)
        except trio.Cancelled:
            if (printed := step.partial_output) is not None:
                step.note("The command was interrupted, and may have done part of its work.")
                with suppress(LogFailure):  # The turn's end will meet the same failure.
                    self._finish(call_id, tool, step, ToolOutput(printed, "interrupted"), started)
            raise
        finally:
            self.running.remove(call_id)
        result = self._finish(call_id, tool, step, output, started)
        await self._jails.refresh_after_step()
        return result

    def _finish(self, call_id: str, tool: Tool, step: Step, output: ToolOutput, started: float) -> ToolResult:
        text, notes = output.output, step.take_notes()
        if output.exit_code and not step.by_person:
            notes.insert(0, f"Exit code {output.exit_code}.")
        if notes and text and not text.endswith("\n"):
            text += "\n"
        text += "\n".join(f"[{note}]" for note in notes)
        duration = round(1000 * (time.perf_counter() - started), 1)
        result = ToolResult(call_id, tool.name, output.status, text, output.exit_code, duration, output.image)
        return self._journal.add(result)

    async def _output_of(self, tool: Tool, step: Step) -> ToolOutput:
        while True:
            try:
                return await tool.perform(self._context, step)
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
