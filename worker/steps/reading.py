"""The read step. The path arrives resolved by the gate, and no link on the way is followed."""

import codecs
import io
import os
from collections.abc import Iterator
from hashlib import sha256

from moh.worker.protocol.steps import Excerpt, ReadFile
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.replacing import folder_of, open_file

MAX_SHOWN, MAX_LINE = 100_000, 2000
_MAX_KNOWN = 4 << 20  # No model has a larger file in view, so reading one does not hash it.
BLOCK = 1 << 20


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


def read(request: ReadFile) -> Excerpt:
    if os.path.isdir(request.path):
        return _page(map(os.fsencode, _names_in(request.path)[request.offset - 1 :]), request, "the folder", None)
    with open_file(request.path) as opened:
        require_text(start := opened.read(_MAX_KNOWN + 1))
        # The lines come from the very bytes that are hashed.
        file, version = (io.BytesIO(start), version_of(start)) if len(start) <= _MAX_KNOWN else (opened, None)
        file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
        _skip_lines(file, request.offset - 1)
        return _page(_lines(file), request, "the file", version)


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
        if "bytes" in notes or len(text) > MAX_LINE:
            version = None
        shown.append(f"{number}\t{text[:MAX_LINE]}{' [the line is cut here]' if len(text) > MAX_LINE else ''}")
        size += len(shown[-1])
    if not shown and request.offset > 1:
        raise StepFailure(f"{what} ends before line {request.offset}")
    text = "\n".join([*shown, *notes.values()]) or f"[{what.capitalize()} is empty.]"
    return Excerpt(text, request.offset, request.offset + len(shown) if "more" in notes else None, version)


def version_of(content: bytes) -> str:
    return sha256(content).hexdigest()
