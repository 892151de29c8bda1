"""Telling the model why an edit's text does not match once. Of other text in the file, only its place is told."""

import json
import re
from difflib import SequenceMatcher, get_close_matches
from unicodedata import normalize

from moh.worker.steps.reading import BLOCK, MAX_LINE

_LISTED = 20
_REST_OF_LINE = re.compile(r"[^\S\n]*\n?")


def line_at(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1


def why_ambiguous(content: bytes, old: bytes) -> str:
    starts = [content.find(old)]
    while len(starts) <= _LISTED and (at := content.find(old, starts[-1] + 1)) >= 0:
        starts.append(at)
    count = max(len(starts), content.count(old))  # `count` leaves out matches that overlap.
    lines = dict.fromkeys(str(line_at(content, start)) for start in starts[:_LISTED])
    where = f"{'lines' if len(lines) > 1 else 'line'} {', '.join(lines)}{' and on' if count > _LISTED else ''}"
    return (
        f"oldText is in the file more than once: {count} times, at {where}. "
        "Add some of the lines around it, or set replaceAll"
    )


def why_absent(content: bytes, old: str) -> str:
    hint = None
    if len(content) <= BLOCK and not old.isspace():
        text = content.decode(errors="replace")
        hint = _other_spelling(text, old) or _nearest_place(text, old)
    return f"oldText is not in the file. {hint or 'Read the file again, and copy the text exactly'}"


def _other_spelling(text: str, old: str) -> str | None:
    """For what looks the same when it is read: trailing or no-break spaces, a lone CR, an accent stored apart."""
    spellings = (r"\s+".join(map(re.escape, normalize(form, old).split())) for form in ("NFC", "NFD"))
    if len(old) > MAX_LINE or not (found := re.search("|".join(spellings), text)):
        return None
    start, end = found.span()
    if old[0].isspace():  # The difference may be in the indentation, or at the end of the line.
        start = len(text[:start].rstrip(" \t"))
    if old[-1].isspace() and (rest := _REST_OF_LINE.match(text, end)):
        end = rest.end()
    line, exact = text.count("\n", 0, start) + 1, json.dumps(text[start:end][: 2 * MAX_LINE])
    return f"Line {line} has it with other white space or accents, which are, as JSON: {exact}"


def _nearest_place(text: str, old: str) -> str | None:
    lines, wanted = ([line.strip()[:200] for line in each.split("\n")] for each in (text, old.strip()))
    run = SequenceMatcher(lambda line: not line, wanted, lines).find_longest_match()
    if any(wanted[run.a : run.a + run.size]):
        start = max(0, run.b - run.a)
    elif close := get_close_matches(wanted[0], set(lines), n=1, cutoff=0.7):
        start = lines.index(close[0])
    else:
        return None
    pairs = enumerate(zip(lines[start:], wanted, strict=False), start + 1)
    differs = next((number for number, (line, expected) in pairs if line != expected), start + 1)
    difference = f", and first differs at line {differs}" if differs > start + 1 else ""
    return f"The nearest text starts at line {start + 1}{difference}. Read it there, and copy it exactly"
