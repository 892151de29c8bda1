"""Finding a file's other names.

The names that this jail's commands gave a file are noted as they are made. Any others, which the person or an earlier
run made, as uv and pnpm do, can join a file of the project to any other. Those in the project are found by a survey.
"""

import os
import stat
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from moh.policy.fence import within
from moh.worker.broker.files.lookup import Resolved, is_named
from moh.worker.broker.syscall import Syscall, Wait
from moh.worker.confine import kernel
from moh.worker.process.trees import tree
from moh.worker.record.subtrees import SubtreeIndex

_MAX_OWN_NAMES = 1 << 18  # Past this, all are forgotten, and their files taken for ones that the person linked.


def has_other_names(target: Resolved) -> bool:
    status = target.stat
    return status is not None and stat.S_ISREG(status.st_mode) and status.st_nlink > (0 if target.unlinked else 1)


def _still_has(name: str, status: os.stat_result) -> bool:
    """A path that has come to lead through a symbolic link would count another name twice."""
    return is_named(name, status) and os.path.realpath(name) == name


def _after(moves: list[tuple[Resolved, Resolved]], name: str) -> str:
    for source, sink in moves:
        if within(name, source.path):
            return sink.path + name[len(source.path) :]
    return name


class HardLinks:
    def __init__(self, project: str, may_be_denied: Callable[[str], bool]) -> None:
        self._project, self._may_be_denied = project, may_be_denied
        self._own: dict[kernel.Identity, list[str]] = {}  # A file's names as commands gave them. Some may be old.
        self._bearers: dict[str, kernel.Identity] = {}  # The file that was last given each of those names.
        self._index = SubtreeIndex()  # Of the same names.
        self._names: dict[int, list[str]] = {}  # By inode, for the files that have several names, or a denied one.
        self._surveyed = self._next_survey = 0.0
        self._surveying = threading.Lock()

    def are_foreign(self, target: Resolved) -> bool:
        """Whether the file has another name that no command made."""
        if not (target.stat and has_other_names(target)):
            return False
        return len(self._own.get(kernel.identity(target.handle), ())) < target.stat.st_nlink

    def names(self, call: Syscall, target: Resolved, *, may_survey: bool) -> list[str]:
        """All of the file's names if commands made them, and else those that a survey shows."""
        assert target.stat
        own = {name for name in self._own.get(kernel.identity(target.handle), ()) if _still_has(name, target.stat)}
        if len(own) == target.stat.st_nlink:
            return sorted(own)
        return self._names_in_project(call, target.stat) if may_survey else []

    def added(self, source: Resolved, name: str) -> None:
        """After a command gave the file one more name."""
        if source.stat and not self.are_foreign(source):
            identity = kernel.identity(source.handle)
            earlier = self._own.get(identity, []) if has_other_names(source) else [source.path][: source.stat.st_nlink]
            self._own[identity] = names = [*earlier, name]
            self._add_to_index(identity, names)

    def _add_to_index(self, identity: kernel.Identity, names: list[str]) -> None:
        for name in names:
            self._bearers[name] = identity
            self._index.add(name)
        if len(self._bearers) > _MAX_OWN_NAMES:
            self._own, self._bearers, self._index = {}, {}, SubtreeIndex()

    def removed(self, target: Resolved) -> None:
        """After a command took this name from the file."""
        if self._own and has_other_names(target) and (names := self._own.get(kernel.identity(target.handle))):
            names.remove(target.path if target.path in names else names[0])

    def renamed(self, old: Resolved, new: Resolved, *, exchange: bool) -> None:
        """After a command renamed a file or a folder."""
        moves = [(old, new), (new, old)] if exchange else [(old, new)]
        if stat.S_IFDIR in (old.kind, new.kind):
            affected = {self._bearers.get(name) for source, _ in moves for name in self._index.take(source.path)}
        else:
            affected = {kernel.identity(file.handle) for file, _ in moves if has_other_names(file)}
        for identity in affected:
            if identity and (names := self._own.get(identity)):
                names[:] = [_after(moves, name) for name in names]
                self._add_to_index(identity, names)

    def _names_in_project(self, call: Syscall, status: os.stat_result) -> list[str]:
        """Empty for a file with one name there, unless a rule may deny that. The call may wait for a survey."""
        listed = self._names.get(status.st_ino, [])
        names = [name for name in listed if _still_has(name, status)]
        # A new link changes the file's ctime, which some file systems keep only to the second.
        may_lack_some = len(names) < status.st_nlink and (status.st_ctime >= self._surveyed - 1 or names != listed)
        if may_lack_some and not call.has_waited and time.time() >= self._next_survey:
            raise Wait(partial(self._survey, time.time()))
        return names

    def _survey(self, wanted_at: float) -> None:
        with self._surveying:
            if self._surveyed >= wanted_at:  # Another call's survey serves this one too.
                return
            started = time.time()
            counts, names = Counter[int](), defaultdict(list)
            for entry in self._entries():  # A denied name counts twice, as the file's other one may lie outside.
                counts[entry.inode()] += 2 if self._may_be_denied(entry.path) else 1
            for entry in self._entries() if len(counts) < counts.total() else ():
                if counts[entry.inode()] > 1:
                    names[entry.inode()].append(entry.path)
            self._names, self._surveyed = names, started
            self._next_survey = started + 10 * (time.time() - started)  # Surveys take a tenth of the time at most.

    def _entries(self) -> Iterator[os.DirEntry[str]]:
        return tree(self._project, skip_unreadable=True)
