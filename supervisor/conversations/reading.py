"""Reading events back from JSON lines, which may be torn by a kill, damaged, or from a newer moh."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import MAXYEAR, MINYEAR
from functools import partial
from operator import itemgetter
from typing import BinaryIO

from msgspec import DecodeError, Struct, json

from moh.supervisor.conversations.events import SCHEMA_VERSION, Event, SessionStart
from moh.supervisor.errors import Failure

LONGEST_LINE = 64 << 20
BAD_JSON = (DecodeError, UnicodeDecodeError, RecursionError)


class UnreadableLog(Failure):
    pass


class _Versioned(Struct, rename="camel"):
    """The one field that every version of the format has."""

    schema_version: int = SCHEMA_VERSION


def _check_version(line: bytes, path: str) -> None:
    with suppress(*BAD_JSON):
        if (version := json.decode(line, type=_Versioned).schema_version) > SCHEMA_VERSION:
            raise UnreadableLog(
                f"{path} is in format {version}, and this moh reads format {SCHEMA_VERSION}. Upgrade moh to open it."
            )


def _damaged(path: str, number: int, why: object) -> str:
    return f"{path} is damaged at line {number} ({why}). Repair or delete that line to use the rest."


def refuse(why: str) -> None:
    raise UnreadableLog(why) from None


def _read(file: BinaryIO, path: str, on_damage: Callable[[str], None]) -> Iterator[tuple[Event, bytes]]:
    """Each event with its line. A torn last line is left out, and the file is then positioned at its start."""
    lines = enumerate(iter(partial(file.readline, LONGEST_LINE + 1), b""), 1)
    return decoded(lines, path, on_damage, on_torn_end=lambda line: file.seek(-len(line), 1))


def decoded(
    numbered_lines: Iterable[tuple[int, bytes]],
    path: str,
    on_damage: Callable[[str], None],
    on_torn_end: Callable[[bytes], object] = lambda _: None,
) -> Iterator[tuple[Event, bytes]]:
    decode = json.Decoder(Event).decode
    opened = False
    for number, line in numbered_lines:
        if len(line) > LONGEST_LINE:
            raise UnreadableLog(_damaged(path, number, f"longer than {LONGEST_LINE >> 20} MiB"))
        line = line.removeprefix(BOM_UTF8)
        try:
            event: Event = decode(line)
        except BAD_JSON as error:
            _check_version(line, path)
            if not line.endswith(b"\n"):
                on_torn_end(line)
                return
            if not line.isspace():
                on_damage(_damaged(path, number, error))
            continue
        # An event without a time would get the present one, and the outermost years fit no other time zone.
        if line.rfind(b'"ts"') < 0 or not MINYEAR < event.ts.year < MAXYEAR:
            on_damage(_damaged(path, number, "it has no valid time"))
            continue
        if type(event) is SessionStart:
            _check_version(line, path)
        elif not opened:
            on_damage(f"{path} is damaged: it does not begin with a session_start event.")
        opened = True
        yield event, line


def events_in(file: BinaryIO, path: str) -> Iterator[Event]:
    return map(itemgetter(0), _read(file, path, refuse))


def events_of(path: str, on_damage: Callable[[str], None] = refuse) -> Iterator[Event]:
    return map(itemgetter(0), events_and_lines(path, on_damage))


def readable_events(
    path: str,
    on_damage: Callable[[str], None],
    read: Callable[[str, Callable[[str], None]], Iterator[Event]] = events_of,
) -> Iterator[Event]:
    """Goes on past damaged lines, so that one cannot hide the rest."""
    try:
        yield from read(path, on_damage)
    except UnreadableLog as failure:
        on_damage(str(failure))


def events_and_lines(path: str, on_damage: Callable[[str], None] = refuse) -> Iterator[tuple[Event, bytes]]:
    """Reads a file that may still be growing. Takes no lock."""
    with unreadable_as_failure(path), open(path, "rb", buffering=1 << 16) as file:
        yield from _read(file, path, on_damage)


@contextmanager
def unreadable_as_failure(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableLog(f"cannot read {path}: {error.strerror}.") from None
