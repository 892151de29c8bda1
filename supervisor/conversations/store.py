"""Finding saved conversations. Nothing here writes or takes a lock."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from glob import escape, glob
from stat import S_ISREG
from typing import Literal

from msgspec import Struct

from moh.supervisor.conversations import layout
from moh.supervisor.conversations.events import AssistantMessage, Event, SessionStart, ToolCall, UserMessage
from moh.supervisor.conversations.reading import UnreadableLog, events_of
from moh.supervisor.errors import UsageError
from moh.supervisor.terminal import one_line

SHORTEST_PREFIX = 4  # Or a word such as "add" would now and then be taken for an id.
LONGEST_TITLE = 200
_CHOICES_SHOWN = 10
_Kind = Literal["conversation", "command"]


class Summary(Struct, frozen=True):
    id: str
    path: str
    project: str
    started: datetime
    updated: datetime
    title: str  # The start of the first message, or `!` and the first command. Untrusted text.
    kind: _Kind = "conversation"  # Nothing was said in a `command`, as in `moh exec`.


def read(path: str) -> list[Event]:
    return list(events_of(path))


def conversations(state: str, project: str | None) -> list[Summary]:
    """The conversations of one project, or of all, in which something was said. Newest first."""
    return list(_summaries(_paths(state, project)))


def every_log(state: str, project: str | None, since: float | None) -> list[str]:
    """Those that were written to since that Unix time, also if nothing was said in them. Oldest first."""
    written = _written(state, project, layout.COMMANDS) | _written(state, project)
    recent = (path for path in written if since is None or written[path] >= since * 10**9)
    return sorted(recent, key=written.__getitem__)


def logs_with_id(state: str, project: str, id: str) -> list[str]:
    return _paths(state, project, prefix=id) or _paths(state, project, layout.COMMANDS, prefix=id)


def conversations_and_commands(state: str, project: str | None, since: float | None) -> list[Summary]:
    """Also the runs of `moh exec` and `moh wrap`. Newest first."""
    return list(_summaries(every_log(state, project, since)[::-1]))


def latest_run(state: str, project: str) -> Summary | None:
    """The conversation or the `moh exec` that was last written to."""
    return next(_summaries(every_log(state, project, None)[::-1]), None)


def find(state: str, project: str | None, query: str, *, commands: bool = False) -> Summary:
    """The latest conversation, or the one with this id, start of an id, or text in its messages.

    With `commands`, text that no conversation has is also sought in the commands of `moh exec` and `moh wrap`.
    """
    paths = _paths(state, project)
    query = query.strip()
    if not query:
        if latest := next(_summaries(paths), None):
            return latest
        raise _not_found(
            state, "this project has no saved conversation. `moh sessions --all` lists those of other projects."
        )
    found = []
    if len(query) >= SHORTEST_PREFIX:
        named = [path for path in paths if layout.id_of(path).startswith(query)]
        found = list(_summaries(named or _paths(state, project, layout.COMMANDS, prefix=query)))
    found = found or list(_summaries([path for path in paths if _mentions(path, _folded(query))]))
    found = [summary for summary in found if _folded(query) in _folded(summary.title)] or found
    if commands and not found:
        found = list(
            _summaries([path for path in _paths(state, project, layout.COMMANDS) if _ran(path, _folded(query))])
        )
    found = found or _orphans(state, query)
    if not found:
        raise _not_found(state, f"no conversation here has the id or text {query!r}. `moh sessions` lists them.")
    if len(found) > 1:
        choices = "".join(f"\n  {summary.id}  {one_line(summary.title[:60])}" for summary in found[:_CHOICES_SHOWN])
        raise UsageError(f"{len(found)} conversations match {query!r}. Give the id of one:{choices}")
    return found[0]


def _not_found(state: str, message: str) -> UsageError:
    with suppress(OSError):
        cleaned = datetime.fromtimestamp(os.stat(layout.cleaned_mark(state)).st_mtime).astimezone()
        message += f" `moh clean` removed conversations on {cleaned:%Y-%m-%d}."
    return UsageError(message)


def _orphans(state: str, whole_id: str) -> list[Summary]:
    """Those with this id whose project is gone. After a move to another disk, nothing else ties it to them."""
    named = [path for path in _paths(state, None, prefix=whole_id) if layout.id_of(path) == whole_id]
    return [summary for summary in _summaries(named) if not os.path.isdir(summary.project)]


def _paths(state: str, project: str | None, subfolder: str = "", prefix: str = "") -> list[str]:
    """Logs, the last written first."""
    written = _written(state, project, subfolder, prefix)
    return sorted(written, key=written.__getitem__, reverse=True)


def _written(state: str, project: str | None, subfolder: str = "", prefix: str = "") -> dict[str, int]:
    """When each log was last written, in nanoseconds."""
    pattern, folders = os.path.join(subfolder, f"{escape(prefix)}*{layout.SUFFIX}"), layout.log_folders(state, project)
    written = {}
    for path in (path for folder in folders for path in glob(f"{escape(folder)}/{pattern}")):
        with suppress(OSError):
            if S_ISREG((status := os.stat(path)).st_mode):  # Opening a FIFO would hang.
                written[path] = status.st_mtime_ns
    return written


def _summaries(paths: list[str]) -> Iterator[Summary]:
    for path in paths:
        with suppress(FileNotFoundError):
            if summary := _summary(path):
                yield summary


def _summary(path: str) -> Summary | None:
    """Reads only as far as the first message."""
    updated = started = datetime.fromtimestamp(os.stat(path).st_mtime, UTC)
    project = title = ""
    kind: _Kind = "conversation" if layout.listed(path) == path else "command"
    try:
        for event in events_of(path):
            match event:
                case SessionStart() if not project:
                    project, started = event.project, event.ts
                case ToolCall() if not title:
                    title = f"!{event.summary}"
                    if kind == "command":  # No message follows.
                        break
                case UserMessage():
                    title = event.text or "(empty message)"
                    break
    except UnreadableLog:
        title = "(unreadable)"  # It stays in the list, or `--resume` would quietly take an older one in its place.
    if not title:
        return None
    title = " ".join(title.lstrip()[:LONGEST_TITLE].split())
    return Summary(layout.id_of(path), path, project, started, updated, title, kind)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _ran(path: str, words: str) -> bool:
    with suppress(UnreadableLog):
        return any(isinstance(e, ToolCall) and words in _folded(f"!{e.summary}") for e in events_of(path))
    return False


def _mentions(path: str, words: str) -> bool:
    with suppress(UnreadableLog):
        return any(isinstance(e, UserMessage | AssistantMessage) and words in _folded(e.text) for e in events_of(path))
    return False
