"""Checking a log's hash chain. It reads bytes, so it also checks a log whose events cannot be read.

Guarantees: from a log's first chained line on, a line that was changed, added or removed is found, unless every later
hash was worked out anew. With a hash that was kept elsewhere, that is found too, and so is a missing end.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256
from typing import BinaryIO, Literal

from msgspec import Raw, Struct, json

from moh.supervisor.conversations import chain
from moh.supervisor.conversations.reading import BAD_JSON, LONGEST_LINE

MOST_BREAKS = 20  # For one log.
_CHANGED = "it was changed"
_MISPLACED = "it does not follow the line before: lines were removed, added or rewritten here"
_CHANGED_BEFORE = "the lines before it, which have no hash, are not those that it was chained to"
_NO_HASH = "it has no hash: it was added, or its hash was changed or removed"
_AFTER_HEAD = "it was added after the line with the given hash, which ended its run"
_REMAINS_OF_LINK = re.compile(rb'"(?:prev|hash)": ?"[0-9a-f]{64}"(?!.*"ts")')  # Every line of 0.1.0 ends in its time.
_BETWEEN_RUNS = ("session_start", "undone")  # The events that may follow the end of a run.


class ChainBreak(Struct, frozen=True):
    line: int | None  # None if the file could not be read.
    why: str


class CheckedLog(Struct, kw_only=True, rename="camel"):
    path: str
    status: Literal["intact", "not chained", "broken"] = "not chained"
    first_line: int = 1  # A job's output has other lines too, and may hold several logs.
    lines: int = 0
    chained_from: int | None = None  # The first line that has a hash.
    last_hash: str | None = None
    head_line: int | None = None  # The line that has the hash that was asked for.
    breaks: list[ChainBreak] = []

    def add_break(self, line: int | None, why: str) -> None:
        self.status = "broken"
        if len(self.breaks) < MOST_BREAKS:
            self.breaks.append(ChainBreak(line, why))


class EventOutline(Struct):
    type: str = ""
    user: str | None = None  # Of a session_start. Every moh that names the user also chains its lines.
    id: str | None = None
    model: str | None = None
    resumed: bool = False
    agent: int = 0


def outline(line: bytes) -> EventOutline:
    try:
        return json.decode(line.removeprefix(BOM_UTF8), type=EventOutline)
    except BAD_JSON:
        return EventOutline()


def _complete_lines(file: BinaryIO) -> Iterator[bytes]:
    """Without the torn end that a kill leaves, which no reader takes for an event."""
    for line in iter(partial(file.readline, LONGEST_LINE + 1), b""):
        if line.endswith(b"\n") or len(line) > LONGEST_LINE or _is_json(line):
            yield line


def _is_json(line: bytes) -> bool:
    try:
        json.decode(line.removeprefix(BOM_UTF8), type=Raw)
    except BAD_JSON:
        return False
    return True


def verify(path: str, head: str | None, on_hash: Callable[[str], None] = lambda _: None) -> CheckedLog:
    log = CheckedLog(path=path)
    try:
        with open(path, "rb", buffering=1 << 16) as file:
            follow_chain(enumerate(_complete_lines(file), 1), log, head, on_hash)
    except OSError as error:
        log.add_break(None, f"it cannot be read: {error.strerror}")
    return log


def follow_chain(
    numbered_lines: Iterable[tuple[int, bytes]],
    log: CheckedLog,
    head: str | None,
    on_hash: Callable[[str], None],
    follows: str | None = None,
) -> None:
    """`follows` is the hash before the first line, if these lines continue a log."""
    unchained = sha256()  # Of all that comes before the first chained line.
    after_break = False  # The line before is named already, so what the next one should follow is unknown.
    for number, line in numbered_lines:
        link, why = chain.link_of(line), None
        if link is None:
            if log.chained_from or _was_chained(line):
                why = _NO_HASH
            unchained.update(line)
        elif chain.hash_of(line) != link.hash:
            why = _CHANGED
        elif not after_break and link.prev != (log.last_hash or follows or unchained.hexdigest()):
            why = _MISPLACED if log.chained_from or number == log.first_line else _CHANGED_BEFORE
        elif log.head_line == log.lines and outline(line).type not in _BETWEEN_RUNS:
            why = _AFTER_HEAD
        if why:
            log.add_break(number, why)
        if link:
            log.chained_from, log.last_hash = log.chained_from or number, link.hash
            on_hash(link.hash)
            if link.hash == head:
                log.head_line = number
        log.lines, after_break = number, why is not None
    if log.chained_from and not log.breaks:
        log.status = "intact"


def _was_chained(line: bytes) -> bool:
    """For a line with no hash: whether a moh that chains its lines wrote it."""
    return bool(_REMAINS_OF_LINK.search(line[-chain.LINK_BYTES :]) or outline(line).user)
