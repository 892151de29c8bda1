"""Logs that were gathered in a folder: saved ones, and what jobs printed.

A job's output has `moh run`'s events among other lines: moh's stderr, and whatever else the job ran. Only a line that
begins at the margin is an event, since moh indents the model's words on stderr.
"""

import errno
import os
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedReader, FileIO, TextIOWrapper
from typing import get_args

from msgspec import Struct

from moh.supervisor.conversations import chain, layout
from moh.supervisor.conversations.events import Event
from moh.supervisor.conversations.reading import LONGEST_LINE, decoded, events_of, refuse, unreadable_as_failure
from moh.supervisor.errors import UsageError

NO_EVENTS = "it holds no whole event of moh's"
# A run's first event, or a link of the chain. Other programs have events called session_start too.
_SIGN_OF_A_LOG = re.compile(rb'"resumed": ?(?:true|false), ?"schemaVersion"|,"prev":"[0-9a-f]{64}","hash":"')
_TYPE = re.compile(('"type": ?"(?:%s)"' % "|".join(kind.__struct_config__.tag for kind in get_args(Event))).encode())  # noqa: UP031
_ADDED_BY_KUBECTL = re.compile(
    rb"(\[pod/\S+\] )?(?:\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]{5}) )?"
)  # --prefix, --timestamps
_LAST_HASH = re.compile(rb"moh: last hash ([0-9a-f]{64})\s*")
_MAX_GB = 2  # Of one file, whose events are all held in memory.
_PIECE = 16 << 10  # A container's runtime stores a longer line in pieces of this size.


class JobOutput(Struct):
    """What moh printed in one job, by line number."""

    events: list[tuple[int, bytes]] = []
    last_hashes: dict[int, str] = {}
    unfinished: tuple[int, bytes] | None = None  # A long event that a line of stderr has cut in two.

    def add(self, number: int, line: bytes) -> None:
        if self.unfinished and not _is_event(line) and (len(line) > _PIECE or chain.link_of(line)):
            number, line, self.unfinished = self.unfinished[0], self.unfinished[1] + line, None
            self.events.pop()
        if _is_event(line):
            self.events.append((number, line))
            is_cut = len(line) > _PIECE and not line.endswith(b"}\n")
            self.unfinished = (number, line[: (len(line) - 1) // _PIECE * _PIECE]) if is_cut else None
        elif found := _LAST_HASH.fullmatch(line):
            self.last_hashes[number] = found[1].decode()


def _is_event(line: bytes) -> bool:
    """Also a damaged one. Other programs print JSON too."""
    if not line.startswith(b"{"):
        return False
    return bool(chain.link_of(line) or (_TYPE.search(line) and (b'"ts"' in line or not line.endswith(b"}\n"))))


def _lines(path: str) -> Iterator[bytes]:
    """In UTF-8 and with plain line ends, whatever a terminal or PowerShell made of them."""
    with BufferedReader(FileIO(path), 1 << 16) as file:
        lines = iter(partial(file.readline, LONGEST_LINE + 1), b"")
        if file.peek().startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            text = TextIOWrapper(file, "utf-16", "replace")
            lines = map(str.encode, iter(partial(text.readline, LONGEST_LINE + 1), ""))
        for line in lines:
            yield (line[:-2] + b"\n" if line.endswith(b"\r\n") else line).removeprefix(BOM_UTF8)


def job_outputs(path: str) -> list[JobOutput]:
    """One for each container that the file names, or one in all. Raises OSError."""
    if os.path.getsize(path) > _MAX_GB << 30:
        raise OSError(errno.EFBIG, f"it is over {_MAX_GB} GB, so give each job's output a file of its own")
    outputs = defaultdict[bytes | None, JobOutput](JobOutput)
    for number, line in enumerate(_lines(path), 1):
        if added := _ADDED_BY_KUBECTL.match(line):
            outputs[added[1]].add(number, line[added.end() :])
    return [output for output in outputs.values() if output.events]


def is_saved_log(path: str) -> bool:
    """Whether it is still named for its conversation. No other lines belong in such a file. Raises OSError."""
    with open(path, "rb") as file:
        return b'"id":"%s"' % os.fsencode(layout.id_of(path)) in file.readline(4096)


def printed_events(outputs: list[JobOutput], path: str, on_damage: Callable[[str], None]) -> Iterator[Event]:
    return (event for output in outputs for event, _ in decoded(output.events, path, on_damage))


def gathered_events(path: str, on_damage: Callable[[str], None] = refuse) -> Iterator[Event]:
    with unreadable_as_failure(path):
        read = events_of if is_saved_log(path) else partial(printed_events, job_outputs(path))
    events = read(path, on_damage)
    if first := next(events, None):
        yield first
        yield from events
    else:
        on_damage(f"{path}: {NO_EVENTS}.")


def _is_log(path: str) -> bool:
    """A job's output goes by any name, among its other files."""
    if not os.path.isfile(path):  # Opening a FIFO would hang.
        return False
    if layout.SUFFIX in os.path.basename(path):
        return True
    with open(path, "rb") as file:
        if b"\0" in (start := file.read(4096)) and not start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            return bool(_SIGN_OF_A_LOG.search(start))  # Of a file that is no text, only the start is read.
    return any(b'"' in line and _SIGN_OF_A_LOG.search(line) for line in _lines(path))


def require_place(top: str) -> None:
    if not (os.path.isdir(top) or os.path.isfile(top)):
        raise UsageError(f"{top!r} is no folder or regular file. Give --from the folder that holds the logs.")


def logs_under(top: str, on_error: Callable[[OSError], None]) -> Iterator[str]:
    """At any depth, but through no link to a folder. `top` may be one file."""
    if os.path.isfile(top):
        yield top
        return
    for folder, subfolders, names in os.walk(top, onerror=on_error):
        subfolders.sort()
        for name in sorted(names):
            try:
                if _is_log(path := os.path.join(folder, name)):
                    yield path
            except OSError as error:
                on_error(error)
