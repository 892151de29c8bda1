"""tree-sitter's parse of shell text, within limits of work and memory."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from moh.policy.shell.script import MAX_NODES, MAX_PARSE_WORK, MAX_PIPES, TooComplex

_CHUNK = 256
# Work is counted, not timed, so that every machine gives the same verdict. Reading a chunk is one unit.
_STEPS_WORK, _RECOVERY_WORK = 300, 6_000  # For the hundred steps between the parser's reports.
# tree-sitter joins a line that starts with a backslash to the one before. Words are read from the real text.
_LEADING_BACKSLASH = re.compile(rb"\n\\(?=[\w.\[])")
_BASH = Language(tree_sitter_bash.language())


def parse(text: str) -> Node:
    """The tree, whose byte offsets are offsets into `text`. Raises TooComplex."""
    # The parser's memory grows with the square of a pipeline's length, and a very long one overflows its stack.
    if text.count("|") > MAX_PIPES:
        raise TooComplex(f"it holds more than {MAX_PIPES:,} `|` characters")
    # Bash gives no meaning to a character outside ASCII, so one plain byte stands for each.
    source = _LEADING_BACKSLASH.sub(b"\n%", text.encode("ascii", "replace"))
    # Looking ahead and recovering from syntax errors take quadratic time, so the input ends early for such a parse.
    work = 0

    def read(offset: int, _point: object) -> bytes:
        nonlocal work
        work += 1
        return source[offset : offset + _CHUNK] if work <= MAX_PARSE_WORK else b""

    def progress(_offset: int, recovering: bool) -> bool:
        nonlocal work
        work += _RECOVERY_WORK if recovering else _STEPS_WORK
        return False  # Go on.

    root = Parser(_BASH).parse(read, progress_callback=progress).root_node
    if work > MAX_PARSE_WORK:
        raise TooComplex("it takes too much work to parse")
    if root.descendant_count > MAX_NODES:
        raise TooComplex(f"it has more than {MAX_NODES:,} pieces of syntax")
    return root
