"""Applying an edit to a file's content. No byte outside its matches changes."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from moh.worker.protocol.steps import Replace, Replacement
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.misses import line_at, why_absent, why_ambiguous
from moh.worker.steps.reading import require_text

MAX_CHANGED = 256 << 20
MAX_PLACES = 100_000


class _Place(NamedTuple):
    """A match. Its offsets count a CRLF as one byte."""

    start: int
    end: int
    part: int  # From 1.
    new: bytes


def edited(content: bytes, edit: Replace) -> tuple[bytes, int]:
    """The new content, and in how many places it was changed."""
    require_text(content)
    if not (edit.old + edit.new).isascii() and content.decode(errors="replace").encode() != content:
        raise StepFailure("the file is not UTF-8, so oldText and newText can hold only ASCII. Use iconv through bash")
    places = _places(_with_lf(content), edit)  # `read` shows no line endings, so either kind matches.
    if len(content) + sum(len(place.new) - (place.end - place.start) for place in places) > MAX_CHANGED:
        raise StepFailure(f"the file would be over {MAX_CHANGED >> 20} MB. Use a command")
    return b"".join(_pieces(content, places)), len(places)


def _places(plain: bytes, edit: Replace) -> list[_Place]:
    places: list[_Place] = []
    for number, part in enumerate(edit.parts, 1):
        try:
            places += islice(_matches(plain, part, number), MAX_PLACES + 1)
        except StepFailure as failure:
            if len(edit.parts) == 1:
                raise
            raise StepFailure(
                f"nothing was changed, because of edit {number} of {len(edit.parts)}: {failure}"
            ) from None
        if len(places) > MAX_PLACES:
            raise StepFailure(f"it would change over {MAX_PLACES:,} places. Use a command")
    places.sort()
    for one, other in pairwise(places):
        if other.start < one.end:
            overlap = f"edits {one.part} and {other.part} overlap at line {line_at(plain, other.start)}"
            raise StepFailure(f"nothing was changed, because {overlap}. Make them one")
    return places


def _matches(plain: bytes, part: Replacement, number: int) -> Iterator[_Place]:
    if not part.old:
        raise StepFailure("oldText is empty. Use the write tool to make a file")
    old, new = _with_lf(part.old.encode()), part.new.encode()
    if (at := plain.find(old)) < 0:
        raise StepFailure(why_absent(plain, part.old))
    if not part.everywhere and plain.find(old, at + 1) >= 0:
        raise StepFailure(why_ambiguous(plain, old))
    while at >= 0:
        yield _Place(at, at + len(old), number, new)
        at = plain.find(old, at + len(old)) if part.everywhere else -1


def _pieces(content: bytes, places: list[_Place]) -> Iterator[bytes | memoryview]:
    done = plain_done = 0
    newline, last_newline = -1, content.rfind(b"\n")
    for place in places:
        start = _advance(content, done, place.start - plain_done)
        yield memoryview(content)[done:start]
        # New lines end as the line of the match does, or else as the one before it.
        if newline < start:
            newline = content.find(b"\n", start) if start <= last_newline else last_newline
        is_crlf = content.endswith(b"\r\n", 0, newline + 1)
        yield _with_lf(place.new).replace(b"\n", b"\r\n") if is_crlf else place.new
        done, plain_done = _advance(content, start, place.end - place.start), place.end
    yield memoryview(content)[done:]


def _with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _advance(content: bytes, at: int, length: int) -> int:
    """The offset `length` bytes further on, where a CRLF counts as one."""
    while length:
        at, length = at + length, content.count(b"\r\n", at, at + length + 1)
    return at
