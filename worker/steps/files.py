"""The read, write and edit steps.

Paths arrive resolved by the gate, and no link on the way is followed, so what was judged is what is used.
A change is atomic and keeps the file's mode, and an edit changes no byte outside its match.
"""

import codecs
import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from moh.worker.protocol import ChangeFile, Preview, ReadFile, Replace, Stale, Text
from moh.worker.steps.failure import StepFailure

DRAFT_SUFFIX = ".moh-draft"
MAX_CHANGED = 256 << 20
MAX_SHOWN, MAX_LINE = 100_000, 2000
_MAX_DIFF = 4 << 20
_BLOCK = 1 << 20


@contextmanager
def _folder_of(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    *folders, name = path.split("/")[1:]
    fd = os.open("/", os.O_PATH)
    try:
        for folder in folders:
            if create and not os.access(folder, os.F_OK, dir_fd=fd):
                os.mkdir(folder, dir_fd=fd)
            fd, above = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(above)
        yield fd, name or "."
    finally:
        os.close(fd)


def _open(path: str) -> int:
    with _folder_of(path) as (folder, name):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise StepFailure("it is not a regular file")
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def _require_text(start: bytes) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise StepFailure("the file is UTF-16, and this tool takes UTF-8. Use iconv through bash")
    if b"\0" in start[:8192]:
        raise StepFailure("the file is binary, or UTF-16: it holds NUL bytes. Use a command that knows its format")


def read(request: ReadFile) -> Text:
    fd = _open(request.path)
    if stat.S_ISDIR(os.fstat(fd).st_mode):
        try:
            names = sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(fd))
        finally:
            os.close(fd)
        return _page(islice(map(os.fsencode, names), request.offset - 1, None), request, "the folder")
    with open(fd, "rb") as file:
        _require_text(start := file.peek())
        file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
        _skip_lines(file, request.offset - 1)
        return _page(_lines(file), request, "the file")


def _skip_lines(file: io.BufferedReader, count: int) -> None:
    while count and (block := file.read(_BLOCK)):
        if (found := block.count(b"\n")) >= count:
            file.seek(-len(block.split(b"\n", count)[-1]), os.SEEK_CUR)
        count = max(0, count - found)


def _lines(file: io.BufferedReader) -> Iterator[bytes]:
    while line := file.readline(4 * MAX_LINE + 4):
        yield line.rstrip(b"\r\n")
        if not line.endswith(b"\n"):
            _skip_lines(file, 1)


def _page(lines: Iterator[bytes], request: ReadFile, what: str) -> Text:
    shown: list[str] = []
    size, notes = 0, {}
    for number, line in enumerate(lines, request.offset):
        if len(shown) == request.limit or size > MAX_SHOWN:
            notes["more"] = f"[There is more: read on with offset={number}.]"
            break
        text = line.decode(errors="replace")
        if "\ufffd" in text[:MAX_LINE]:
            notes["bytes"] = "[Bytes that are not UTF-8 are shown as \ufffd. An edit leaves them as they are.]"
        shown.append(f"{number}\t{text[:MAX_LINE]}{' [the line is cut here]' * (len(text) > MAX_LINE)}")
        size += len(shown[-1])
    if not shown and request.offset > 1:
        raise StepFailure(f"{what} ends before line {request.offset}")
    return Text("\n".join([*shown, *notes.values()]) or f"[{what.capitalize()} is empty.]")


def change(request: ChangeFile) -> Text | Preview | Stale:
    edit = request.change if isinstance(request.change, Replace) else None
    try:
        # A write needs the old content only to show it, and must work where reading is denied.
        old = _whole(request.path) if edit or request.preview or request.expected else None
    except (FileNotFoundError, PermissionError):
        if edit:
            raise
        old = None
    if request.expected and request.expected != _version(old):
        return Stale()
    new = request.change.encode() if isinstance(request.change, str) else _edited(old or b"", request.change)
    if request.preview:
        return Preview(_diff(old or b"", new, request.path), _version(old))
    _replace(request.path, new)
    return Text(f"Edited {request.path}" if edit else f"Wrote {len(new)} bytes to {request.path}")


def _whole(path: str) -> bytes:
    with open(_open(path), "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_CHANGED:
            raise StepFailure(f"the file is over {MAX_CHANGED >> 20} MB. Use a command")
        return file.read()


def _version(content: bytes | None) -> str:
    from hashlib import sha256

    return "absent" if content is None else sha256(content).hexdigest()


def _edited(content: bytes, edit: Replace) -> bytes:
    _require_text(content)
    old, new = edit.old.encode(), edit.new.encode()
    if not old:
        raise StepFailure("oldText is empty. Use the write tool to make a file")
    at = content.find(old)
    if at < 0 and (at := content.find(_with_crlf(old))) >= 0:
        old = _with_crlf(old)
    if at < 0:
        raise StepFailure("oldText is not in the file. Read the file again, and copy the text with its white space")
    if content.find(old, at + 1) >= 0:
        raise StepFailure("oldText is in the file more than once. Add some of the lines around it")
    if old.startswith(b"\n") and content[at - 1 : at] == b"\r":
        at, old = at - 1, b"\r" + old
    # New lines end as the line of the match does, or else as the one before it.
    end = content.find(b"\n", at)
    end = content.rfind(b"\n") if end < 0 else end
    if end > 0 and content[end - 1] == ord("\r"):
        new = _with_crlf(new)
    return b"".join((memoryview(content)[:at], new, memoryview(content)[at + len(old) :]))


def _with_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def _diff(old: bytes, new: bytes, path: str) -> str:
    import difflib
    import re

    before, after = (io.BytesIO(content).readlines() for content in (old, new))
    # difflib is slow on long files, so it gets only the stretch that differs, with its context.
    same = max(0, _common(before, after) - 3)
    tail = max(0, _common(before[same:][::-1], after[same:][::-1]) - 3)
    parts = (
        [line.decode(errors="backslashreplace") for line in lines[same : len(lines) - tail]]
        for lines in (before, after)
    )
    text = "".join(
        re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + same), line)
        if line.startswith("@@")
        else line + "\n\\ No newline at end of file\n" * (line[-1] != "\n")
        for line in difflib.unified_diff(next(parts), next(parts), path, path)
    )
    if len(text) > _MAX_DIFF:
        raise StepFailure("the change is too large to show to the person. Make it in smaller steps")
    return text


def _common(one: list[bytes], other: list[bytes]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((count for count, (a, b) in pairs if a != b), min(len(one), len(other)))


def _replace(path: str, content: bytes) -> None:
    with _folder_of(path, create=True) as (folder, name):
        existing = os.lstat(name, dir_fd=folder) if os.access(name, os.F_OK, dir_fd=folder) else None
        if existing and not stat.S_ISREG(existing.st_mode):
            raise StepFailure("it is not a regular file")
        if existing and not existing.st_mode & 0o222:
            raise OSError(errno.EACCES, "the file is read-only")
        draft = f".{os.urandom(6).hex()}{DRAFT_SUFFIX}"
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if existing else 0o666, dir_fd=folder)
        try:
            with open(fd, "wb") as file:
                file.write(content)
                if existing:
                    with suppress(OSError):  # A group that the person is not in, or that the jail has no name for.
                        os.fchown(fd, -1, existing.st_gid)
                    os.fchmod(fd, stat.S_IMODE(existing.st_mode))
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise
