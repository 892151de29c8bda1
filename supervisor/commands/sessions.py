"""`moh sessions`: list the saved conversations and the runs of `exec` and `wrap`, or show what happened in one."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from datetime import datetime
from textwrap import indent

from msgspec import structs, to_builtins

from moh.supervisor.conversations import chain, store
from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import PLAN, AssistantMessage, Event, SessionStart, ToolCall, UserMessage
from moh.supervisor.conversations.reading import events_and_lines, events_of
from moh.supervisor.conversations.writing import json_line, valid_text
from moh.supervisor.days import in_the_last, start_of
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import find_project
from moh.supervisor.terminal import one_line, visible
from moh.supervisor.usage.table import table


def main(args: Namespace) -> int:
    state, project = folders().state, None if args.all else find_project(args.cwd or ".")
    if args.query is None:
        _list(store.conversations_and_commands(state, project, start_of(args.days)), args)
        return 0
    if args.days:
        raise UsageError("--days is for the list. Leave out either it or the query.")
    path = store.find(state, project, args.query, commands=True).path
    if args.json:
        sys.stdout.buffer.writelines(_with_link(*saved) for saved in events_and_lines(path))
    else:
        sys.stdout.writelines(f"{line}\n" for line in transcript(events_of(path)))
    return 0


def _with_link(event: Event, line: bytes) -> bytes:
    link = chain.link_of(line)
    return json_line(to_builtins(event) | link._asdict() if link else event)


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def _list(summaries: list[store.Summary], args: Namespace) -> None:
    if args.json:
        sys.stdout.buffer.write(json_line([structs.replace(s, path=valid_text(s.path)) for s in summaries]))
    elif not summaries:
        none = f"No saved conversations{in_the_last(args.days)}"
        print(f"{none}." if args.all else f"{none} in this project. --all lists every one.")
    else:
        rows = [["id", "updated", "project", "first message or !command"]]
        rows += [[s.id, _local(s.updated), s.project, s.title] for s in summaries]
        if not args.all:
            rows = [row[:2] + row[3:] for row in rows]
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        for line in table(rows, text_columns=4):
            print(line if len(line) <= width else f"{line[: width - 1]}…")


def transcript(events: Iterable[Event]) -> Iterator[str]:
    """Only moh's own lines begin at the margin, so a message cannot pose as a step."""
    describer = Describer()
    for event in events:
        match event:
            case SessionStart():
                opening = "resumed" if event.resumed else f"{event.id} · {event.project}"
                parts = (opening, _local(event.ts), event.model, event.level)
                yield one_line(" · ".join(filter(None, parts)))
            case UserMessage() | AssistantMessage() if event.agent:
                pass
            case ToolCall() if event.tool == PLAN:
                yield indent(visible(event.summary), "  ")
            case UserMessage():
                yield f"\n{indent(visible(event.text.rstrip()), '> ', lambda _: True)}\n"
            case AssistantMessage() if event.text.strip():
                yield indent(visible(event.text.strip()), "  ")
            case _ if line := describer.describe(event):
                yield line
