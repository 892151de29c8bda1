"""Putting placeholders back where a reply repeats a value.

Guarantees: a value is found as it is, in the usual escapes for a URL, JSON or HTML, and inside a line of Base64,
however the reply is split. Does not: find one that the host has changed in any other way, or gives out in pieces.
"""

import html
import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import cache
from urllib.parse import quote, quote_plus

from moh.policy.secrets import SHORTEST_VALUE


def _in_json(signs: str, form: str) -> Callable[[str], str]:
    """Some libraries escape more signs than JSON asks for."""
    return lambda text: json.dumps(text)[1:-1].translate({ord(sign): form % ord(sign) for sign in signs})


_ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    quote,
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: re.sub("%..", lambda found: found[0].lower(), quote(text, safe="")),
    lambda text: json.dumps(text)[1:-1],
    _in_json("<>&", r"\u%04x"),  # Go
    _in_json("<>&='", r"\u%04x"),  # Gson
    _in_json("<>&+'`", r"\u%04X"),  # .NET
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: text.replace("+", "-").replace("/", "_"),  # Base64 for URLs.
    html.escape,
    lambda text: html.escape(text).replace("+", "&#43;"),  # Go
)


def _in_base64(text: str) -> Iterator[str]:
    """At each of the three offsets that it can have, the signs that do not depend on what stands around it."""
    data = text.encode()
    for offset, mixed in enumerate((0, 2, 3)):
        yield b64encode(bytes(offset) + data).decode()[mixed : (offset + len(data)) * 8 // 6]


def escapes(value: str, shown: str) -> dict[bytes, bytes]:
    return {escape(value).encode(): escape(shown).encode() for escape in reversed(_ESCAPES)}


@cache
def spellings(value: str, shown: str) -> dict[bytes, bytes]:
    """Each way to write the value, with the same way to write what is shown in its place."""
    if len(value) < SHORTEST_VALUE:
        return {}
    forms = [*zip(_in_base64(value), _in_base64(shown), strict=True), (value, shown)]
    return {found: put for form in forms for found, put in escapes(*form).items() if found}


class Scrubber:
    """For one reply."""

    def __init__(self, replacements: dict[bytes, bytes]) -> None:
        self._replacements = sorted(replacements.items(), key=lambda pair: -len(pair[0]))  # One may hold another.
        self._longest = max(map(len, replacements), default=1)
        self._held = b""

    def clean(self, whole: bytes) -> bytes:
        for found, put in self._replacements:
            whole = whole.replace(found, put)
        return whole

    def feed(self, part: bytes) -> bytes:
        """Holds back an end that may be the start of a value, until the next part tells."""
        data = self._held + part
        cut = self._whole_until(data)
        self._held = data[cut:]
        return self.clean(data[:cut])

    def _whole_until(self, data: bytes) -> int:
        """The last place before which the data can be cleaned without cutting a value in two."""
        cut = len(data)
        while True:
            starts = (_straddling(found, data, cut) for found, _ in self._replacements)
            if (earliest := min(starts, default=cut)) == cut:
                return cut
            if len(data) - earliest > 1 << 20:
                raise ValueError("the reply repeats a value without end")
            cut = earliest

    def flush(self) -> bytes:
        """For the reply's proper end. After a broken one, what is held may be most of a value."""
        rest, self._held = self._held, b""
        return self.clean(rest)

    def require_clean(self, part: bytes) -> None:
        """In place of `feed`, for a stream that cannot be changed. Raises ValueError."""
        data = self._held + part
        self._held = data[-self._longest :]
        if any(found in data for found, _ in self._replacements):
            raise ValueError("the reply repeats a value")

    @property
    def may_be_within_a_value(self) -> bool:
        return self._whole_until(self._held) < len(self._held)


def _straddling(spelling: bytes, data: bytes, cut: int) -> int:
    """Where the spelling begins, if it runs past the cut or may yet do so. Otherwise the cut."""
    at = max(0, cut - len(spelling) + 1)
    while (at := data.find(spelling[0], at, cut)) >= 0:
        if spelling.startswith(data[at : at + len(spelling)]):
            return at
        at += 1
    return cut
