"""Turning an event into its JSON line.

Guarantees: the line is valid UTF-8, is one line for every reader, and holds no control character for a terminal to
obey. No secret of `SHORTEST_SECRET` characters or more is in it, or in the event that comes back.
Does not: find a secret that was encoded or cut in two, or one that it was not told of.
"""

import re
from collections.abc import Iterable
from json import dumps
from typing import Any

from msgspec import Struct, json, structs

from moh.supervisor.conversations.events import Event

REDACTED = "[redacted]"
# Local servers take placeholders such as "x" or "ollama" for a key. Hiding those would garble ordinary text.
SHORTEST_SECRET = 8

# JSON lets these stand unescaped: DEL, C1 controls, line separators and bidirectional overrides.
_UNSAFE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
# These hold one of the format's own words, and the log would not load with anything else in them.
_FIXED_FIELDS = frozenset({"by", "mechanism", "purpose", "status"})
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
        plain = {valid_text(secret.strip()) for secret in secrets if len(secret.strip()) >= SHORTEST_SECRET}
        # A call's arguments are JSON text, where a secret is spelled with escapes.
        escaped = {dumps(secret, ensure_ascii=ascii)[1:-1] for secret in plain for ascii in (True, False)}
        self._secrets = sorted(plain | escaped, key=len, reverse=True)  # One may be part of another.
        self._signs = [json_line(secret)[1:-2] for secret in self._secrets]

    def encode(self, event: Event) -> tuple[Event, bytes]:
        """The event as it is saved, and its line."""
        try:
            line = json_line(event)
            if not any(sign in line for sign in self._signs):
                return event, line
        except UnicodeEncodeError:
            pass
        event = self._cleaned(event)
        return event, json_line(event)

    def _cleaned(self, value: Any) -> Any:
        match value:
            case str():
                value = valid_text(value)
                for secret in self._secrets:
                    value = value.replace(secret, REDACTED)
            case Struct():
                names = set(value.__struct_fields__) - _FIXED_FIELDS
                return structs.replace(value, **{name: self._cleaned(getattr(value, name)) for name in names})
            case dict():
                return {self._cleaned(key): self._cleaned(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(self._cleaned, value))
        return value
