"""Which calls of one reply run side by side: neighbours that only read."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from moh.supervisor.agent.tools.registry import BadCall, ToolRegistry
from moh.supervisor.agent.tools.tool import Tool
from moh.supervisor.conversations.events import Call

LARGEST_BATCH = 8  # Each call takes a process in the jail.
Batch = dict[str, Tool]  # By call id.


class Unusable(Struct, frozen=True):
    call: Call
    why: str  # For the model.


def batches(calls: Iterable[Call], tools: ToolRegistry) -> Iterator[Batch | Unusable]:
    """In the calls' order."""
    reads: Batch = {}
    for call in calls:
        parsed = _parsed(call, tools)
        only_reads = isinstance(parsed, Tool) and parsed.only_reads
        # Events name a call by its id, which a model may use twice.
        if reads and (not only_reads or call.id in reads or len(reads) == LARGEST_BATCH):
            yield reads
            reads = {}
        if isinstance(parsed, Unusable):
            yield parsed
        elif only_reads:
            reads[call.id] = parsed
        else:
            yield {call.id: parsed}
    if reads:
        yield reads


def _parsed(call: Call, tools: ToolRegistry) -> Tool | Unusable:
    try:
        return tools.parse(call)
    except BadCall as bad:
        return Unusable(call, str(bad))
