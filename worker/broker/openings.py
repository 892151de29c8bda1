"""Asking the person whether a command may change what is protected. An answer holds for one root and one command."""

from moh.worker.broker.attempts import UNSENT, wait_for_gate
from moh.worker.broker.inspections import Inspections
from moh.worker.broker.syscall import Syscall
from moh.worker.broker.uplink import Uplink
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import Attempt


class Openings:
    def __init__(self, uplink: Uplink, runners: Runners, inspections: Inspections) -> None:
        self._uplink, self._runners, self._inspections = uplink, runners, inspections
        self._answers: dict[int, dict[str, bool]] = {}  # By runner, and then by root.

    def end(self, runner: int) -> None:
        self._answers.pop(runner, None)

    def is_open(self, call: Syscall, root: str) -> bool:
        return self._answers.get(self._runners.of(call.pid) or 0, {}).get(root, False)

    def ask(self, call: Syscall, root: str, *, is_folder: bool) -> bool:
        """The answer. Until there is one it raises Wait, and the call is then handled afresh."""
        if (runner := self._runners.of(call.pid)) is None:
            return False
        answers = self._answers.setdefault(runner, {})
        if root in answers:
            return answers[root]
        inspection = self._inspections.of(call)

        def answered(allowed: bool) -> None:
            if allowed and inspection:  # The question was about the whole command.
                inspection.is_approved = True
            answers[root] = allowed

        raise wait_for_gate(
            self._uplink, Attempt(UNSENT, runner, "change", root, is_folder, is_protected=True), answered
        )
