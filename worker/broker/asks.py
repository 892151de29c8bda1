"""Making a call wait for the person, because an `ask` rule covers it. A yes holds for that rule and that command."""

import errno

from moh.policy.rules import Rule
from moh.worker.broker.attempts import UNSENT, wait_for_gate
from moh.worker.broker.syscall import Syscall, Wait, failure
from moh.worker.broker.uplink import Uplink
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import Attempt, AttemptKind


class Asks:
    def __init__(self, uplink: Uplink, runners: Runners) -> None:
        self._uplink, self._runners = uplink, runners
        self._approved: dict[int, set[Rule]] = {}  # By runner.
        self._refused: dict[int, set[Rule]] = {}

    def end(self, runner: int) -> None:
        self._approved.pop(runner, None)
        self._refused.pop(runner, None)

    def approved(self, call: Syscall) -> frozenset[Rule]:
        return frozenset(self._approved.get(self._runners.of(call.pid) or 0, ()) if self._approved else ())

    def ask(self, call: Syscall, rule: Rule, kind: AttemptKind, subject: str) -> Wait:
        """The call is then handled afresh. After a no, the supervisor ends a command, and a search goes on without."""
        runner = self._runners.of(call.pid) or 0
        approved, refused = self._approved.setdefault(runner, set()), self._refused.setdefault(runner, set())
        if rule in refused:
            raise failure(errno.EACCES)

        def answered(allowed: bool) -> None:
            (approved if allowed else refused).add(rule)

        return wait_for_gate(self._uplink, Attempt(UNSENT, runner, kind, subject, rule=rule.text), answered)
