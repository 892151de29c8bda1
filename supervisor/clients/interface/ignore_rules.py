"""git's ignore patterns (see gitignore(5)), for a walk that goes down one folder at a time.

A folder's rules become one expression for the names in it. Asking pathspec about each path is too slow for a large
project, and a hostile pattern can make its expressions run for hours, which those of `fnmatch` cannot.
"""

import fnmatch
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

_ANY_DEPTH = "**"
_UNLIKE_FNMATCH = re.compile(r"\\(.)|\[\^")


class Rule(NamedTuple):
    parts: tuple[str, ...]  # A pattern for each level, from the present folder down.
    ignores: bool  # False after `!`.
    only_folders: bool


Rules = tuple[Rule, ...]  # The last that matches decides.


def _for_fnmatch(found: re.Match[str]) -> str:
    if (escaped := found[1]) is None:
        return "[!"
    return f"[{escaped}]" if escaped in "*?[" else escaped


def _from_here(rule: Rule) -> Iterator[Rule]:
    """The rule, and what is left of it if a `**` at its start stands for no folder."""
    yield rule
    if rule.parts[0] == _ANY_DEPTH:
        yield rule._replace(parts=rule.parts[1:])


@lru_cache(maxsize=256)
def parse(text: str) -> Rules:
    rules: list[Rule] = []
    for line in text.splitlines():
        pattern = line.rstrip(" ") + (" " if line.rstrip(" ").endswith("\\") else "")
        path = _UNLIKE_FNMATCH.sub(_for_fnmatch, pattern.removeprefix("!").removesuffix("/"))
        if not path or line.startswith("#"):
            continue
        path = path.removeprefix("/") if "/" in path else f"**/{path}"
        parts = re.sub(r"(?<![^/])(\*\*/)+", "**/", path).split("/")
        if parts[-1] == _ANY_DEPTH:
            parts.append("*")
        rules += _from_here(Rule(tuple(parts), not line.startswith("!"), pattern.endswith("/")))
    return tuple(rules)


def inside(rules: Rules, folder: str) -> Rules:
    """The rules as they apply in the subfolder of this name."""
    below: list[Rule] = []
    for rule in rules:
        if rule.parts[0] == _ANY_DEPTH:
            below += _from_here(rule)
        elif len(rule.parts) > 1 and fnmatch.fnmatchcase(folder, rule.parts[0]):
            below += _from_here(rule._replace(parts=rule.parts[1:]))
    return tuple(reversed(dict.fromkeys(reversed(below))))


@lru_cache(maxsize=256)
def ignored(rules: Rules, *, folders: bool) -> Callable[[str], bool]:
    """The test for the names of the present folder's files, or of its folders."""
    last_first = [rule for rule in reversed(rules) if len(rule.parts) == 1 and (folders or not rule.only_folders)]
    # An empty group at each end tells which rule matched. With no rule, nothing matches.
    match = re.compile("|".join(f"{fnmatch.translate(rule.parts[0])}()" for rule in last_first) or "(?!)").match

    def is_ignored(name: str) -> bool:
        found = match(name)
        return found is not None and last_first[(found.lastindex or 0) - 1].ignores

    return is_ignored
