"""Changes to files as rows: in full for a question, in brief for the transcript, and as a patch for /diff."""

import difflib
import re
from collections.abc import Iterator
from itertools import groupby, islice, takewhile

import msgspec

from moh.supervisor.clients.interface.rows import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    GOOD,
    PLAIN,
    WARN,
    Row,
    clip,
    exactly,
    spelled,
    wrap,
)

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_STYLES = {"+": GOOD, "-": BAD, " ": PLAIN}
_TAB = "⇥   "
_BRIEF, _BRIEF_OF_ONE_EDIT = 8, 4  # Rows.
_BRIEF_EDITS = 10
_COMPARED = 200  # Lines that are looked at for the brief form.
_PATCH_BYTES, _PATCH_LINES, _PATCH_LINE_LENGTH = (
    1 << 20,
    10_000,
    1000,
)  # More would hold up the key that goes to the end.
_FILE, _BINARY = "diff --git ", "GIT binary patch"
_SAME_NAME = re.compile(r'^("?)a/(.*) \1b/\2$')


class _Line(msgspec.Struct, frozen=True):
    number: int | None  # In the file. None for a remark about the diff.
    sign: str
    text: str


class _Change(msgspec.Struct, frozen=True, rename="camel"):
    """The arguments of a write or an edit."""

    content: str | None = None
    old_text: str | None = None
    new_text: str | None = None
    edits: "tuple[_Change, ...] | None" = None


def _lines(diff: str) -> Iterator[_Line]:
    lines = diff.removesuffix("\n").split("\n")
    start = next((index for index, line in enumerate(lines) if _HUNK.match(line)), 0)
    if start != 2:  # Anything but the two usual headers is shown.
        start = 0
    old = new = 1
    for index, line in enumerate(lines[start:]):
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            if index:
                yield _Line(None, " ", "⋮")
        elif (sign := line[:1]) in _STYLES:
            yield _Line(old if sign == "-" else new, sign, line[1:])
            if sign != "+":
                old += 1
            if sign != "-":
                new += 1
        else:
            yield _Line(None, " ", line)


def _shared(one: str, other: str) -> int:
    """How many characters they start with in common."""
    return len(list(takewhile(bool, map(str.__eq__, one, other))))


def _painted(line: _Line, other: _Line | None) -> Row:
    """Where a line replaces another that is much like it, the part that differs is underlined."""
    text, style = line.text, DIM if line.number is None else _STYLES[line.sign]
    if other:
        was = other.text
        if text.count("\t") != was.count("\t"):  # Or a tab and four spaces would look alike.
            text, was = text.replace("\t", _TAB), was.replace("\t", _TAB)
        head = _shared(text, was)
        tail = _shared(text[head:][::-1], was[head:][::-1])
        if 2 * (head + tail) >= max(len(text), len(was)):
            end = len(text) - tail
            parts = ((text[:head], style), (text[head:end], f"{style} bold underline"), (text[end:], style))
            return [fragment for part in parts for fragment in spelled(*part)]
    return spelled(text, style)


def diff_rows(diff: str, width: int) -> list[Row]:
    """A unified diff, with the file's own line numbers in place of its headers."""
    lines = list(_lines(diff))
    digits = len(str(max((line.number or 0 for line in lines), default=0)))
    rows: list[Row] = []
    for _, group in groupby(lines, key=lambda line: line.sign == " "):
        run = list(group)
        half = len(run) // 2
        paired = "".join(line.sign for line in run) == "-" * half + "+" * half
        for index, line in enumerate(run):
            gutter = [(DIM, f"{line.number or '':>{digits}} "), (_STYLES[line.sign], f"{line.sign} ")]
            rows += exactly(_painted(line, run[index - half] if paired else None), width, gutter)
    return rows


def _styled(lines: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each line of a git patch after its gutter and with its style, less what only `git apply` needs."""
    in_hunk = in_binary = False
    for index, line in enumerate(lines):
        if line.startswith(_FILE):
            in_hunk = in_binary = False
            if index:
                yield "", "", PLAIN
            yield "± ", _SAME_NAME.sub(r"\1\2", line.removeprefix(_FILE)), BOLD
        elif line == _BINARY:
            in_binary = True
            yield "  ", "(binary content)", DIM
        elif _HUNK.match(line):
            in_hunk = True
            yield "  ", line, ACCENT
        elif in_hunk:
            yield "  ", line, _STYLES.get(line[:1], DIM)
        elif not (in_binary or line.startswith(("index ", "--- ", "+++ "))):
            yield "  ", line, PLAIN


def patch_rows(patch: bytes, width: int, *, stat: bool = False) -> Iterator[Row]:
    """A git patch, or with `stat` a list of files. If it is cut short, both ends say so."""
    text = patch[:_PATCH_BYTES].decode(errors="backslashreplace")
    lines = list(islice(_styled(text.removesuffix("\n").split("\n")), _PATCH_LINES + 1))
    advice = "`moh diff --stat` prints it all" if stat else "`moh diff` prints it all, and /diff --stat lists the files"
    is_cut = len(patch) > _PATCH_BYTES or len(lines) > _PATCH_LINES
    notice = wrap([(WARN, f"Only the start is shown. {advice}.")], width) if is_cut else []
    yield from notice
    for gutter, line, style in lines[:_PATCH_LINES]:
        row = spelled(line[:_PATCH_LINE_LENGTH], style)
        if (more := len(line) - _PATCH_LINE_LENGTH) > 0:
            row.append((WARN, f"… (+{more:,} characters)"))
        yield from exactly(row, width, [(ACCENT, gutter)])
    yield from notice


def _changed_lines(change: _Change) -> list[str]:
    texts = (change.old_text or "", change.content or change.new_text or "")
    old, new = (text.splitlines()[:_COMPARED] for text in texts)
    return [line for line in list(difflib.unified_diff(old, new, n=0))[2:] if line[0] != "@"]


def change_rows(arguments: str, width: int) -> list[Row]:
    """The first lines that a write changed, or each of a call's edits."""
    try:
        change = msgspec.json.decode(arguments, type=_Change)
    except msgspec.DecodeError:
        return []
    edits = change.edits or (change,)
    share = max(_BRIEF // len(edits), _BRIEF_OF_ONE_EDIT)
    rows: list[Row] = []
    for number, edit in enumerate(edits[:_BRIEF_EDITS], 1):
        changed = _changed_lines(edit)
        rows += [spelled(f"{line[0]} {line[1:width]}", _STYLES[line[0]]) for line in changed[:share]]
        if len(changed) > share:
            rows.append([(DIM, "…")])
        elif number < len(edits):
            rows.append([(DIM, "⋮")])
    if len(edits) > _BRIEF_EDITS:
        rows.append([(DIM, f"and {len(edits) - _BRIEF_EDITS} more")])
    return [clip([(DIM, "  │ "), *row], width) for row in rows]
