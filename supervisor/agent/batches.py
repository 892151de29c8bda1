"""Which calls of one reply run side by side: neighbours that only read, or that each start a subagent."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from moh.supervisor.agent.tools.registry import BadCall, ToolRegistry
from moh.supervisor.agent.tools.task import Task
from moh.supervisor.agent.tools.tool import Tool
from moh.supervisor.conversations.events import Call

LARGEST_BATCH = 8  # Each call takes a process in the jail.
Batch = dict[str, Tool]  # By call id.


class Unusable(Struct, frozen=True):
    call: Call
    why: str  # For the model.


def batches(calls: Iterable[Call], tools: ToolRegistry) -> Iterator[Batch | Unusable]:
    """In the calls' order."""
    batch: Batch = {}
    batch_kind = None
    for call in calls:
        parsed = _parsed(call, tools)
        kind = _kind(parsed)
        # Events name a call by its id, which a model may use twice.
        if batch and (kind is None or kind != batch_kind or call.id in batch or len(batch) == LARGEST_BATCH):
            yield batch
            batch = {}
        if isinstance(parsed, Unusable):
            yield parsed
        else:
            batch[call.id], batch_kind = parsed, kind
    if batch:
        yield batch


def _kind(call: Tool | Unusable) -> str | None:
    """None for one that runs alone."""
    if isinstance(call, Tool) and call.only_reads:
        return "read"
    return "task" if isinstance(call, Task) else None


def _parsed(call: Call, tools: ToolRegistry) -> Tool | Unusable:
    try:
        return tools.parse(call)
    except BadCall as bad:
        return Unusable(call, str(bad))
