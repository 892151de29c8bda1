"""Making a read of a secret file wait for the gate. An answer holds for one file and one command.

Guarantees: moving or linking such a file, or a folder above it, counts as reading it. So does a read by another hard
link, or through a descriptor after the file has lost its name. The supervisor says which files they are.
"""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from moh.policy.fence import within
from moh.policy.secret_files import is_told_by_content
from moh.worker.broker.attempts import UNSENT, wait_for_gate
from moh.worker.broker.files.hardlinks import has_other_names
from moh.worker.broker.files.lookup import Resolved
from moh.worker.broker.syscall import Syscall, failure
from moh.worker.broker.uplink import Uplink
from moh.worker.confine import kernel
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import Attempt
from moh.worker.protocol.plan import Plan

_SEARCHERS = ("grep", "rg", "ag", "ugrep")


class SecretReads:
    def __init__(self, plan: Plan, uplink: Uplink, runners: Runners) -> None:
        self._uplink, self._runners = uplink, runners
        self._answers: dict[int, dict[tuple[str, bool], bool]] = {}  # By runner; then by path, and whether it searches.
        self._names: dict[kernel.Identity, str] = {}  # Of every file that has been secret in this jail.
        self.guard(plan.secret_files)

    def guard(self, paths: Iterable[bytes]) -> None:
        names = frozenset(map(os.fsdecode, paths))
        for name in names:
            with suppress(OSError):
                self._names[kernel.identity(name)] = name
        self._inodes = {inode for inode, *_ in self._names}
        self._paths, self._folders = names, tuple(name for name in names if name.endswith("/"))

    def end(self, runner: int) -> None:
        self._answers.pop(runner, None)

    def has_read_any(self, runner: int) -> bool:
        return any(self._answers.get(runner, {}).values())

    def covers(self, path: str) -> bool:
        return path in self._paths or path.startswith(self._folders)

    def may_cover(self, target: Resolved) -> bool:
        """By its name, or as another name of a secret file. A quick look, after whose yes `require_read` decides."""
        return self.covers(target.path) or (target.stat is not None and target.stat.st_ino in self._inodes)

    def require_read(self, call: Syscall, target: Resolved) -> None:
        if target.kind != stat.S_IFREG or not self._names:
            return
        if self.covers(target.path):
            self._require(call, target.path)
        elif (target.unlinked or has_other_names(target)) and (name := self._names.get(kernel.identity(target.handle))):
            self._require(call, name)

    def require_partial_change(self, call: Syscall, target: Resolved) -> None:
        """It could wipe out just the words that mark a key as one."""
        if not self.covers(target.path) or is_told_by_content(os.path.basename(target.path)):
            self.require_read(call, target)

    def require_contents_move(self, call: Syscall, folder: str) -> None:
        for path in sorted(self._paths):
            if within(path, folder) or (path.endswith("/") and folder.startswith(path)):
                self._require(call, path)

    def _require(self, call: Syscall, path: str) -> None:
        if (runner := self._runners.of(call.pid)) is None:
            raise failure(errno.EACCES)
        answers, is_search = self._answers.setdefault(runner, {}), _comes_across(call, path)
        if (allowed := answers.get((path, is_search))) is None:
            attempt = Attempt(UNSENT, runner, "search" if is_search else "read", path, is_secret=True)
            raise wait_for_gate(self._uplink, attempt, lambda answer: answers.update({(path, is_search): answer}))
        if not allowed:
            raise failure(errno.EACCES)  # The supervisor has said why.


def _comes_across(call: Syscall, path: str) -> bool:
    """Whether the caller is a search that was not told to read this file. A false claim gains only a refusal."""
    with suppress(OSError), open(f"/proc/{call.pid}/cmdline", errors="surrogateescape") as file:
        program, *arguments = map(os.path.basename, file.read(1 << 20).split("\0"))
        return program in _SEARCHERS and os.path.basename(path) not in arguments
    return False
