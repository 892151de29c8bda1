"""Asking about a running command, at the moment when it tries more than `inspect` allows, or what a rule asks about.

Guarantees: `inspect` and each `ask` rule cause one question a command at most. After a yes it is an approved command.
After a no it must be ended, and no later try of its own is let through.
"""

import os
import re
from functools import partial

from msgspec import Struct

from moh.policy.actions import Connect, FileAccess, ShellCommand
from moh.policy.fence import within
from moh.policy.looking import Looking
from moh.policy.looking import refusal as looking_refusal
from moh.policy.verdicts import Decision, Verdict
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.gate.approval import Approver, Refused
from moh.supervisor.gate.client import Question
from moh.supervisor.gate.facts import judge
from moh.supervisor.gate.secret_reads import approve_secret_read
from moh.supervisor.gate.step import Step
from moh.worker.protocol.control import Attempt

# As mkstemp and mktemp make them, or with a process id or the time in it.
_TEMPORARY_NAME = r"(?<![a-z])tmp[.-]?\w{6}|\.[A-Za-z0-9]{6}\Z(?<![a-z]{6})|[0-9]{3}"
_HALF_REBASED = (
    "If it was rebasing, go back with `git rebase --quit; git checkout -f BRANCH`. "
    "`git rebase --continue` would skip the commit that it was at."
)


class Tried(Struct, frozen=True):
    words: str  # They follow "wants to".
    remedies: tuple[str, ...] = ()  # Rules that would allow it under `inspect`.
    rule: str | None = None  # The `ask` rule that covers it.
    advice: tuple[str, ...] = ()  # As `remedies`, for the next headless run.
    secret_read: Attempt | None = None


def of_connection(action: Connect) -> Tried:
    verb = "look up" if action.port is None else "connect to"
    return Tried(f"{verb} {str(action).removeprefix('net:')}", (str(action),), advice=(str(action),))


def of_attempt(approver: Approver, attempt: Attempt) -> Tried:
    fence, path = approver.policy.fence, attempt.subject
    shown = path.removeprefix(f"{fence.project}/") + ("/" if attempt.is_folder else "")
    if attempt.is_secret:
        return Tried(f"read {shown}", secret_read=attempt)
    if attempt.rule or attempt.kind in ("signal", "contact") or "\0" in path:
        return Tried(f"start `{path}`" if attempt.kind == "start" else f"{attempt.kind} {shown}", rule=attempt.rule)
    if "/.git/" in path or any(within(path, folder) for folder in fence.git_dirs):
        return Tried("change git's own state: what is staged, commits or branches")
    if within(path, fence.private_home):
        return Tried(f"{attempt.kind} ~{shown.removeprefix(fence.private_home)}, in the sandbox's home")
    verdict = judge(approver.policy, FileAccess("write", f"{path}/file" if attempt.is_folder else path))
    remedies, advice = verdict.remedies, verdict.advice
    if attempt.is_folder:
        # In the root or a hidden folder, the rule names the made-up file alone, which would not cover the folder.
        remedies = tuple(rule for rule in remedies if rule.endswith("/**"))
        advice = tuple(re.sub(r"/file\Z", "/**", rule) for rule in advice if "/" in rule)
    return Tried(f"{attempt.kind} {shown}", remedies, advice=advice)


async def approve_effect(approver: Approver, step: Step, effect: Tried) -> bool:
    """Whether the step's command may go on, as an approved one."""
    if effect.secret_read:
        return await approve_secret_read(approver, step, effect.secret_read)

    if step.looking and not (effect.rule and effect.rule in step.approved_asks):
        return _end_looking(approver, step, step.looking, effect.words)

    def is_approved() -> bool:
        return effect.rule in step.approved_asks if effect.rule else not step.is_inspected

    with step.asking():
        async with step.judging:
            if (command := step.command) and not (is_approved() or step.is_refused or step.is_overdue):
                try:
                    with step.timer_paused():
                        await approver.approve_running(step, command, partial(_question, approver, command, effect))
                except (Refused, LogFailure) as refusal:
                    _end(approver, step, effect.words, str(refusal))
                else:
                    step.is_inspected = False
                    step.approved_asks.update([effect.rule] if effect.rule else ())
    return is_approved()


