"""Holding commands to the `ask` rules that name paths. The file policy has allowed each of these calls."""

from collections.abc import Sequence

from moh.policy.access import Bounds, Cause, File, FileKind, FilePolicy, Use
from moh.policy.moves import FolderMove
from moh.policy.rules import Effect, Rule
from moh.worker.broker.asks import Asks
from moh.worker.broker.syscall import Syscall
from moh.worker.process.processes import Runners
from moh.worker.process.trees import tree
from moh.worker.protocol.control import AttemptKind
from moh.worker.protocol.plan import Plan


class AskedFiles:
    def __init__(self, plan: Plan, bounds: Bounds, asks: Asks, runners: Runners) -> None:
        self._plan, self._bounds, self._asks, self._runners = plan, bounds, asks, runners
        self._rules = [rule for rule in plan.asks if rule.tool != "bash"]
        self.has_rules = bool(self._rules)
        self._policies: dict[frozenset[Rule], FilePolicy] = {}

    def _policy(self, approved: frozenset[Rule] = frozenset()) -> FilePolicy:
        """One that denies what is still to be asked about."""
        if approved not in self._policies:
            allows = [rule for rule in self._plan.rules if rule.effect is Effect.ALLOW]
            asks = [rule for rule in self._rules if rule not in approved]
            self._policies[approved] = FilePolicy([*allows, *asks], self._plan.fence, self._bounds)
        return self._policies[approved]

    def may_cover_read(self, names: Sequence[str]) -> bool:
        return self.has_rules and self._policy().rules.may_deny("read", names)

    def may_cover_change(self, names: Sequence[str]) -> bool:
        return self.has_rules and self._policy().rules.may_deny_change(names)

    def require(self, call: Syscall, use: Use, file: File) -> None:
        """A tool's own calls pass, since the gate has judged its path."""
        if not (self._rules and _rule(self._policy(), use, file)) or self._runners.is_runner_code(call.pid):
            return
        if rule := _rule(self._policy(self._asks.approved(call)), use, file):
            raise self._asks.ask(call, rule, attempt_kind(use, file), file.path)

    def require_contents_move(self, call: Syscall, old: str, new: str) -> None:
        if not self._rules:
            return
        move = FolderMove(self._policy(), old, new)
        for entry in tree(old) if move.needs_walk else ():
            if move.may_refuse(entry.path):
                for use, file in move.uses(entry.path, is_link=False):
                    self.require(call, use, file)


def attempt_kind(use: Use, file: File) -> AttemptKind:
    if use in (Use.READ, Use.REMOVE):
        return "read" if use is Use.READ else "remove"
    return "create" if file.kind is FileKind.MISSING else "change"


def _rule(policy: FilePolicy, use: Use, file: File) -> Rule | None:
    denial = policy.denial(use, file)
    return denial.rule if denial and denial.cause is Cause.RULE else None
