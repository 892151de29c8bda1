"""The read, write and edit steps.

Paths arrive resolved by the gate, and no link on the way is followed, so what was judged is what is used.
A change is atomic and keeps the file's mode, and an edit changes no byte outside its match.
"""

import codecs
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from moh.worker.protocol import UNSEEN, ChangeFile, Preview, ReadFile, Replace, Stale, Text
from moh.worker.steps.failure import StepFailure

DRAFT_SUFFIX = ".moh-draft"
MAX_CHANGED = 256 << 20
MAX_SHOWN, MAX_LINE = 100_000, 2000
_MAX_DIFF, _CONTEXT = 4 << 20, 3
_BLOCK = 1 << 20
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFLNK: "a symbolic link", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}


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


def require_file(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise StepFailure(f"it is {_KINDS.get(stat.S_IFMT(status.st_mode), 'a device')}, not a regular file")


def open_file(path: str) -> io.BufferedReader:
    with _folder_of(path) as (folder, name):
        require_file(os.lstat(name, dir_fd=folder))
        return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def _names_in(path: str) -> list[str]:
    with _folder_of(f"{path.rstrip('/')}/") as (folder, name):
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
    try:
        return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in os.scandir(fd))
    finally:
        os.close(fd)


def _require_text(start: bytes) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise StepFailure("the file is UTF-16, and this tool takes UTF-8. Use iconv through bash")
    if b"\0" in start[:8192]:
        raise StepFailure("the file is binary, or UTF-16: it holds NUL bytes. Use a command that knows its format")


def read(request: ReadFile) -> Text:
    if os.path.isdir(request.path):
        return _page(map(os.fsencode, _names_in(request.path)[request.offset - 1 :]), request, "the folder")
    with open_file(request.path) as file:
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
        yield line.removesuffix(b"\n").removesuffix(b"\r")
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
        if not line.startswith(text[:MAX_LINE].encode()):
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
    except StepFailure:
        if request.expected:  # It was a plain file when its diff was made.
            return Stale()
        raise
    if request.expected and request.expected != _version(old):
        return Stale()
    new = request.change.encode() if isinstance(request.change, str) else _edited(old or b"", request.change)
    if request.preview:
        return Preview(_diff(old or b"", new, request.path), _version(old))
    replace_file(request.path, new)
    return Text(f"Edited {request.path}" if edit else f"Wrote {len(new)} bytes to {request.path}")


def _whole(path: str) -> bytes:
    with open_file(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_CHANGED:
            raise StepFailure(f"the file is over {MAX_CHANGED >> 20} MB. Use a command")
        return file.read()


def _version(content: bytes | None) -> str:
    from hashlib import sha256

    return UNSEEN if content is None else sha256(content).hexdigest()


def _edited(content: bytes, edit: Replace) -> bytes:
    _require_text(content)
    if not edit.old:
        raise StepFailure("oldText is empty. Use the write tool to make a file")
    if not (edit.old + edit.new).isascii() and content.decode(errors="replace").encode() != content:
        raise StepFailure("the file is not UTF-8, so oldText and newText can hold only ASCII. Use iconv through bash")
    # `read` shows no line endings, so either kind matches.
    plain, old, new = _with_lf(content), _with_lf(edit.old.encode()), edit.new.encode()
    if (at := plain.find(old)) < 0:
        advice = _near_miss(plain, edit.old) or "Read the file again, and copy the text exactly"
        raise StepFailure(f"oldText is not in the file. {advice}")
    if plain.find(old, at + 1) >= 0:
        raise StepFailure("oldText is in the file more than once. Add some of the lines around it")
    start = _advance(content, 0, at)
    end = _advance(content, start, len(old))
    # New lines end as the line of the match does, or else as the one before it.
    if (newline := content.find(b"\n", start)) < 0:
        newline = content.rfind(b"\n")
    if content.endswith(b"\r\n", 0, newline + 1):
        new = _with_lf(new).replace(b"\n", b"\r\n")
    return b"".join((memoryview(content)[:start], new, memoryview(content)[end:]))


def _near_miss(content: bytes, old: str) -> str | None:
    """For what looks the same when it is read: trailing or no-break spaces, a lone CR, an accent stored apart."""
    import json
    import re
    from unicodedata import normalize

    if len(content) > _BLOCK or len(old) > MAX_LINE or old.isspace():
        return None
    spellings = (r"\s+".join(map(re.escape, normalize(form, old).split())) for form in ("NFC", "NFD"))
    if not (found := re.search("|".join(spellings), text := content.decode(errors="replace"))):
        return None
    line, exact = text.count("\n", 0, found.start()) + 1, json.dumps(found[0][: 2 * MAX_LINE])
    return f"Line {line} has it with other white space or accents, which are, as JSON: {exact}"


def _with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _advance(content: bytes, at: int, length: int) -> int:
    """The offset `length` bytes further on, where a CRLF counts as one."""
    while length:
        at, length = at + length, content.count(b"\r\n", at, at + length + 1)
    return at


def _diff(old: bytes, new: bytes, path: str) -> str:
    import difflib
    import re

    # difflib is slow on long files, so it gets only the lines that differ, with their context.
    head = _common(memoryview(old), memoryview(new))
    tail = _common(memoryview(old)[head:][::-1], memoryview(new)[head:][::-1])
    start, end = head + 1, len(old) - tail
    for _ in range(_CONTEXT + 1):
        start, end = old.rfind(b"\n", 0, max(0, start - 1)) + 1, old.find(b"\n", end) + 1 or len(old)
    stretches = old[start:end], new[start : end + len(new) - len(old)]
    if max(map(len, stretches)) > _MAX_DIFF:
        raise StepFailure("the change is too large to show to the person. Make it in smaller steps")
    before, after = ([line.decode(errors="backslashreplace") for line in io.BytesIO(each)] for each in stretches)
    skipped = old.count(b"\n", 0, start)
    return "".join(
        re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
        if line.startswith("@@")
        else line + "\n\\ No newline at end of file\n" * (line[-1] != "\n")
        for line in difflib.unified_diff(before, after, path, path, n=_CONTEXT)
    )


def _common(one: memoryview, other: memoryview) -> int:
    """How many bytes they share at their start."""
    same, stride, limit = 0, _BLOCK, min(len(one), len(other))
    while stride:
        if same + stride <= limit and bytes(one[same : same + stride]) == bytes(other[same : same + stride]):
            same += stride
        else:
            stride //= 2
    return same


def replace_file(path: str, content: bytes) -> None:
    with _folder_of(path, create=True) as (folder, name):
        existing = (
            os.lstat(name, dir_fd=folder) if os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False) else None
        )
        if existing:
            require_file(existing)
            if not existing.st_mode & 0o222:
                raise StepFailure("the file is read-only")
        draft = f".{os.urandom(6).hex()}{DRAFT_SUFFIX}"
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if existing else 0o666, dir_fd=folder)
        try:
            with open(fd, "wb") as file:
                file.write(content)
                file.flush()  # A later write would clear the set-group-ID bit.
                if existing:
                    with suppress(OSError):  # A group that the person is not in, or that the jail has no name for.
                        os.fchown(fd, -1, existing.st_gid)
                    os.fchmod(fd, stat.S_IMODE(existing.st_mode))
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise
