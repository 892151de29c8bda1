"""A mention in the draft: the one that is being typed, and how to spell a path so that the agent reads it."""

import re
from typing import NamedTuple

from prompt_toolkit.document import Document

_LONGEST = 300  # Characters before the cursor that are looked at.
_BEFORE_CURSOR = re.compile(r"""(?<![^\s(\[{"'])@(?:"(?P<quoted>[^"]*)|(?!")(?P<bare>(?:\\ |\S)*+))\Z""")
_REST_OF_QUOTED = re.compile(r'(?:[^"@]*")?')
_REST_OF_BARE = re.compile(r"[\w./-]*")
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # The bytes of a name that are not UTF-8.


class Mention(NamedTuple):
    start: int
    end: int
    path: str  # As far as the cursor.


def at_cursor(document: Document) -> Mention | None:
    before, cursor = document.current_line_before_cursor, document.cursor_position
    if not (found := _BEFORE_CURSOR.search(before, max(len(before) - _LONGEST, 0))):
        return None
    is_quoted = found["quoted"] is not None
    rest = (_REST_OF_QUOTED if is_quoted else _REST_OF_BARE).match(document.current_line_after_cursor)
    path = found["quoted"] if is_quoted else found["bare"].replace("\\ ", " ")
    return Mention(cursor - len(found[0]), cursor + (rest.end() if rest else 0), path)


def spelling(path: str) -> str | None:
    """None if no mention can name it."""
    if _NOT_TEXT.search(path):
        return None
    if '"' not in path:
        return f'@"{path}"' if re.search(r"[\s\\]", path) else f"@{path}"
    if re.search(r"[^\S ]|\\", path):
        return None
    return ("@./" if path.startswith('"') else "@") + path.replace(" ", "\\ ")
