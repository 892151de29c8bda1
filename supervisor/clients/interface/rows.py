"""Rows of styled text. Whatever the interface shows is made safe by `spelled` and fitted to a width here.

Styles use the terminal's own sixteen colours on its own background, so they suit light and dark themes.
Colour never carries a meaning alone.
"""

import re
from collections.abc import Iterable, Iterator

from prompt_toolkit.utils import get_cwidth

from moh.supervisor.terminal import one_line, visible

Fragment = tuple[str, str]  # A prompt_toolkit style, and text.
Row = list[Fragment]

PLAIN = ""
BOLD = "bold"
DIM = "dim"
GOOD = "ansigreen"
BAD = "ansired"
WARN = "ansimagenta"
ACCENT = "ansicyan"
KEY = "bold reverse"
ESCAPED = "ansired reverse"

_UNUSUAL = re.compile(r"([^\x20-\x7e])")
_WORD_THEN_SPACE = re.compile(r"[^ ]+ *| +")
_SPACE_THEN_WORD = re.compile(r" *[^ ]+| +")


def spell(char: str) -> str:
    return {"\t": "    ", "\n": "\\n"}.get(char) or visible(char)


def spelled(text: str, style: str = PLAIN) -> Row:
    """Untrusted text on one row. What had to be spelled out stands out, unlike a backslash that was typed."""
    if one_line(plain := text.replace("\t", spell("\t"))) == plain:  # Most text, in any script.
        return [(style, plain)]
    row: Row = []
    run: list[str] = []
    for index, part in enumerate(_UNUSUAL.split(text)):
        shown = spell(part) if index % 2 else part
        if shown == part or part == "\t":
            run.append(shown)
        else:
            row += [(style, "".join(run)), (f"{style} {ESCAPED}", shown)]
            run = []
    return [*row, (style, "".join(run))]


def _cells(text: str) -> int:
    # Letter by letter, as the renderer counts. get_cwidth caches every argument for good, so it gets no whole words.
    return len(text) if text.isascii() else sum(map(get_cwidth, text))


def cells(row: Iterable[Fragment]) -> int:
    return sum(_cells(text) for _, text in row)


def _fold(row: Row, width: int, words: re.Pattern[str]) -> Iterator[Row]:
    current: Row = []
    used = 0
    for style, text in row:
        for word in words.findall(text):
            for piece in (word,) if _cells(word) <= width else word:
                size = _cells(piece)
                if used and used + size > width:
                    yield current
                    current, used = [], 0
                if current and current[-1][0] == style:
                    current[-1] = (style, current[-1][1] + piece)
                else:
                    current.append((style, piece))
                used += size
    yield current


def _hang(row: Row, width: int, lead: Row, more: str, words: re.Pattern[str]) -> list[Row]:
    room = max(width - cells(lead), 2)
    first, *others = [row] if cells(row) <= room else _fold(row, room, words)
    return [lead + first, *([(DIM, more.rjust(cells(lead))), *other] for other in others)]


def wrap(row: Row, width: int, lead: Row | None = None) -> list[Row]:
    """Folds a row so that it hangs from `lead`. Nothing is lost."""
    return _hang(row, width, lead or [], "", _WORD_THEN_SPACE)


def exactly(row: Row, width: int, gutter: Row) -> list[Row]:
    """Like `wrap`, for code: a fold is marked, and a space at it can be seen, since `/ tmp` is not `/tmp`."""
    return _hang(row, width, gutter, "↪ ", _SPACE_THEN_WORD)


def clip(row: Row, width: int) -> Row:
    """As much as fits, with a mark if that is not all."""
    if cells(row) <= width:
        return row
    kept: Row = []
    room = width - 1
    for style, text in row:
        for char in text:
            room -= _cells(char)
            if room < 0:
                return [*kept, (DIM, "…")]
            kept.append((style, char))
    return kept


def paragraph(text: str, width: int, style: str = PLAIN, lead: Row | None = None) -> list[Row]:
    """Untrusted text of any number of lines, hanging from `lead`."""
    rows: list[Row] = []
    for line in text.split("\n"):
        rows += wrap(spelled(line, style), width, lead)
        lead = [(PLAIN, " " * cells(lead or []))]
    return rows


def joined(rows: Iterable[Row]) -> Row:
    """The rows as one text, each ending its line."""
    return [fragment for row in rows for fragment in (*row, (PLAIN, "\n"))]
