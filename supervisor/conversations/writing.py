"""Turning an event into its JSON line.

Guarantees: the line is valid UTF-8, is one line for every reader, and holds no control character for a terminal to
obey. No key that a `Redactor` finds is in it, or in the event that comes back.
"""

import re
from collections.abc import Iterable

from msgspec import json

from moh.supervisor.conversations.events import Event
from moh.supervisor.conversations.redaction import Redactor, map_texts

# JSON lets these stand unescaped: DEL, C1 controls, line separators and bidirectional overrides.
_UNSAFE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_encode = json.Encoder(decimal_format="number").encode


def json_line(value: object) -> bytes:
    line = _encode(value) + b"\n"
    if line.isascii() and b"\x7f" not in line:
        return line
    return _UNSAFE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), line)


def valid_text(text: str) -> str:
    """Bytes that were not UTF-8 reach Python, from arguments and file names, as lone surrogates."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Encoder:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._redactor = Redactor(map(valid_text, secrets))
        self._signs = [json_line(key)[1:-2] for key in self._redactor.spellings]
        if self._signs:
            self._signs.append(b"\\u001b")  # Colours may lie inside a key.

    def encode(self, event: Event) -> tuple[Event, bytes]:
        """The event as it is saved, and its line."""
        try:
            line = json_line(event)
            if not any(sign in line for sign in self._signs):
                return event, line
        except UnicodeEncodeError:
            pass
        event = map_texts(event, lambda text: self._redactor.hide(valid_text(text)))
        return event, json_line(event)
