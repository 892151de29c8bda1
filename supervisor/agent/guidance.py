"""Reading the files that guide the model: instructions and skills. They are read here, outside any jail.

Guarantees: a file is read only if it lies in the project, or in its skill's folder, and the rules allow that with no
question. Only the person's own instructions need no allow. What is read is the very file that was judged, with keys
hidden.
"""

import os

from moh.policy.actions import FileAccess
from moh.policy.fence import within
from moh.policy.judge import Policy
from moh.policy.rules import Effect
from moh.policy.verdicts import Decision
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.gate.facts import facts_for
from moh.supervisor.sandbox.textfile import read_text


class LeftOut(Exception):
    """The file is not used. The message tells the person why."""


def read_guidance(policy: Policy, redactor: Redactor, path: str, folder: str | None) -> str:
    """`folder` is where the file must lie, with links resolved. It is None for the person's own instructions."""
    action = FileAccess("read", path)
    facts = facts_for(policy, action)
    verdict = policy.judge(action, facts)
    if verdict.decision is Decision.DENY or (verdict.decision is Decision.ASK and folder):
        raise LeftOut(verdict.reason)
    resolved = facts[path].resolved
    if folder and not within(resolved, folder):
        raise LeftOut(f"it is a link that leaves {folder}")
    if folder == policy.fence.project and _may_be_denied_by_another_name(policy, resolved):
        raise LeftOut("it is a hard link, and a `read` deny may cover its other name")
    return redactor.hide(_read_exactly(resolved)).replace("\r\n", "\n").replace("\r", "\n").strip()


def _may_be_denied_by_another_name(policy: Policy, resolved: str) -> bool:
    has_deny = any(rule.tool == "read" and rule.effect is Effect.DENY for rule in policy.rules)
    try:
        return has_deny and os.path.isfile(resolved) and os.stat(resolved).st_nlink > 1
    except OSError as error:
        raise LeftOut(error.strerror) from None


def _read_exactly(resolved: str) -> str:
    """A running job could put a link on the path after it was judged."""
    try:
        fd = os.open(resolved, os.O_PATH)
    except OSError as error:
        raise LeftOut(error.strerror) from None
    try:
        if os.readlink(opened := f"/proc/self/fd/{fd}") != resolved:
            raise LeftOut("a link on its path changed")
        return read_text(opened).lstrip("\ufffd")  # What is left of a UTF-16 file's byte order mark.
    finally:
        os.close(fd)


def folders_down_to(folder: str, project: str) -> list[str]:
    """From the project's root to this folder. Empty for a folder outside."""
    folders = []
    while within(folder, project) and folder not in folders:
        folders.append(folder)
        folder = os.path.dirname(folder)
    return folders[::-1]
