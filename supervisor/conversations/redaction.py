"""Keeping model keys out of what is saved, shown or told to the model. No action is ever passed through this.

Guarantees: a key is hidden in a text, and in a stream however that is split, also with colours inside the key. Where
a text or a stream ends within a key, fewer than `SHORTEST_KEY` of its first characters show, and none of the rest.
Does not: find a key that was encoded or taken apart, or one that it was not told of.
"""

import re
from collections.abc import Callable, Iterable
from json import dumps
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

T = TypeVar("T")

REDACTED = "[redacted]"
SHORTEST_KEY = 8

# Local servers take anything for a key, and people type a word or a stock phrase. Hiding that would garble ordinary
# text. What is not plainly such a dummy counts as a key.
_ONE_WORD = re.compile(r"[A-Z]?[a-z]{1,12}|[A-Z]{1,12}")
_STOCK_PHRASE = re.compile(
    r"(?:placeholder|dummy|fake|mock|test|example|sample|empty|blank|null|none|nothing|not|no|un|needed|need|required"
    r"|necessary|used|set|real|is|anything|any|some|string|value|change|replace|insert|me|my|your|goes|here|local|host"
    r"|lm|studio|ollama|llama|cpp|vllm|litellm|openai|anthropic|ant|proj|sk|api|key|token|abc|a|123(?:45?)?"
    r"|xx+|00+|11+|[-_ .<>*])++",
    re.IGNORECASE,
)
# What grep, git and tput write around a highlighted part, which may be a part of a key.
_COLOUR = rb"\x1b(?:\[[0-9;:]*+[mK]|\(B)"
_CUT_COLOUR = rb"\x1b(?:\[[0-9;:]*+|\()?\Z"
_ESCAPE = b"\x1b"
_MOST_COLOUR = 64  # Bytes of colours for each byte of a key. This bounds what a stream holds back.


def without_colours(text: str) -> str:
    return re.sub(_COLOUR.decode(), "", text) if "\x1b" in text else text


def is_dummy(key: str) -> bool:
    return len(key) < SHORTEST_KEY or bool(_ONE_WORD.fullmatch(key) or _STOCK_PHRASE.fullmatch(key))


def map_texts(value: T, change: Callable[[str], str]) -> T:
    """A copy in which each text, at any depth, is changed."""
    changed: Any = value
    match value:
        case str():
            changed = change(value)
        case Struct():
            names = value.__struct_fields__
            changed = structs.replace(value, **{name: map_texts(getattr(value, name), change) for name in names})
        case dict():
            changed = {map_texts(name, change): map_texts(item, change) for name, item in value.items()}
        case list() | tuple():
            changed = type(value)(map_texts(item, change) for item in value)
    return cast(T, changed)


class Redactor:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        plain = {key for key in map(str.strip, keys) if not is_dummy(key)}
        # A call's arguments are JSON text, where a key is spelled with escapes.
        escaped = {dumps(key, ensure_ascii=ascii)[1:-1] for key in plain for ascii in (True, False)}
        self.spellings = sorted(plain | escaped, key=len, reverse=True)  # One may hold another.

    def finds(self, text: str) -> bool:
        plain = without_colours(text) if self.spellings else text
        return any(key in text or key in plain for key in self.spellings)

    def hide(self, text: str) -> str:
        for key in self.spellings:
            if key in text:
                text = text.replace(key, REDACTED)
        return self.hide_cut(text) if "\x1b" in text and self.finds(text) else text

    def hide_cut(self, text: str) -> str:
        """For a text whose end was cut off, perhaps within a key."""
        stream = self.stream()
        return stream.feed_text(text) + stream.flush_text()

    def stream(self) -> "Stream":
        return Stream([key.encode(errors="surrogateescape") for key in self.spellings])


class Stream:
    """Holds back what may be the start of a key, until the next bytes tell."""

    def __init__(self, keys: list[bytes]) -> None:
        self._keys = keys
        self._held = b""
        self._flushed = 0  # How much of what is held was given out already.

    @property
    def is_holding(self) -> bool:
        return len(self._held) > self._flushed

    def feed(self, data: bytes | memoryview) -> bytes | memoryview:
        if not self._keys:
            return data
        data = self._held + data
        hold = min(_unfinished(key, data) for key in self._keys)
        present = [key for key in self._keys if key in data]
        spell: Callable[[bytes], bytes] = re.escape
        if _ESCAPE in data:
            plain, spell = _uncoloured(data), _with_any_colours
            hold = min(hold, *(_unfinished_in_colours(key, data) for key in self._keys))
            present = [key for key in self._keys if key in present or key in plain]
        parts, done = [], self._flushed
        for found in re.finditer(b"|".join(map(spell, present)), data) if present else ():
            if found.start() < hold:
                parts += [data[done : found.start()], REDACTED.encode(), *re.findall(_COLOUR, found[0])]
                done, hold = found.end(), max(hold, found.end())
        self._held, self._flushed = data[hold:], max(0, done - hold)
        return b"".join([*parts, data[done:hold]])

    def flush(self) -> bytes:
        """What is held, for when no more may come. Should the rest of a key come after all, that is hidden."""
        rest, self._flushed = self._held[self._flushed :], len(self._held)
        start = _uncoloured(self._held)
        telling = any(key.startswith(start) and len(start) >= min(SHORTEST_KEY, len(key) // 2) for key in self._keys)
        return REDACTED.encode() if rest and telling else rest

    def feed_text(self, text: str) -> str:
        return str(self.feed(text.encode(errors="replace")), errors="replace")

    def flush_text(self) -> str:
        return self.flush().decode(errors="replace")


def _unfinished(key: bytes, data: bytes) -> int:
    """Where a start of the key begins that reaches the end of the data. With none, the end."""
    at = max(0, len(data) - len(key) + 1)
    while (at := data.find(key[0], at)) >= 0:
        if key.startswith(data[at:]):
            return at
        at += 1
    return len(data)


def _unfinished_in_colours(key: bytes, data: bytes) -> int:
    """The same, where colours may lie within that start and after it."""
    earliest = max(0, len(data) - _MOST_COLOUR * len(key))
    plain = _uncoloured(data[earliest:])
    if not (start := plain[_unfinished(key, plain) :]):
        return len(data)
    found = re.search(_with_any_colours(start) + rb"(?:%b)*+(?:%b|\Z)" % (_COLOUR, _CUT_COLOUR), data[earliest:])
    return earliest + found.start() if found else len(data)


def _uncoloured(data: bytes) -> bytes:
    return re.sub(_COLOUR + b"|" + _CUT_COLOUR, b"", data)


def _with_any_colours(text: bytes) -> bytes:
    """A pattern for the text, with any colours between its bytes."""
    return (b"(?:%b)*+" % _COLOUR).join(re.escape(bytes([byte])) for byte in text)
