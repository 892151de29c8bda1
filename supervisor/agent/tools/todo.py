"""The todo tool. It touches nothing but the conversation, so the gate has nothing to judge."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import TODO
from moh.supervisor.gate.step import Step

_BOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class Item(Struct, frozen=True):
    text: Annotated[str, Meta(min_length=1, max_length=300)]
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Todo(Tool, frozen=True):
    """Replaces your list of steps, which the person sees. Use it for work of several steps, and keep it current."""

    name = TODO

    items: Annotated[tuple[Item, ...], Meta(max_length=50)]

    def summary(self) -> str:
        return f"{sum(item.status == 'completed' for item in self.items)} of {len(self.items)} done"

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        lines = (f"{_BOXES[item.status]} {' '.join(item.text.split())}" for item in self.items)
        return ToolOutput("\n".join(lines) or "The list is empty.")
