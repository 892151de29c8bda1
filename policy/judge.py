"""The policy: rules, a level and a fence in; a verdict out.

The same action and facts get the same verdict, whatever the order of the rules. Each verdict names
its rule, source and reason, and each remedy it offers has been tried. Nothing is enforced here:
the jail holds an action to what was decided.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from moh.policy import scratch
from moh.policy.actions import Action, FileAccess, McpCall, PathFact, ShellCommand
from moh.policy.fence import Fence
from moh.policy.files import FileJudge, is_usable
from moh.policy.mcp import judge_call
from moh.policy.network import NetworkJudge
from moh.policy.rules import INSPECT, BadRule, Effect, Origin, Rule, check_rule, parse_rule, split_asks
from moh.policy.shell.judge import ShellJudge
from moh.policy.verdicts import Decision, Level, Verdict


class Policy:
    def __init__(self, rules: Iterable[Rule], level: Level, fence: Fence) -> None:
        self.rules, self.level, self.fence = tuple(rules), level, fence
        self._plain, self._asks = split_asks(self.rules)
        self._denying_policies: dict[tuple[Rule, ...], Policy] = {}
        self._files = FileJudge(self._plain, level, fence)

    @cached_property
    def _shell(self) -> ShellJudge:
        return ShellJudge(self._plain, self.level, self.fence, self._files)

    @cached_property
    def _network(self) -> NetworkJudge:
        return NetworkJudge(self._plain, self.level)

    def paths(self, action: Action) -> set[str]:
        """The paths that `judge` needs facts about: absolute, with links and `..` still in them."""
        if isinstance(action, ShellCommand):
            return self._shell.paths(action) | (self._denying(self._asks).paths(action) if self._asks else set())
        return {action.path} if isinstance(action, FileAccess) and is_usable(action.path) else set()

    @cached_property
    def inspects(self) -> bool:
        """Whether some command may run under `inspect`."""
        return any(rule.tool == INSPECT and rule.effect is Effect.ALLOW for rule in self.rules)

    def without_inspect(self) -> "Policy":
        """The rule is denied here, so that it is not advised either."""
        return Policy((*self.rules, parse_rule(INSPECT, Effect.DENY, "limit", Origin.SYSTEM)), self.level, self.fence)

    def judge(self, action: Action, facts: Mapping[str, PathFact], *, own_server: bool = False) -> Verdict:
        """With `own_server`, a loopback address leads to a server of this conversation and is not private."""
        verdict = self._decide(action, facts, own_server)
        if verdict.decision is not Decision.DENY and (asked := self._asked(action, facts, own_server)):
            first, spans = asked[0], (*verdict.spans, *(span for each in asked for span in each.spans))
            reason = first.reason.replace(f"`{first.rule}` denies", f"`{first.rule}` asks about", 1)
            rules = tuple(each.rule for each in asked if each.rule)
            asking = Verdict(Decision.ASK, first.rule, first.source, reason, (), spans, verdict.grants, asks=rules)
            return replace(asking, secret_files=verdict.secret_files) if isinstance(action, FileAccess) else asking
        if verdict.decision is Decision.ALLOW:
            return verdict

        def tried(texts: tuple[str, ...], origin: Origin) -> tuple[str, ...]:
            remedied = self._allowing(texts, origin) if texts else None
            return texts if remedied and remedied._decide(action, facts, own_server).decision is Decision.ALLOW else ()

        # A remedy for a question would be added by answering "always", and one for a refusal by --allow.
        remedies = tried(verdict.remedies, Origin.CONVERSATION if verdict.decision is Decision.ASK else Origin.FLAG)
        has_own_advice = isinstance(action, ShellCommand | FileAccess)
        advice = tried(verdict.advice, Origin.FLAG) if has_own_advice else remedies
        return replace(verdict, remedies=remedies, advice=advice)

    def _allowing(self, texts: Iterable[str], origin: Origin) -> "Policy | None":
        """With these allows added. None if one is not a valid rule."""
        try:
            added = [parse_rule(text, Effect.ALLOW, origin, origin) for text in texts]
            for rule in added:
                check_rule(rule, self.fence)
        except BadRule:
            return None
        return Policy((*self.rules, *added), self.level, self.fence)

    def _denying(self, asks: tuple[Rule, ...]) -> "Policy":
        """With these asks as its only denies."""
        if asks not in self._denying_policies:
            allows = (rule for rule in self._plain if rule.effect is Effect.ALLOW)
            self._denying_policies[asks] = Policy([*allows, *asks], self.level, self.fence)
        return self._denying_policies[asks]

    def _asked(self, action: Action, facts: Mapping[str, PathFact], own_server: bool) -> list[Verdict]:
        """For each `ask` rule that covers the action, its refusal if it were a deny. YOLO asks nothing."""
        found, asks = [], () if self.level is Level.YOLO else self._asks
        while asks:
            verdict = self._denying(asks)._decide(action, facts, own_server)
            if verdict.decision is not Decision.DENY or all(rule.text != verdict.rule for rule in asks):
                break
            found.append(verdict)
            asks = tuple(rule for rule in asks if rule.text != verdict.rule)
        return found

    def _decide(self, action: Action, facts: Mapping[str, PathFact], own_server: bool) -> Verdict:
        counting = scratch.counting(self.rules, (fact.resolved for fact in facts.values()), self.fence)
        if len(counting) < len(self.rules):
            return Policy(counting, self.level, self.fence)._decide(action, facts, own_server)
        if isinstance(action, ShellCommand):
            return self._shell.judge(action, facts)
        if isinstance(action, FileAccess):
            return self._files.judge(action, facts)
        if isinstance(action, McpCall):
            return judge_call(self._plain, self.level, action)
        return self._network.judge(action, own_server)
