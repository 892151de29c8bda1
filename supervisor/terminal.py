"""The terminal, and making text from models, commands, pages and files safe to put on it."""

import os
import re
import sys
from contextlib import suppress

_NOT_PLAIN = re.compile(r"[^\x20-\x7e\n\t]+")
# Characters that print as nothing, though Unicode files them under letters, marks or symbols.
_BLANK = "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
_last_lines: list[str] = []


def _can_be_seen(text: str) -> bool:
    """Not printable is all that Unicode files under "other" or "separator", but for the space."""
    return text.isprintable() and not re.search(_BLANK, text)


def _shown(found: re.Match[str]) -> str:
    if _can_be_seen(found[0]):
        return found[0]
    return "".join(char if _can_be_seen(char) else char.encode("unicode_escape").decode() for char in found[0])


def visible(text: str) -> str:
    """The text with control, bidirectional and invisible characters spelled out. Newlines and tabs stay."""
    return _NOT_PLAIN.sub(_shown, text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def is_interactive() -> bool:
    """Whether input and output are a terminal that can move its cursor."""
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def tell(text: str) -> None:
    """Writes a line for the person on stderr."""
    print(visible(text), file=sys.stderr, flush=True)


def tell_at_exit(text: str) -> None:
    """Keeps a line until the screen is given back and any failure has been told."""
    _last_lines.append(text)


def tell_last_lines() -> None:
    with suppress(OSError):  # The terminal, or whoever read stderr, has gone.
        for text in _last_lines:
            tell(text)
