"""The task tool. Starting a subagent touches nothing: each of its steps passes the gate."""

from typing import Annotated

from msgspec import Meta

from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import TASK
from moh.supervisor.gate.step import Step, StepFailed


class Task(Tool, frozen=True):
    """Gives work to a subagent with your tools and rules, and returns its final answer. It sees only the prompt, so
    say all that it needs. Up to 8 task calls of one reply run at once: give each its own files."""

    name = TASK

    description: Annotated[str, Meta(min_length=1, max_length=200, description="A few words, for the person.")]
    prompt: Annotated[str, Meta(min_length=1)]
    read_only: Annotated[bool, Meta(description="It can only read and inspect.")] = False

    def summary(self) -> str:
        return " ".join(self.description.split())

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        if context.delegate is None:
            raise StepFailed("a subagent cannot start subagents")
        return await context.delegate(step, self.summary(), self.prompt, self.read_only)
