"""What the analysis finds in shell text."""

import re
from typing import Literal

from msgspec import Struct

MAX_BYTES = 128_000  # Just under what Linux lets `bash -c` take.
MAX_DEPTH = 64
MAX_PIPES = 2_000
MAX_NODES = 20_000
MAX_PARSE_WORK = 500_000  # Each unit is about a microsecond on a fast machine.

# Stands in a word for what only the running shell knows. Shell text cannot hold a NUL.
UNKNOWN = "\0"

PLAIN = re.compile(r"[\w@%+=:,./^-]+")  # A word that bash takes as it stands.

Span = tuple[int, int]


class TooComplex(Exception):
    """The text is past a limit. The message names it."""


class Command(Struct, frozen=True):
    span: Span
    words: tuple[str, ...]
    variables: tuple[str, ...] = ()  # The `NAME=value` words in front, but for the harmless ones.
    wrapped: bool = False  # Another command starts it. Only denies look at it.
    moves_to: tuple[str, ...] = ()  # For `cd`, where it may lead.


class Redirect(Struct, frozen=True):
    span: Span
    tool: Literal["read", "write"]
    paths: tuple[str, ...]  # Absolute. The likely one, then those it would be if a `cd` failed.


class Unclear(Struct, frozen=True):
    """A part that may run or write something that the analysis cannot name."""

    span: Span
    why: str


Part = Command | Redirect | Unclear
