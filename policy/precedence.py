"""Which of the rules that match an action decides it. The order of rules never matters.

An allow beats a deny or an ask only where it is plainly narrower. A deny of the system policy is
beaten only by that policy's own exceptions, which decide nothing themselves. An allow
of an untrusted moh.json beats only what its own file says.
"""

from collections.abc import Callable, Iterable, Sequence

from moh.policy.rules import Effect, Origin, Rule
from moh.policy.verdicts import Decision, Level, Verdict

Narrower = Callable[[Rule, Rule], bool]  # Whether an allow lies strictly inside another rule.

_STRICTNESS = {Decision.ALLOW: 0, Decision.ASK: 1, Decision.DENY: 2}
_VERBS = {Effect.ALLOW: "allows", Effect.ASK: "asks about", Effect.DENY: "denies"}


def is_untrusted_allow(rule: Rule) -> bool:
    """Such a rule opens nothing past the fence."""
    return rule.effect is Effect.ALLOW and rule.origin is Origin.UNTRUSTED_PROJECT


def beaten(rule: Rule, matching: Iterable[Rule], narrower: Narrower) -> bool:
    """Whether one of the matching rules beats this deny or ask."""
    return any(_may_beat(other, rule) and narrower(other, rule) for other in matching)


def _may_beat(other: Rule, rule: Rule) -> bool:
    same_file = other.source == rule.source
    if rule.origin is Origin.SYSTEM and rule.effect is Effect.DENY:
        return other.effect is Effect.EXCEPT and same_file and not rule.is_ask
    return other.effect is Effect.ALLOW and (same_file or not is_untrusted_allow(other))


def winner(matching: Sequence[Rule], narrower: Narrower) -> Rule | None:
    allows = [rule for rule in matching if rule.effect is Effect.ALLOW]
    standing = [rule for rule in matching if rule.effect.restricts and not beaten(rule, matching, narrower)]
    return min(standing or allows, key=_rank, default=None)


def _rank(rule: Rule) -> tuple[int, bool, int, str, str]:
    """The strictest first. Among equals, the one that tells the person most."""
    return (
        -_STRICTNESS[Decision(rule.effect)],
        rule.origin is not Origin.SYSTEM,
        -len(rule.text),
        rule.text,
        rule.source,
    )


def by_rule(rule: Rule, subject: str) -> Verdict:
    whose = "the system policy's " if rule.is_administrators else ""
    reason = f"{whose}`{rule.text}` {_VERBS[rule.effect]} {subject}"
    return Verdict(Decision(rule.effect), rule.text, rule.source, reason)


def by_level(level: Level, subject: str) -> Verdict:
    return Verdict(Decision.ALLOW, None, "level", f"the {level} level allows {subject}")


def strictness(verdict: Verdict) -> tuple[int, bool]:
    """A key for `max`: the strictest answer stands, and a rule explains it better than a default."""
    return _STRICTNESS[verdict.decision], verdict.rule is not None


def quote(text: str) -> str:
    """Text for a reason, short enough for one line."""
    line = text[:200].partition("\n")[0]
    return f"`{line}`" if line == text else f"`{line}…`"
