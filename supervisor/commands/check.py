"""`moh check`: the verdict for an action, from the code that the gate uses, with nothing run."""

import json
from argparse import Namespace
from collections.abc import Iterator
from shlex import quote

from moh.policy.actions import Action
from moh.policy.exceptions import is_exception_to
from moh.policy.judge import Policy
from moh.policy.rules import BadRule, Effect, Rule, parse_action
from moh.policy.verdicts import Decision, Verdict
from moh.supervisor.errors import UsageError
from moh.supervisor.gate.facts import judge
from moh.supervisor.sandbox.fence import fence_for
from moh.supervisor.settings.load import load
from moh.supervisor.terminal import one_line, tell


def _about_exceptions(policy: Policy, action: Action, verdict: Verdict) -> Iterator[str]:
    """The system policy's exceptions to the deny that refuses the action, or else those that let it past a deny."""
    exceptions = [rule for rule in policy.rules if rule.effect is Effect.EXCEPT]
    if not exceptions:
        return
    system = [rule for rule in policy.rules if rule.is_administrators and rule.effect is Effect.DENY]
    if refusing := [rule for rule in system if (rule.text, rule.source) == (verdict.rule, verdict.source)]:
        if texts := [each.text for each in exceptions if is_exception_to(each, refusing[0])]:
            yield f"only {', '.join(texts)}; only the administrator can add one"
        return

    def judged(*more: Rule) -> Verdict:
        return judge(Policy([*system, *more], policy.level, policy.fence), action)

    closed = judged()
    for exception in exceptions:
        if judged(exception) != closed:
            yield f"{exception.text} lifts `{closed.rule}` in {exception.source}, and grants nothing"


def main(args: Namespace) -> int:
    settings = load(args)
    fence = fence_for(settings)
    try:
        action = parse_action(args.action, settings.cwd, fence.home)
    except BadRule as bad:
        raise UsageError(str(bad)) from None
    for notice in settings.notices:
        tell(f"moh: {one_line(notice)}")
    policy = Policy(settings.rules, settings.level, fence)
    verdict = judge(policy, action)
    fields = {"decision": verdict.decision, "rule": verdict.rule, "source": verdict.source, "reason": verdict.reason}
    if args.json:
        print(json.dumps(fields))
        return 0
    print(f"{verdict.decision}: {one_line(verdict.reason)}")
    if verdict.rule:
        print(f"  rule    {one_line(verdict.rule)}")
    print(f"  source  {one_line(verdict.source)}")
    for line in _about_exceptions(policy, action, verdict):
        print(f"  except  {one_line(line)}")
    if verdict.advice and verdict.decision is not Decision.ALLOW:
        print(f"  needs   {one_line(' '.join(f'--allow {quote(remedy)}' for remedy in verdict.advice))}")
    return 0
