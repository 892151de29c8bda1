"""Which commands run under `inspect`, and making their calls wait for the gate.

Guarantees: a command is under `inspect` from before its shell gets the text until the gate approves it, or until its
last process has ended. A process that belongs to no runner is taken to be under it.
"""

import errno
from collections.abc import Hashable
from typing import NoReturn

from moh.worker.broker.attempts import UNSENT, wait_for_gate
from moh.worker.broker.syscall import Syscall, failure
from moh.worker.broker.uplink import Uplink
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import Attempt, AttemptKind


class Inspection:
    def __init__(self, runner: int) -> None:
        self.runner = runner
        self.is_approved = False
        self.own: set[Hashable] = set()  # The pipes, sockets and drafts that it made itself.


class Inspections:
    """`begin` and `end` must not run while a call is being handled."""

    def __init__(self, uplink: Uplink, runners: Runners) -> None:
        self._uplink, self._runners = uplink, runners
        self._by_runner: dict[int, Inspection] = {}

    def __contains__(self, runner: int) -> bool:
        return runner in self._by_runner

    def begin(self, runner: int) -> None:
        self._by_runner[runner] = Inspection(runner)

    def end(self, runner: int) -> None:
        self._by_runner.pop(runner, None)

    @property
    def are_under_way(self) -> bool:
        return bool(self._by_runner) and any(not inspection.is_approved for inspection in self._by_runner.values())

    def of(self, call: Syscall) -> Inspection | None:
        """None if the caller may do all that an approved command may."""
        if not self.are_under_way:
            return None
        # The way up to the runner is lost if a parent ends at that moment, so it is tried again.
        if (runner := self._runners.of(call.pid) or self._runners.of(call.pid)) is None:
            raise failure(errno.EACCES)
        inspection = self._by_runner.get(runner)
        return None if inspection is None or inspection.is_approved else inspection

    def ask(self, inspection: Inspection, kind: AttemptKind, subject: str, *, is_folder: bool = False) -> NoReturn:
        """The call waits, and is then handled afresh. After a no, the supervisor ends the command meanwhile."""

        def answered(allowed: bool) -> None:
            if allowed:
                inspection.is_approved = True

        raise wait_for_gate(self._uplink, Attempt(UNSENT, inspection.runner, kind, subject, is_folder), answered)

    def made(self, call: Syscall, key: Hashable) -> None:
        if inspection := self.of(call):
            inspection.own.add(key)

    def require_own(self, call: Syscall, key: Hashable, subject: str) -> None:
        """For a pipe or a socket, through which a command could have a job act for it."""
        if (inspection := self.of(call)) and key not in inspection.own:
            self.ask(inspection, "contact", subject)

    def require_own_process(self, call: Syscall, pid: int, kind: AttemptKind) -> None:
        if (inspection := self.of(call)) and self._runners.of(pid) != inspection.runner:
            self.ask(inspection, kind, f"another command's process, {pid}")
