"""The names that `@` can complete. It lists folders and reads git's ignore files, and runs nothing.

The walk follows no link. A name found here grants nothing: a mention is read through the gate.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from moh.policy.ignores import Rules
from moh.supervisor.clients.interface.path_search import BATCH, Batch, batch, merged, search
from moh.supervisor.sandbox.git import work_tree_of
from moh.supervisor.sandbox.textfile import read_text

_MOST_PATHS = 500_000  # The deepest are left out, and are found by typing their folder.
_LONGEST_IGNORE_FILE = 1 << 16
_NO_RULES = Rules()
_CLOCK_TICK = 2  # Seconds. Within it, a folder can change again and keep its time.


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None  # None if it cannot tell whether the folder has changed.
    rules: Rules
    batches: list[Batch]
    size: int
    subfolders: list[tuple[str, Rules]]


def _stamp(folder: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(folder)
        if status.st_ctime < time.time() - _CLOCK_TICK:
            return status.st_ino, status.st_ctime_ns
    return None


def _list(folder: str, shown_as: str, rules: Rules, known: _Listing | None) -> _Listing:
    stamp = _stamp(folder)
    if known and stamp and (known.stamp, known.rules) == (stamp, rules):
        return known
    names, subfolders = [], []
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in entries:
            if (name := entry.name) == ".git" or "\n" in name:  # No mention can hold a newline.
                continue
            if not entry.is_dir(follow_symlinks=False):
                if not rules.ignores_file(name):
                    names.append(f"{name}/" if entry.is_symlink() and os.path.isdir(entry.path) else name)
            elif not rules.ignores_folder(name):
                names.append(f"{name}/")
                subfolders.append((f"{shown_as}{name}/", rules.inside(name)))
    batches = [batch(shown_as, sorted(names[at : at + BATCH])) for at in range(0, len(names), BATCH)]
    return _Listing(stamp, rules, batches, len(names), subfolders)


def _with_own_rules(rules: Rules, folder: str) -> Rules:
    return rules.plus(read_text(f"{folder}/.gitignore", _LONGEST_IGNORE_FILE))


def _inherited_rules(cwd: str) -> Rules:
    tree = work_tree_of(cwd)
    folder, rules = tree.top, _NO_RULES.plus(tree.excludes[:_LONGEST_IGNORE_FILE])
    for name in filter(None, cwd.removeprefix(tree.top).split("/")):
        folder, rules = f"{folder}/{name}", _with_own_rules(rules, folder).inside(name)
    return rules


class PathIndex:
    """What is under the working folder. One thread may `find` while another walks."""

    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._listings: dict[str, _Listing] = {}
        self._batches: list[Batch] = []
        self._elsewhere: dict[str, _Listing] = {}  # The last folder that was typed and is not in the walk.
        self._walker: Thread | None = None

    def refresh(self, changed: Callable[[], None]) -> None:
        """Walks in a thread, which calls `changed` when there may be more to find."""
        if not (self._walker and self._walker.is_alive()):
            self._walker = Thread(target=self._walk, args=[changed], daemon=True)
            self._walker.start()

    def wait(self, seconds: float) -> None:
        if self._walker:
            self._walker.join(seconds)

    def _walk(self, changed: Callable[[], None]) -> None:
        listings: dict[str, _Listing] = {}
        batches: list[Batch] = []
        if is_first := not self._listings:  # What it has found so far is better than nothing.
            self._listings, self._batches = listings, batches
        for one in merged(self._shallowest_first(listings)):
            batches.append(one)
            if is_first and len(batches) == 1:
                changed()
        is_same, self._listings, self._batches = batches == self._batches, listings, batches
        if is_first or not is_same:
            changed()

    def _shallowest_first(self, listings: dict[str, _Listing]) -> Iterator[Batch]:
        waiting, count = deque([("", _inherited_rules(self._cwd))]), 0
        while waiting and count < _MOST_PATHS:
            path, rules = waiting.popleft()
            folder = f"{self._cwd}/{path}"
            listings[path] = listing = _list(folder, path, _with_own_rules(rules, folder), self._listings.get(path))
            waiting += listing.subfolders
            count += listing.size
            yield from listing.batches

    def find(self, typed: str) -> list[str]:
        """A folder that the walk leaves out, such as `~/` or an ignored one, is listed once it has been typed."""
        lead = "./" if typed.startswith("./") else ""
        path = typed[: typed.rfind("/") + 1]
        is_home = path.startswith("~/")
        folder = os.path.join(self._cwd, os.path.expanduser("~") + path[1:] if is_home else path)
        is_walked = not path or (path.removeprefix(lead) in self._listings and not is_home)
        if not is_walked and os.path.isdir(folder):
            listing = _list(folder, "", _NO_RULES, self._elsewhere.get(folder))
            self._elsewhere = {folder: listing}
            return [path + name for name in search(listing.batches, typed.removeprefix(path))]
        found = search(self._batches[:], typed.removeprefix(lead))
        return [("./" if one.startswith("~/") else lead) + one for one in found]
