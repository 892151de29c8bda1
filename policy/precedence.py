"""Which of the rules that match an action decides it. The order of rules never matters.

An allow beats a deny or an ask only where it is plainly narrower. A deny of the system policy is
never beaten, and an allow of an untrusted moh.json beats only what its own file says.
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
    """Whether one of the matching allows beats this deny or ask."""
    if rule.origin is Origin.SYSTEM and rule.effect is Effect.DENY:
        return False
    return any(
        allow.effect is Effect.ALLOW
        and (not is_untrusted_allow(allow) or allow.source == rule.source)
        and narrower(allow, rule)
        for allow in matching
    )


def winner(matching: Sequence[Rule], narrower: Narrower) -> Rule | None:
    standing = (rule for rule in matching if rule.effect is Effect.ALLOW or not beaten(rule, matching, narrower))
    return min(standing, key=_rank, default=None)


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
    return Verdict(Decision(rule.effect), rule.text, rule.source, f"`{rule.text}` {_VERBS[rule.effect]} {subject}")


def by_level(level: Level, subject: str) -> Verdict:
    return Verdict(Decision.ALLOW, None, "level", f"the {level} level allows {subject}")


def strictness(verdict: Verdict) -> tuple[int, bool]:
    """A key for `max`: the strictest answer stands, and a rule explains it better than a default."""
    return _STRICTNESS[verdict.decision], verdict.rule is not None


def quote(text: str) -> str:
    """Text for a reason, short enough for one line."""
    line = text[:200].partition("\n")[0]
    return f"`{line}`" if line == text else f"`{line}…`"
