"""Applying an edit to a file's content. No byte outside its match changes."""

import json
import re
from unicodedata import normalize

from moh.worker.protocol.steps import Replace
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.reading import BLOCK, MAX_LINE, require_text


def edited(content: bytes, edit: Replace) -> bytes:
    require_text(content)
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
    if len(content) > BLOCK or len(old) > MAX_LINE or old.isspace():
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
