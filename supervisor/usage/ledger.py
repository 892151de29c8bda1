"""Gathering the events that reports count from many logs, each event once."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import cast

from msgspec import structs

from moh.supervisor.conversations.events import Fallback, ModelCall, SessionStart, ToolResult
from moh.supervisor.conversations.gathered import gathered_events, logs_under
from moh.supervisor.conversations.reading import UnreadableLog

Counted = ModelCall | ToolResult | Fallback
# One start or resumption of a conversation. Its log holds all its runs; a saved stdout holds one.
Run = tuple[str, datetime]

_TOOL_NAME = re.compile(r"[a-z_]{1,20}")


def _runs(path: str, kinds: tuple[type[Counted], ...]) -> list[tuple[Run, list[Counted]]]:
    """Reads a log to its end first, so that a damaged one counts for nothing."""
    runs: list[tuple[Run, list[Counted]]] = []
    if os.path.isfile(path) and not os.path.getsize(path):  # A moh has only just made it.
        return runs
    for event in gathered_events(path):
        if type(event) is SessionStart:
            runs.append(((event.id, event.ts), []))
        elif type(event) in kinds:  # Several times faster than isinstance, over a million events.
            runs[-1][1].append(_without_content(event) if type(event) is ToolResult else cast(Counted, event))
    return runs


def _without_content(result: ToolResult) -> ToolResult:
    # A confused model puts a whole command where the tool's name goes.
    tool = result.tool if _TOOL_NAME.fullmatch(result.tool) else "(unknown)"
    return structs.replace(result, tool=tool, output="", image=None, more_images=())


def entries(
    top: str, kinds: tuple[type[Counted], ...], since: float | None, skip: Callable[[str], None]
) -> Iterator[tuple[str, Counted]]:
    """Events of these kinds in the logs under `top`, each with its conversation's id. `skip` is told of bad logs."""
    counted = Counter[Run]()
    for path in logs_under(top, lambda error: skip(f"cannot read {error.filename}: {error.strerror}.")):
        try:
            runs = _runs(path, kinds)
        except UnreadableLog as failure:
            skip(str(failure))
            continue
        for run, events in runs:
            # Copies of a run differ only in where they were cut off.
            fresh = events[counted[run] :]
            counted[run] += len(fresh)
            yield from ((run[0], event) for event in fresh if since is None or event.ts.timestamp() >= since)