async def approve_protected(approver: Approver, step: Step, attempt: Attempt) -> bool:
    """Whether the step's command may change a protected file or folder. A yes also ends `inspect` for it.

    A no ends the command. With nobody to ask, only its call fails.
    """
    root, command = attempt.subject, step.command
    words = f"change {root.removeprefix(f'{approver.policy.fence.project}/')}{'/' if attempt.is_folder else ''}"
    if step.looking:
        return _end_looking(approver, step, step.looking, words)
    if command is None or not approver.attended:
        return False
    reason = f"it would {words}, which is protected, as other programs obey it outside the sandbox"
    question = Question(command, Verdict(Decision.ASK, None, "protected", reason), effect=words)
    with step.asking():
        async with step.judging:
            if not (root in step.protected or step.is_refused or step.is_overdue):
                try:
                    with step.timer_paused():
                        await approver.approve_running(step, command, lambda _: question)
                except (Refused, LogFailure) as refusal:
                    _end(approver, step, words, str(refusal))
                else:
                    step.protected[root], step.is_inspected = True, False
    return step.protected.get(root, False)


def end_for_dropped_write(approver: Approver, step: Step, path: str) -> None:
    """The command believes that it wrote this protected file. If it went on, it could discard the only other copy."""
    if not (step.is_refused or step.is_unknown):
        words = f"change {path.removeprefix(f'{approver.policy.fence.project}/')}"
        _end(approver, step, words, "what it wrote was not saved, and the file is as it was. Its other changes stay.")


def _end_looking(approver: Approver, step: Step, looking: Looking, words: str) -> bool:
    """No answer could let the command go on, so nobody is asked. Returns False."""
    if step.command and not step.is_refused:
        try:
            why = str(approver.refuse(step, step.command, looking_refusal(looking), words))
        except LogFailure as failure:
            why = str(failure)
        _end(approver, step, words, why)
    return False


def _end(approver: Approver, step: Step, words: str, why: str) -> None:
    step.is_refused = True
    step.explain(f"The command was ended when it tried to {words}. Refused: {why}")
    if any(os.path.isdir(f"{folder}/rebase-merge") for folder in approver.policy.fence.git_dirs):
        step.explain(_HALF_REBASED)


def meaning_of_answers(question: Question) -> str:
    """For a question about a command that waits."""
    if question.verdict.secret_files:
        return "a yes lets this one command read, print and send what is named; after a no it goes on without"
    files = "other protected files" if question.verdict.source == "protected" else "protected files"
    rules = "other ask rules" if question.verdict.rule else "ask rules"
    return f"a yes approves the whole command, but {files} and {rules} still ask; a no ends it"


def _question(approver: Approver, command: ShellCommand, effect: Tried, uninspected: Verdict) -> Question | None:
    if effect.rule:
        source = next((rule.source for rule in approver.policy.rules if rule.text == effect.rule), "default")
        verdict = Verdict(Decision.ASK, effect.rule, source, f"`{effect.rule}` asks before it may {effect.words}")
        return Question(command, verdict, effect=effect.words)
    # The rules or the level have changed since it began. The default allows only text that was to change nothing.
    if uninspected.decision is Decision.ALLOW and uninspected.source != "default":
        return None
    # If no rule can allow the effect, one for the command can.
    remedies = _lasting(effect.remedies, command) or uninspected.remedies
    advice = _lasting(effect.advice, command) or uninspected.advice
    reason = f"`inspect` does not let it {effect.words}"
    verdict = Verdict(Decision.ASK, None, "default", reason, remedies, advice=advice)
    return Question(command, verdict, remedies, effect=effect.words)


def _lasting(rules: tuple[str, ...], command: ShellCommand) -> tuple[str, ...]:
    """Without a rule for a temporary name that the program made up, which would not cover its next try."""

    def is_made_up(name: str) -> bool:
        return name not in command.text and re.search(_TEMPORARY_NAME, name) is not None

    return tuple(rule for rule in rules if not (rule.startswith("write:") and is_made_up(re.split("[:/]", rule)[-1])))
