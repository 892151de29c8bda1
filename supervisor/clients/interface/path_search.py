"""Finding the paths that fit what was typed, best first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

BATCH = 2000  # Paths. A search holds Python's lock, and with it the keys, for one batch at a time.
_CANDIDATES = 200  # Of each kind of match.
_BEST = 50


class Batch(NamedTuple):
    """Each text has a line for each path, with a newline before it. A folder ends in a slash."""

    paths: str
    lower_paths: str
    lower_names: str


def batch(folder: str, names: Sequence[str]) -> Batch:
    paths = f"\n{folder}".join(["", *names])
    return Batch(paths, paths.lower(), "\n".join(["", *names]).lower())


def merged(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Joins small batches, as most folders are small."""
    held: list[Batch] = []
    count = 0
    for one in batches:
        held.append(one)
        count += one.lower_names.count("\n")
        if count >= BATCH:
            yield Batch(*map("".join, zip(*held, strict=True)))
            held, count = [], 0
    if held:
        yield Batch(*map("".join, zip(*held, strict=True)))


def _matching(batches: Sequence[Batch], pattern: str, *, in_names: bool) -> Iterator[str]:
    find = re.compile(f"{pattern}.*").finditer
    for one in batches:
        text = one.lower_names if in_names else one.lower_paths
        paths: list[str] = []
        line = counted = 0
        for found in find(text):
            paths = paths or one.paths.split("\n")
            line, counted = line + text.count("\n", counted, found.end()), found.end()
            yield paths[line]


def _span(query: str, text: str) -> int | None:
    """Over how many characters the query's letters are spread, in their order, if the text has them."""
    end = 0
    for char in query:
        if not (end := text.find(char, end) + 1):
            return None
    start = end
    for char in reversed(query):
        start = text.rfind(char, 0, start)
    return end - start


def _rank(query: str, path: str) -> tuple[object, ...]:
    """Lower is better: a start before a part, a part before scattered letters, and the name before its folders."""
    lower = path.lower()
    name = lower[lower.rfind("/", 0, -1) + 1 :]
    depth, is_hidden = lower.count("/", 0, -1), name.startswith(".")
    if lower.startswith(query) and "/" not in lower[len(query) : -1]:  # What a shell would offer.
        return 0, lower.removesuffix("/") != query, is_hidden, lower
    if query and name.startswith(query):
        return 1, query not in (name.removesuffix("/"), name.partition(".")[0]), depth, len(name), lower
    if query in lower:
        return 2, query not in name, depth, len(lower), lower
    if (span := _span(query, name)) is not None:
        return 3, span, depth, lower
    return 4, _span(query, lower), depth, lower


def search(batches: Sequence[Batch], typed: str) -> list[str]:
    """Where many paths match, those of the first batches are preferred."""
    query = typed.lower()

    def first(pattern: str, *, in_names: bool = False) -> set[str]:
        return set(islice(_matching(batches, pattern, in_names=in_names), _CANDIDATES))

    exact = re.escape(query)
    scattered = "\n" + "".join(f"[^\n{char}]*+{char}" for char in map(re.escape, query))
    found = first(scattered)
    if query and len(found) == _CANDIDATES:  # There are more, and the best may be among them.
        found |= (whole := first(exact))
        if len(whole) == _CANDIDATES:
            found |= first(f"\n{exact}") | first(f"\n{exact}", in_names=True) | first(exact, in_names=True)
        elif len(whole) < _BEST:
            found |= first(scattered, in_names=True)
    if typed.endswith("/"):
        found.discard(typed)
    return sorted(found, key=lambda path: _rank(query, path))[:_BEST]
