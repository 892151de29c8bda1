"""Asking whether a running command may read a secret file.

Guarantees: an answer is for one command and for the files that the question named. It approves nothing else, so a
command under `inspect` stays under it. A search, a tool and a command with nobody to ask get only what is open already.
"""

import os
import shlex

from moh.policy import secret_files
from moh.policy.actions import FileAccess, PathFact, ShellCommand
from moh.policy.fence import within
from moh.policy.verdicts import Decision, Verdict
from moh.supervisor.conversations.log import LogFailure
from moh.supervisor.gate.approval import Approver, Refused
from moh.supervisor.gate.client import Question
from moh.supervisor.gate.secret_files import SecretFiles
from moh.supervisor.gate.step import Step
from moh.supervisor.settings.folders import folders
from moh.worker.protocol.control import Attempt

_MAX_NAMED = 20


async def approve_secret_read(approver: Approver, step: Step, attempt: Attempt) -> bool:
    path, answers, project = attempt.subject, approver.secret_answers(step), approver.policy.fence.project

    def is_unsettled(file: str) -> bool:
        return file not in answers.opened | answers.refused and _decision(approver, file) is Decision.ASK

    if (command := step.command) and attempt.kind != "search":
        with step.asking():
            async with step.judging:
                if is_unsettled(path) and not (step.is_refused or step.is_overdue):
                    others = filter(is_unsettled, _all_secret_files(project)) if approver.attended else ()
                    files = tuple(secret_files.asked_together(path, others)[:_MAX_NAMED])
                    question = _question(command, files, project)
                    try:
                        with step.timer_paused():
                            await approver.approve_running(step, command, lambda _: question)
                    except (Refused, LogFailure) as refusal:
                        answers.refused.update(files)
                        if approver.attended:
                            step.explain(f"The command was not allowed to {question.effect}. Refused: {refusal}")
                    else:
                        answers.opened.update(files)
    return path in answers.opened or _decision(approver, path) is Decision.ALLOW


def unasked_block(approver: Approver, step: Step, attempt: Attempt) -> tuple[str, str] | None:
    """What was kept from the step, and its remedy. None if the person said no, as their answer has told all."""
    path = attempt.subject
    if approver.attended and path in approver.secret_answers(step).refused:
        return None
    remedy = f"the person's yes, or --allow {shlex.quote(secret_files.rule_for(path, approver.policy.fence.project))}"
    if attempt.kind == "search":
        return f"searching {path}: skipped, as it may hold secrets", f"name the file to get {remedy}"
    return f"reading {path}: it may hold secrets", f"it needs {remedy}"


def _all_secret_files(project: str) -> list[str]:
    found = map(os.path.realpath, SecretFiles(folders().state, project).last_found())
    return sorted({path for path in found if within(path, project)})


def _decision(approver: Approver, path: str) -> Decision:
    fact = PathFact(path, exists=True, has_content=True, is_secret=True)
    return approver.verdict(FileAccess("read", path), {path: fact}).decision


def _question(command: ShellCommand, files: tuple[str, ...], project: str) -> Question:
    names = ", ".join(path.removeprefix(f"{project}/") for path in files)
    rules = tuple(secret_files.rule_for(path, project) for path in files)
    verdict = Verdict(
        Decision.ASK, None, "secret", f"{names} may hold secrets", rules, advice=rules, secret_files=files
    )
    return Question(command, verdict, rules, effect=f"read {names}")
