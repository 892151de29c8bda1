"""Asking the file system what the policy needs to know about an action."""

import os

from moh.policy.actions import Action, PathFact
from moh.policy.fence import Zone
from moh.policy.judge import Policy
from moh.policy.verdicts import Level, Verdict


def fact(policy: Policy, path: str) -> PathFact:
    plain = os.path.normpath(path)
    if policy.level is not Level.YOLO and policy.fence.zone(plain) is Zone.SCRATCH:
        return PathFact(plain, exists=False)  # The jail's /tmp is not the one that this process sees.
    resolved = os.path.realpath(path)
    return PathFact(resolved, os.path.lexists(resolved))


def judge(policy: Policy, action: Action, *, own_server: bool = False) -> Verdict:
    facts = {path: fact(policy, path) for path in policy.paths(action) if "\0" not in path}
    return policy.judge(action, facts, own_server=own_server)
