"""Asking the file system what the policy needs to know about an action."""

import os
import stat
from collections.abc import Container

from msgspec.structs import replace

from moh.policy.actions import Action, PathFact, ShellCommand
from moh.policy.fence import SHARED_SCRATCH, Fence, Zone, within
from moh.policy.judge import Policy
from moh.policy.rules import normalise
from moh.policy.secret_files import may_be_secret
from moh.policy.verdicts import Level, Verdict
from moh.supervisor.gate.secret_files import SecretFiles
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import upwards


def absolute(path: str, cwd: str, home: str) -> str:
    """A tool's path, made absolute. Links and `..` stay in it."""
    return os.path.join(cwd, home + path[1:] if path.partition("/")[0] == "~" else path)


def fact(policy: Policy, path: str, opened: Container[str] = ()) -> PathFact:
    """`opened` are the secret files that the person has let the step read."""
    plain = os.path.normpath(path)
    if policy.level is not Level.YOLO and policy.fence.zone(path) is policy.fence.zone(plain) is Zone.SCRATCH:
        return PathFact(plain, exists=False)  # The jail's /tmp is not the one that this process sees.
    resolved = os.path.realpath(path)
    try:
        status = os.lstat(resolved)
    except OSError:
        return PathFact(resolved, exists=False)
    has_content = stat.S_ISREG(status.st_mode) and status.st_size > 0
    is_secret = has_content and resolved not in opened and _is_secret(policy.fence.project, plain, resolved)
    return PathFact(resolved, exists=True, has_content=has_content, is_secret=is_secret)


def _is_secret(project: str, given: str, resolved: str) -> bool:
    """By its own name, or by that of the link that led to it."""
    names = [name for name in {given, resolved} if within(resolved, project) and may_be_secret(name, project)]
    return bool(names) and any(map(SecretFiles(folders().state, project).is_secret, names))


def _may_be_diverted(fence: Fence, path: str) -> bool:
    """A command's /tmp is the host's or its private folder, and its /dev/shm may be out of this process's sight."""
    parts = {normalise(part) for part in upwards("/" + path.lstrip("/"))}.difference(SHARED_SCRATCH)
    return any(
        within(part, "/dev/shm") or any(map(os.path.islink, (part, fence.private_tmp + part.removeprefix("/tmp"))))
        for part in parts
        if fence.zone(part) is Zone.SCRATCH
    )


def facts_for(policy: Policy, action: Action, opened: Container[str] = ()) -> dict[str, PathFact]:
    facts = {path: fact(policy, path, opened) for path in policy.paths(action) if "\0" not in path}
    if isinstance(action, ShellCommand):  # A file tool follows no link that was not judged.
        for path, found in facts.items():
            is_unsure = any(_may_be_diverted(policy.fence, name) for name in {path, found.resolved})
            facts[path] = replace(found, may_be_diverted=is_unsure)
    return facts


def judge(policy: Policy, action: Action) -> Verdict:
    return policy.judge(action, facts_for(policy, action))
