"""What a permission question says: a title, the action in full, and the facts about it.

It guarantees that every character of the action is on some row, that none is obeyed by the terminal, and that
the action's text, always behind a gutter, cannot pass for moh's own. It does not judge what a command will do.
A plan is no action: the transcript shows it, as it does a reply.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from moh.policy.actions import Browse, Connect, Fetch, FileAccess, McpCall, Publish, ShellCommand
from moh.policy.fence import within
from moh.policy.rules import INSPECT
from moh.supervisor.clients.interface.diffs import diff_rows
from moh.supervisor.clients.interface.rows import (
    ACCENT,
    BOLD,
    DIM,
    PLAIN,
    WARN,
    Row,
    cells,
    clip,
    exactly,
    spelled,
    wrap,
)
from moh.supervisor.gate.client import Proposal, Question
from moh.supervisor.gate.effects import meaning_of_answers

MARKED = f"{WARN} bold underline"
_FEW_ROWS = 6  # Up to here, marks are also drawn as carets, which need no colour.
_LEAST_COMMAND, _MOST_COMMAND = 16, 50  # Columns for a command in a title.


def title(question: Question, project: str, width: int) -> Row:
    if not question.effect:
        return clip(spelled(_asked(question, project), BOLD), width)
    first, *others = _subject(question, project).strip().split("\n")
    command = spelled(first[:width] + (" …" if others else ""), ACCENT)
    wants = spelled(f"` wants to {question.effect}", BOLD)
    room = max(width - 1 - cells(wants), _LEAST_COMMAND)
    return clip([(BOLD, "`"), *clip(command, min(room, _MOST_COMMAND)), *wants], width)


def _asked(question: Question, project: str) -> str:
    match question.action:
        case ShellCommand():
            return "Run this command?"
        case FileAccess(tool):
            return f"{tool.capitalize()} {_subject(question, project)}?"
        case Proposal():
            return "Accept the plan above?"
        case Fetch():
            return "Fetch this page?"
        case Browse():
            return "Act on this page?"
        case McpCall():
            return "Call this tool of an MCP server?"
        case Connect():
            return "Allow this connection?"
        case Publish():
            return "Let your own browser reach this server?"


def must_be_read(question: Question) -> bool:
    """Whether a yes waits until the last row has been shown. Only an ordinary file's diff may be skipped."""
    return question.diff is None or not question.always


def _subject(question: Question, project: str) -> str:
    match question.action:
        case ShellCommand(text) | Proposal(text):
            return text
        case FileAccess(_, path):
            return path.removeprefix(f"{project}/")
        case Fetch(url):
            return url
        case Browse(verb, url):
            return f"{verb} {url}"
        case McpCall(server, tool):
            return f"{server}/{tool}"
        case Connect() | Publish():
            return str(question.action).removeprefix("net:")


def _command(text: str, spans: tuple[tuple[int, int], ...], width: int) -> list[Row]:
    marks = bytearray(len(text))
    for start, end in spans:
        marks[start:end] = b"\1" * len(marks[start:end])
    # Marking everything would say nothing.
    partly = any(marks) and any(not mark and not char.isspace() for mark, char in zip(marks, text, strict=True))
    lines = text.split("\n")
    rows: list[Row] = []
    at = 0
    for number, line in enumerate(lines, 1):
        row: Row = []
        for marked, run in groupby(marks[at : at + len(line)]):
            end = at + len(list(run))
            row += spelled(text[at:end], (MARKED if marked else PLAIN) if partly else BOLD)
            at = end
        at += 1
        gutter = "$ " if len(lines) == 1 else f"{number:>{len(str(len(lines)))}} │ "
        rows += exactly(row, width, [(DIM, gutter)])
    return list(_with_carets(rows)) if len(rows) <= _FEW_ROWS else rows


def _with_carets(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        yield row
        carets = "".join(("^" if MARKED in style else " ") * cells([(style, text)]) for style, text in row)
        if carets.strip():
            yield [(WARN, carets.rstrip())]


def body(question: Question, project: str, width: int) -> list[Row]:
    if isinstance(question.action, ShellCommand):
        return _command(question.action.text, question.verdict.spans, width)
    if isinstance(question.action, Proposal):
        return wrap(spelled(question.verdict.reason), width)
    if question.diff:
        return diff_rows(question.diff, width)
    return exactly(spelled(_subject(question, project), BOLD), width, [(DIM, "→ ")])


def _lookalikes(text: str) -> str:
    """Names letters that are not ASCII but share a word with some that are, as in a forged `pаypal`."""  # noqa: RUF002
    mixed = (word for word in re.findall(r"[^\W\d_]+", text) if not word.isascii() and re.search("[A-Za-z]", word))
    names = {char: unicodedata.name(char, "unnamed") for word in mixed for char in word if not char.isascii()}
    foreign = [f"{char} is {name}" for char, name in names.items() if not name.startswith(("LATIN", "CJK"))]
    return ", ".join(foreign[:3])


def labelled_facts(question: Question, project: str) -> Iterator[tuple[str, str, str]]:
    action, verdict, subject = question.action, question.verdict, _subject(question, project)
    if isinstance(action, Proposal):
        return
    if question.subagent:
        yield "from", f"subagent {question.subagent}", ACCENT
    if isinstance(action, FileAccess):
        if question.diff or question.resolved == action.path:
            yield "path", action.path, PLAIN
        if question.resolved not in (None, action.path):
            yield "really", str(question.resolved), f"{WARN} bold"
    if isinstance(action, ShellCommand) and action.cwd != project:
        yield "in", action.cwd.removeprefix(f"{project}/"), PLAIN
    if isinstance(action, Connect) and action.address not in (None, action.host):
        yield "address", str(action.address), PLAIN
    for number, line in enumerate(question.detail.split("\n") if question.detail else ()):
        yield "" if number else "note", line, PLAIN
    if forged := _lookalikes(f"{subject} {question.effect or ''}"):
        yield "beware", forged, WARN
    for grant in verdict.grants:
        if question.diff and grant.path == question.resolved:
            continue  # The diff says more.
        where = "protected" if within(grant.path, project) else "outside the project"
        verb = "reading" if grant.tool == "read" else "writing"
        yield "opens", f"{grant.path} ({where}) for {verb}, this once", WARN
    yield "why", verdict.reason, PLAIN
    if verdict.rule:
        yield "rule", f"{verdict.rule} ({verdict.source})", PLAIN
    if question.effect:
        yield "paused", meaning_of_answers(question), WARN


def _offers(question: Question) -> Iterator[tuple[str, Row]]:
    """What the keys that add rules would add."""
    for number, rule in enumerate(question.always, 1):
        how_long = [(DIM, "  for this conversation")] if number == len(question.always) else []
        yield "a adds" if number == 1 else "and", [*spelled(rule, ACCENT), *how_long]
    if question.saves:
        also = [(PLAIN, " and "), (ACCENT, INSPECT)] if INSPECT in question.saves else []
        yield "s saves", [(PLAIN, "the same"), *also, (DIM, "  for this project")]
    if question.verdict.under_inspect:
        yield "i adds", [(ACCENT, INSPECT), (DIM, "  any command runs, and asks only when it would change or connect")]


def facts(question: Question, project: str, width: int) -> list[Row]:
    found = [(label, spelled(text, style)) for label, text, style in labelled_facts(question, project)]
    found += _offers(question)
    return [row for label, text in found for row in wrap(text, width, [(DIM, label.ljust(8))])]
