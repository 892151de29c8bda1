"""The plan tool. The model always has it, so that its list of tools stays the same for a service's cache."""

from typing import Annotated

from msgspec import Meta

from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import PLAN
from moh.supervisor.gate.step import Step, StepFailed


class PlanTool(Tool, frozen=True):
    """Hands in your whole plan, in Markdown, for the person to accept. Only when moh has told you to plan first."""

    name = PLAN

    text: Annotated[str, Meta(min_length=1, max_length=50_000)]

    def summary(self) -> str:
        return self.text.strip()

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        if step.looking is None:
            raise StepFailed("no plan is awaited. Go on with the work")
        if await context.accept_plan(step, self.summary()):
            return ToolOutput("The person accepted the plan. Carry it out now.")
        step.final_answer = self.summary()
        return ToolOutput("Nobody is here to accept the plan, so it is this turn's answer.")
