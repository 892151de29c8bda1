"""Narrowing a verdict for an agent that may only look: before its plan is accepted, or as a subagent told so.

Guarantees: a refusal stays one. No change to a file, no act on a page and no published port is allowed or asked about.
A command is allowed only under `inspect`. Choosing to plan first is the person's yes to that rule, unless they deny it
or ask about it; a subagent's narrowing allows nothing that would have asked.
"""

from collections.abc import Iterable
from enum import StrEnum

from msgspec.structs import replace

from moh.policy.actions import Action, Browse, Connect, Fetch, FileAccess, ShellCommand
from moh.policy.patterns import LOOKING
from moh.policy.rules import INSPECT, Effect, Rule
from moh.policy.verdicts import Decision, Verdict


class Looking(StrEnum):
    """Why an agent may only look."""

    PLAN = "the model may only look until its plan is accepted"
    SUBAGENT = "this subagent may only look"


def refusal(looking: Looking) -> Verdict:
    return Verdict(Decision.DENY, None, "limit", looking.value)


def narrowed(verdict: Verdict, action: Action, rules: Iterable[Rule], looking: Looking) -> Verdict:
    if verdict.decision is Decision.DENY:
        return verdict
    if not all(map(_can_only_look, (action, *verdict.grants))):
        return refusal(looking)
    if not isinstance(action, ShellCommand):
        return verdict
    if deny := next((rule for rule in rules if rule.tool == INSPECT and rule.effect is Effect.DENY), None):
        reason = f"{looking}, and no command can be held to that without `inspect`"
        return Verdict(Decision.DENY, deny.text, deny.source, reason)
    if verdict.decision is Decision.ALLOW:
        return replace(verdict, under_inspect=True)
    if looking is Looking.PLAN and verdict.under_inspect:
        return Verdict(Decision.ALLOW, None, "plan", "it runs for as long as it only looks", under_inspect=True)
    return verdict


def _can_only_look(action: Action) -> bool:
    """A kind of action that is not named here is refused."""
    if isinstance(action, FileAccess):
        return action.tool == "read"
    if isinstance(action, Browse):
        return action.verb in LOOKING
    return isinstance(action, ShellCommand | Fetch | Connect)
