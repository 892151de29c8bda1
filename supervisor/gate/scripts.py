"""Judging a script by all that it can reach: it can load, read and act on every page of its site."""

from msgspec.structs import replace

from moh.policy.actions import Browse
from moh.policy.judge import Policy
from moh.policy.patterns import Pages
from moh.policy.rules import Effect, Rule
from moh.policy.verdicts import Verdict

_SCRIPTABLE = ("navigate", "snapshot", "read", "click", "type", "select", "press")
_WHOLE_SITE = Pages().glob


def site_verdict(policy: Policy, url: str) -> Verdict:
    """A deny or an ask counts if it names any page of the site, and an allow only if it names them all."""
    rules = [_widened(rule) for rule in policy.rules if not _allows_a_part(rule)]
    # Whether the site may be connected to is judged with the action itself.
    return Policy(rules, policy.level, policy.fence).judge(Browse("evaluate", url), {}, own_server=True)


def _allows_a_part(rule: Rule) -> bool:
    return rule.effect is Effect.ALLOW and isinstance(rule.pattern, Pages) and rule.pattern.glob != _WHOLE_SITE


def _widened(rule: Rule) -> Rule:
    if rule.effect is Effect.ALLOW or not isinstance(pages := rule.pattern, Pages):
        return rule
    verb = "evaluate" if pages.verb in _SCRIPTABLE else pages.verb
    return replace(rule, pattern=replace(pages, verb=verb, glob=_WHOLE_SITE))
