"""tree-sitter's parse of shell text, within limits of time and memory."""

import time
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from moh.policy.shell.script import MAX_PARSE_SECONDS, TooComplex

_CHUNK = 128


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(text: str) -> Node:
    """The tree, whose byte offsets are offsets into `text`. Raises TooComplex."""
    # Bash gives no meaning to a character outside ASCII, so one plain byte stands for each.
    source = text.encode("ascii", "replace")
    parser = Parser(_language())
    if len(source) <= _CHUNK:
        return parser.parse(source).root_node

    # Recovering from syntax errors takes quadratic time, so the input ends early for a parse that drags.
    deadline = time.thread_time() + MAX_PARSE_SECONDS

    def read(offset: int, _point: object) -> bytes:
        return source[offset : offset + _CHUNK] if time.thread_time() < deadline else b""

    root = parser.parse(read).root_node
    if time.thread_time() >= deadline:
        raise TooComplex(f"it takes more than {MAX_PARSE_SECONDS} s to parse")
    return root
