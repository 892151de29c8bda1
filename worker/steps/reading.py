"""The read step. The path arrives resolved by the gate, and no link on the way is followed."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import BinaryIO

from moh.worker.protocol.steps import Excerpt, LinePart, Picture, ReadFile
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.replacing import folder_of, open_file

MAX_SHOWN, MAX_LINE = 100_000, 2000
_MAX_KNOWN = 4 << 20  # No model has a larger file in view, so reading one does not hash it.
BLOCK = 1 << 20
_LINE_PART, _LEAD_UP = 40_000, 8192  # Characters.
_MAX_IMAGE = 64 << 20
# A text can start with a GIF's letters, but has no NUL.
_IMAGE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a[^\0]*+\0|RIFF....WEBP", re.DOTALL)


def _names_in(path: str) -> list[str]:
    with folder_of(f"{path.rstrip('/')}/") as (folder, name):
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
    try:
        return sorted(f"{each.name}/" if each.is_dir(follow_symlinks=False) else each.name for each in os.scandir(fd))
    finally:
        os.close(fd)


def require_text(start: bytes) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise StepFailure("the file is UTF-16, and this tool takes UTF-8. Use iconv through bash")
    if b"\0" in start[:8192]:
        raise StepFailure("the file is binary, or UTF-16: it holds NUL bytes. Use a command that knows its format")


def read(request: ReadFile) -> Excerpt | LinePart | Picture:
    if os.path.isdir(request.path):
        return _page(map(os.fsencode, _names_in(request.path)[request.offset - 1 :]), request, "the folder", None)
    with open_file(request.path) as opened:
        if _IMAGE.match(start := opened.read(_MAX_KNOWN + 1)):
            return _picture(start + opened.read(_MAX_IMAGE + 1 - len(start)))
        require_text(start)
        # The lines come from the very bytes that are hashed.
        file, version = (io.BytesIO(start), version_of(start)) if len(start) <= _MAX_KNOWN else (opened, None)
        file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
        _skip_lines(file, request.offset - 1)
        if request.column > 1:
            return _line_part(file, request)
        return _page(_lines(file), request, "the file", version)


def _picture(content: bytes) -> Picture:
    from moh.worker.steps.images import fitted  # Pillow is slow to load, and few reads need it.

    if len(content) > _MAX_IMAGE:
        raise StepFailure(f"the image is over {_MAX_IMAGE >> 20} MB. Make a smaller copy with a command")
    return fitted(io.BytesIO(content))


def _line_part(file: BinaryIO, request: ReadFile) -> LinePart:
    """`file` is at the start of the line."""
    reader = io.TextIOWrapper(file, "utf-8", "replace", newline="\n")
    before, passed = "", 0
    while not before.endswith("\n") and (piece := reader.readline(min(BLOCK, request.column - 1 - passed))):
        before, passed = (before + piece)[-_LEAD_UP:], passed + len(piece)
    rest = "" if before.endswith("\n") else reader.readline(_LINE_PART + 2).removesuffix("\n").removesuffix("\r")
    if not passed:
        raise StepFailure(f"the file ends before line {request.offset}")
    if not rest:
        length = passed - len(before) + len(before.rstrip("\r\n"))
        raise StepFailure(f"line {request.offset} has only {length} characters")
    return LinePart(before, rest[:_LINE_PART], len(rest) > _LINE_PART)


def _skip_lines(file: io.BufferedIOBase, count: int) -> None:
    while count and (block := file.read(BLOCK)):
        if (found := block.count(b"\n")) >= count:
            file.seek(-len(block.split(b"\n", count)[-1]), os.SEEK_CUR)
        count = max(0, count - found)


def _lines(file: io.BufferedIOBase) -> Iterator[bytes]:
    while line := file.readline(4 * MAX_LINE + 4):
        yield line.removesuffix(b"\n").removesuffix(b"\r")
        if not line.endswith(b"\n"):
            _skip_lines(file, 1)


def _page(lines: Iterator[bytes], request: ReadFile, what: str, version: str | None) -> Excerpt:
    shown: list[str] = []
    size, notes = 0, {}
    for number, line in enumerate(lines, request.offset):
        if len(shown) == request.limit or size > MAX_SHOWN:
            notes["more"] = f"[There is more: read on with offset={number}.]"
            break
        text = line.decode(errors="replace")
        if not line.startswith(text[:MAX_LINE].encode()):
            notes["bytes"] = "[Bytes that are not UTF-8 are shown as \ufffd. An edit leaves them as they are.]"
        if len(text) > MAX_LINE:
            notes["cut"] = f"[For the rest of a cut line, give its number as offset, and column={MAX_LINE + 1}.]"
        if notes:
            version = None
        shown.append(f"{number}\t{text[:MAX_LINE]}{' [the line is cut here]' if len(text) > MAX_LINE else ''}")
        size += len(shown[-1])
    if not shown and request.offset > 1:
        raise StepFailure(f"{what} ends before line {request.offset}")
    text = "\n".join([*shown, *notes.values()]) or f"[{what.capitalize()} is empty.]"
    return Excerpt(text, request.offset, request.offset + len(shown) if "more" in notes else None, version)


def version_of(content: bytes) -> str:
    return sha256(content).hexdigest()
