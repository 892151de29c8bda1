"""What was committed before the conversation began.

Guarantees: the answer rests only on the tips that the supervisor took then, and on objects whose hash was checked.
Does not: look past the commits nearest to those tips. Older content counts as unknown.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from moh.worker.broker.files import objects

_MAX_COMMITS, _MAX_LISTINGS = 3000, 16
_MAX_SECONDS = 2  # No other call is handled meanwhile.
_FOLDER, _FILES, _LINKS = b"40000", (b"100644", b"100755"), (b"120000",)


class CommittedFiles:
    def __init__(self, git_dirs: Sequence[str], tips: Sequence[str]) -> None:
        self._git_dirs, self._tips = git_dirs, tips
        self._commits: dict[bytes, dict[bytes, list[bytes]]] = {}
        self._entries: dict[tuple[bytes, bytes], tuple[bytes, bytes]] = {}
        self._listing = lru_cache(_MAX_LISTINGS)(self._read_listing)  # A checkout asks about each file of a folder.

    def has(self, path: bytes, content: bytes, *, is_link: bool = False) -> bool:
        """Whether a commit has a file with this content at this path, which begins with no slash."""
        deadline = time.monotonic() + _MAX_SECONDS
        blobs = {objects.name_of(b"blob", content, size) for size in (20, 32)}
        for tree in self._trees():
            mode, name = _FOLDER, tree
            with suppress(KeyError):
                for part in path.split(b"/"):
                    mode, name = self._entry(name, part) if mode == _FOLDER else (b"", b"")
                if mode in (_LINKS if is_link else _FILES) and name in blobs:
                    return True
            if time.monotonic() > deadline:
                break
        return False

    def _trees(self) -> Iterator[bytes]:
        queue = list(map(bytes.fromhex, self._tips))
        seen = set(queue)
        for commit in queue:
            with suppress(KeyError):  # As at the end of a shallow clone.
                links = self._links(commit)
                yield from links[b"tree"]
                for parent in (*links[b"parent"], *links[b"object"]):  # The latter is what a tag names.
                    if parent not in seen and len(seen) < _MAX_COMMITS:
                        seen.add(parent)
                        queue.append(parent)

    def _links(self, commit: bytes) -> dict[bytes, list[bytes]]:
        if commit not in self._commits:
            kind, content = objects.read(self._git_dirs, commit)
            header = content.partition(b"\n\n")[0] if kind in (b"commit", b"tag") else b""
            self._commits[commit] = {
                field: [
                    bytes.fromhex(name.decode()) for name in re.findall(rb"(?m)^%s ((?:[0-9a-f]{2})+)$" % field, header)
                ]
                for field in (b"tree", b"parent", b"object")
            }
        return self._commits[commit]

    def _entry(self, tree: bytes, part: bytes) -> tuple[bytes, bytes]:
        """Its mode and its object's name. Both are empty if the tree has no such entry."""
        if (tree, part) not in self._entries:
            self._entries[tree, part] = self._listing(tree).get(part, (b"", b""))
        return self._entries[tree, part]

    def _read_listing(self, tree: bytes) -> dict[bytes, tuple[bytes, bytes]]:
        entries = re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % len(tree), objects.read(self._git_dirs, tree)[1])
        return {called: (mode, name) for mode, called, name in reversed(entries)}
