"""git's ignore patterns (see gitignore(5)), for a walk that goes down one folder at a time. No verdict uses them.

A folder's rules become one expression for the names in it. Asking pathspec about each path is too slow for a large
project, and a hostile pattern can make its expressions run for hours, which those of `fnmatch` cannot. Unlike
git's, these brackets hold no slash, escape or backward range.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

_ANY_DEPTH = "**"
_UNLIKE_FNMATCH = re.compile(r"\\(?P<escaped>.)|\[(?P<negated>[!^])?+(?P<set>\]?+(?:\[:\w+:\]|[^\]])*+)\]|[\\\[].*")
_CLASSES = {"alnum": "0-9A-Za-z", "alpha": "A-Za-z", "digit": "0-9", "lower": "a-z", "upper": "A-Z", "space": " \t"}


class _Rule(NamedTuple):
    parts: tuple[str, ...]  # A pattern for each level, from the present folder down.
    ignores: bool  # False after `!`.
    only_folders: bool


def _for_fnmatch(found: re.Match[str]) -> str:
    if escaped := found["escaped"]:
        return f"[{escaped}]" if escaped in "*?[" else escaped
    if found["set"] is None:  # A bracket that is not closed, or a backslash at the end.
        return "\0"  # No name has this.
    members = re.sub(r"\[:(\w+):\]", lambda named: _CLASSES.get(named[1], "\0"), found["set"])
    return f"[!{members}]" if found["negated"] else f"[{members}]"


def _from_here(rule: _Rule) -> Iterator[_Rule]:
    """The rule, and what is left of it if a `**` at its start stands for no folder."""
    yield rule
    if rule.parts[0] == _ANY_DEPTH:
        yield rule._replace(parts=rule.parts[1:])


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[_Rule, ...]:
    rules: list[_Rule] = []
    for line in re.split(r"\r?\n", f"{text}\n"):
        pattern = line.rstrip(" ") + (" " if line.rstrip(" ").endswith("\\") else "")
        path = _UNLIKE_FNMATCH.sub(_for_fnmatch, pattern.removeprefix("!").removesuffix("/"))
        if not path or line.startswith("#"):
            continue
        path = path.removeprefix("/") if "/" in path else f"**/{path}"
        path = re.sub(r"\*{3,}", _ANY_DEPTH, path)
        if path.rpartition("/")[2] == _ANY_DEPTH:
            path += "/*"
        parts = re.sub(r"(?<![^/])(\*\*/)+", "**/", path).split("/")
        rules += _from_here(_Rule(tuple(parts), not line.startswith("!"), pattern.endswith("/")))
    return tuple(rules)


def _expression(patterns: Iterable[str]) -> re.Pattern[str]:
    """The empty group after each pattern tells which matched. With no pattern, nothing matches."""
    return re.compile("|".join(f"{fnmatch.translate(pattern)}()" for pattern in patterns) or "(?!)")


def _name_test(rules: Iterable[_Rule]) -> Callable[[str], bool]:
    last_first = [rule for rule in rules if len(rule.parts) == 1][::-1]
    patterns = [rule.parts[0] for rule in last_first]
    # Most patterns end in plain text, such as `.o`. That rules out most names far sooner than the expression can.
    ending_of = {pattern: re.split(r"[*?\]]", pattern)[-1] for pattern in patterns}
    endings = tuple(filter(None, ending_of.values()))
    open_ended = _expression(pattern for pattern in patterns if not ending_of[pattern])
    whole = _expression(patterns)

    def is_ignored(name: str) -> bool:
        found = whole.match(name) if name.endswith(endings) or open_ended.match(name) else None
        return found is not None and last_first[(found.lastindex or 0) - 1].ignores

    return is_ignored


class Rules:
    """Those in force in one folder. The last that matches decides."""

    def __init__(self, rules: tuple[_Rule, ...] = ()) -> None:
        self._rules = rules
        self.ignores_folder = _name_test(rules)
        self.ignores_file = _name_test(rule for rule in rules if not rule.only_folders)
        named = {rule.parts[0] for rule in rules if len(rule.parts) > 1} - {_ANY_DEPTH}
        self._names_folder = _expression(sorted(named)).match
        self._in_other_folders: Rules | None = None

    def plus(self, text: str) -> "Rules":
        """With the lines of an ignore file."""
        return _shared(self._rules + _parse(text)) if text else self

    def inside(self, folder: str) -> "Rules":
        """As they apply in the subfolder of this name."""
        if self._names_folder(folder):
            return self._below(folder)
        self._in_other_folders = self._in_other_folders or self._below(folder)
        return self._in_other_folders

    def _below(self, folder: str) -> "Rules":
        below: list[_Rule] = []
        for rule in self._rules:
            if rule.parts[0] == _ANY_DEPTH:
                below += _from_here(rule)
            elif len(rule.parts) > 1 and fnmatch.fnmatchcase(folder, rule.parts[0]):
                below += _from_here(rule._replace(parts=rule.parts[1:]))
        return _shared(tuple(reversed(dict.fromkeys(reversed(below)))))


_shared = lru_cache(maxsize=1024)(Rules)  # Most folders have the same rules, and so share the work.
