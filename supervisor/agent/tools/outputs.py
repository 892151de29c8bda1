"""Cutting a command's long output for the model, and keeping it whole in a scratch file.

Commands can put anything in that folder. So no link is followed, and only a file that is made here is written to.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from itertools import groupby, islice
from operator import itemgetter

from moh.supervisor.conversations.truncation import KEPT, MAX_WHOLE
from moh.supervisor.sandbox.command import RunningCommand

_SHARE_OF_SCRATCH = 16  # Saved outputs count toward the limit on scratch space, and take a sixteenth at most.
_MAX_ERRORS = 10
_LINE = 300  # Bytes that are shown of an error's line, and the most that is dropped to cut between lines.
# How compilers, linkers and test runners mark an error. The bare word is also in flags, file names and quoted code.
# `re` finds a pattern that begins with a fixed word ten times faster than a choice between words.
_ERRORS = (
    *(rb"%b(?:\[\w+\]| [A-Z]+\d+)?: " % word for word in (b"error", b"Error", b"Exception", b"fatal", b"panic")),
    *(rb"%b(?<!\w%b)\b" % (word, word) for word in (b"ERROR", b"FAIL", b"FAILED", b"FATAL")),
    rb"undefined reference",
)


def _between_characters(whole: bytearray, at: int) -> int:
    """The offset, moved back over the bytes that continue a character of UTF-8."""
    return next((start for start in range(at, at - 4, -1) if not 0x80 <= whole[start] < 0xC0), at)


def _gap(whole: bytearray) -> tuple[int, int]:
    """Where the part that is dropped starts and ends."""
    start, end = _between_characters(whole, KEPT), _between_characters(whole, len(whole) - KEPT)
    return whole.rfind(b"\n", start - _LINE, start) + 1 or start, whole.find(b"\n", end - 1, end + _LINE) + 1 or end


def _matches(pattern: bytes, whole: bytearray, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Of each line that matches, where it starts and where its first match does."""
    while found := re.compile(pattern).search(whole, start, end):
        yield whole.rfind(b"\n", 0, found.start()) + 1, found.start()
        start = whole.find(b"\n", found.end()) + 1 or end


def _errors(whole: bytearray, start: int, end: int) -> Iterator[str]:
    """The lines between these offsets that look like errors, numbered as `read` does."""
    matches = merge(*(_matches(pattern, whole, start, end) for pattern in _ERRORS))
    for first, in_line in groupby(matches, key=itemgetter(0)):
        number = whole.count(b"\n", 0, first) + 1
        shown = max(first, next(in_line)[1] - _LINE // 2)
        line = whole[shown : shown + _LINE].partition(b"\n")[0]
        yield f"{number}\t{line.decode(errors='ignore')}"


class Outputs:
    def __init__(self) -> None:
        self._saved: deque[tuple[str, int]] = deque()  # Names and sizes, oldest first.

    def take(self, command: RunningCommand) -> str:
        """What the command has printed since the last call, with keys hidden."""
        whole = command.output()
        if len(whole) <= 2 * KEPT:
            return whole.decode(errors="replace")
        plan, is_whole = command.plan, len(whole) <= MAX_WHOLE + KEPT
        start, end = _gap(whole)
        try:
            name = self._save(whole, plan.fence.private_tmp, (plan.limits.scratch_mb << 20) // _SHARE_OF_SCRATCH)
            kept = "All of it is" if is_whole else f"Its first {MAX_WHOLE >> 20} MB and its end are"
            where = f"{kept} in $TMPDIR/{name}; the gap starts at line {whole.count(10, 0, start) + 1}."
        except OSError as error:
            where = f"It could not be saved: {error.strerror or error}."
        dropped = f"{end - start:,} bytes" if is_whole else f"over {MAX_WHOLE >> 20} MB"
        notes = [f"[... {dropped} of output dropped ...]", f"[{where}]"]
        if errors := list(islice(_errors(whole, start, end), _MAX_ERRORS)):
            notes += ["[The first lines in the gap that look like errors:]", *errors, "[After the gap:]"]
        head, tail = (part.decode(errors="replace") for part in (whole[:start], whole[end:]))
        return "\n".join([head.removesuffix("\n"), *notes, tail])

    def _save(self, content: bytearray, scratch: str, room: int) -> str:
        if len(content) > room:
            raise OSError("sandbox.limits.scratchMb leaves no room for it")
        folder = os.open(scratch, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            while sum(size for _, size in self._saved) + len(content) > room:
                with suppress(OSError):  # A command may have removed it.
                    os.unlink(self._saved.popleft()[0], dir_fd=folder)
            name = f"output-{os.urandom(4).hex()}.txt"
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                self._saved.append((name, len(content)))
                file.write(content)
            return name
        finally:
            os.close(folder)
