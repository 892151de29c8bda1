"""`moh audit`: what the logs say was done, or with --verify whether they are as moh wrote them."""

import re
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from moh.supervisor.audit.jobs import JobsCheck
from moh.supervisor.audit.trail import AuditedRun, AuditEntry, Trail
from moh.supervisor.audit.verify import MOST_BREAKS, CheckedLog, verify
from moh.supervisor.conversations import gathered, layout, store
from moh.supervisor.conversations.reading import events_of, readable_events
from moh.supervisor.conversations.writing import json_line, valid_text
from moh.supervisor.days import in_the_last, start_of
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import find_project
from moh.supervisor.terminal import one_line, tell


def main(args: Namespace) -> int:
    head = _head(args)
    since = start_of(args.days)
    if args.folder is not None:
        return _audit_jobs(since, head, args)
    state, project = folders().state, None if args.all else find_project(args.cwd or ".")
    paths = store.every_log(state, project, since)
    if not args.verify:
        _list(paths, since, args)
        return 0
    logs = [verify(path, head) for path in paths]
    if head and not any(log.head_line for log in logs):  # It may be older, or another project's.
        others = (verify(path, head) for path in set(store.every_log(state, None, None)).difference(paths))
        logs += [log for log in others if log.head_line]
    return _report(logs, head, args)


def _audit_jobs(since: float | None, head: str | None, args: Namespace) -> int:
    gathered.require_place(args.folder)
    if not args.verify:
        paths = gathered.logs_under(
            args.folder, lambda error: _skip(f"cannot read {error.filename}: {error.strerror}.")
        )
        _list(paths, since, args)
        return 0
    check = JobsCheck(head, since)
    for path in gathered.logs_under(args.folder, check.add_unreadable):
        check.add_file(path)
    return _report(check.finish(), head, args)


def _head(args: Namespace) -> str | None:
    if args.head is None:
        return None
    if not args.verify:
        raise UsageError("--head is for checking the logs. Type `moh audit --verify --head HASH`.")
    if not re.fullmatch(r"[0-9a-f]{64}", head := str(args.head).strip().lower()):
        raise UsageError(f"--head {args.head!r} is no hash. Give all 64 digits that follow `moh: last hash`.")
    return head


def _nothing(what: str, args: Namespace) -> str:
    when = in_the_last(args.days)
    if args.folder is not None:
        return f"No {what} under {one_line(args.folder)}{when}."
    return f"No {what}{when}." if args.all else f"No {what} in this project{when}. --all covers every project."


def _skip(why: str) -> None:
    tell(f"moh: skipped: {one_line(why)}")


def _list(paths: Iterable[str], since: float | None, args: Namespace) -> None:
    trail, saved = Trail(), args.folder is None
    for path in (logs := list(paths)):
        events = readable_events(path, _skip, events_of if saved else gathered.gathered_events)
        trail.add_log(events, valid_text(layout.id_of(path)), named_for_id=saved)
    runs = trail.runs(since)
    if args.json:
        sys.stdout.buffer.write(json_line(runs))
    elif runs:
        sys.stdout.writelines(f"{one_line(line)}\n" for run in runs for line in _run_lines(run))
    else:
        print(_nothing("activity" if logs else "logs", args))


def _local(moment: datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment.timestamp()))


def _run_lines(run: AuditedRun) -> Iterator[str]:
    who = f"{run.user}@{run.hostname}" if run.user else "user not recorded"
    commit = run.commit and f"commit {run.commit[:12]}"
    log = f"{'resumed' if run.resumed else 'log'} {run.conversation}"
    models = ", ".join(run.models) or run.model
    yield " · ".join(filter(None, (_local(run.ts), who, run.cwd or run.project, commit, run.level, models, log)))
    for entry in run.entries:
        step = f"#{entry.step}" if entry.step else ""
        yield f"  {_local(entry.ts)}  {step:4} {entry.kind:8} {_described(entry)}"


def _described(entry: AuditEntry) -> str:
    """moh's own words come first, so that a command or a file's name cannot pose as them."""
    if entry.kind == "command":
        outcome = (entry.status or "no result") if entry.exit_code is None else f"exit {entry.exit_code}"
        return f"[{', '.join(filter(None, (entry.by, outcome)))}] {entry.what}"
    what = f"{entry.source} → {entry.what}" if entry.source else entry.what
    label = entry.status or entry.program or entry.reason
    return f"[{label}] {what}" if label else what


def _report(logs: list[CheckedLog], head: str | None, args: Namespace) -> int:
    head_found = any(log.head_line for log in logs) if head else None
    found_none = args.folder is not None and not logs  # A job that gathers logs must not pass on an empty folder.
    passed = head_found is not False and not found_none and not any(log.breaks for log in logs)
    if args.json:
        named = [replace(log, path=valid_text(log.path)) for log in logs]
        sys.stdout.buffer.write(json_line({"ok": passed, "headFound": head_found, "logs": named}))
    else:
        sys.stdout.writelines(f"{one_line(line)}\n" for log in logs for line in _findings(log))
        if head_found is False:
            print(f"No log has the hash {head}: its log was deleted, cut off or rewritten.")
        counts = sorted(Counter(log.status for log in logs).items())
        tally = ", ".join(f"{count} {status}" for status, count in counts)
        print(f"Logs: {tally}." if logs else _nothing("logs", args))
    return 0 if passed else 1


def _findings(log: CheckedLog) -> Iterator[str]:
    for found in log.breaks:
        yield f"{log.path}: line {found.line}: {found.why}" if found.line else f"{log.path}: {found.why}"
    if len(log.breaks) == MOST_BREAKS:
        yield f"{log.path}: only the first {MOST_BREAKS} breaks are named"
    if log.status == "not chained":
        yield f"{log.path}: not chained"
    elif log.status == "intact" and log.chained_from != log.first_line:
        yield f"{log.path}: not chained before line {log.chained_from}, and intact since"
    if log.head_line:
        later = "" if log.head_line == log.lines else ", and does not cover the later lines"
        yield f"{log.path}: the given hash is at line {log.head_line} of {log.lines}{later}"
