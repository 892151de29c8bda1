"""`moh usage`: reports from the saved conversations, or from logs gathered in a folder."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from moh.supervisor.conversations.events import Fallback, ModelCall, ToolResult
from moh.supervisor.conversations.gathered import require_place
from moh.supervisor.conversations.layout import all_logs
from moh.supervisor.conversations.writing import json_line, valid_text
from moh.supervisor.days import in_the_last, start_of
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.folders import folders
from moh.supervisor.terminal import one_line, tell
from moh.supervisor.usage import export, ledger, reports
from moh.supervisor.usage.table import table

_REPORTS: dict[str | None, tuple[type[ledger.Counted], Callable[[Iterable[Any]], reports.Report], str]] = {
    None: (ModelCall, reports.models, "model calls"),
    "tools": (ToolResult, reports.tools, "tool calls"),
    "routes": (Fallback, reports.routes, "fallbacks"),
}


def main(args: Namespace) -> int:
    if args.format and args.report != "export":
        raise UsageError(f"--format is for exports. Type `moh usage export --format {args.format}`, or use --json.")
    if args.json and args.format == "csv":
        raise UsageError("--json and --format csv ask for different things. Leave out one.")
    if args.folder is not None:
        require_place(args.folder)
    skipped: list[str] = []

    if args.report == "export":
        entries = _entries(args, (ModelCall, ToolResult, Fallback), skipped)
        write = export.write_jsonl if args.json or args.format == "jsonl" else export.write_csv
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        write((export.row_for(*entry) for entry in entries), sys.stdout)
        return 0

    kind, make, subject = _REPORTS[args.report]
    report = make(event for _, event in _entries(args, (kind,), skipped))
    if args.json:
        sys.stdout.buffer.write(json_line({**report.data, "days": args.days, "skipped": skipped}))
    elif len(report.table) > 2:
        print(*table(report.table, report.text_columns), sep="\n")
        if report.note:
            print(f"\n{report.note}")
    else:
        where = f"the logs under {one_line(args.folder)}" if args.folder else "the saved conversations"
        print(f"No {subject} in {where}{in_the_last(args.days)}.")
    return 0


def _entries(
    args: Namespace, kinds: tuple[type[ledger.Counted], ...], skipped: list[str]
) -> Iterator[tuple[str, ledger.Counted]]:
    def skip(why: str) -> None:
        skipped.append(valid_text(why))
        tell(f"moh: skipped: {one_line(why)}")

    top = args.folder or all_logs(folders().state)
    if os.path.exists(top):
        yield from ledger.entries(top, kinds, start_of(args.days), skip)
