"""A question as a permission request. Only the choice of an option that was offered is a yes."""

from collections.abc import Iterator

import msgspec

from moh.policy.actions import FileAccess, ShellCommand
from moh.policy.rules import INSPECT
from moh.supervisor.clients.acp.calls import diffs_of_preview, title
from moh.supervisor.clients.acp.markdown import block, document
from moh.supervisor.clients.acp.messages import Content, DiffBlock, Option, PermissionResult
from moh.supervisor.clients.interface.question_text import labelled_facts
from moh.supervisor.gate.client import Always, Answer, Inspect, No, Once, Proposal, Question, Save
from moh.supervisor.terminal import one_line

_ANSWERS: dict[str, Answer] = {"once": Once(), "always": Always(), "save": Save(), "inspect": Inspect(), "no": No()}


def heading(question: Question) -> str:
    if isinstance(question.action, Proposal):
        return "Accept this plan?"
    tool, _, subject = str(question.action).partition(":")
    what = title("paused command wants to", question.effect) if question.effect else title(tool, subject)
    return f"{title('subagent', question.subagent)}: {what}" if question.subagent else what


def preview(question: Question) -> list[Content | DiffBlock]:
    if isinstance(question.action, Proposal):
        return [document(question.action.text)]
    if question.diff and isinstance(question.action, FileAccess):
        return diffs_of_preview(question.resolved or question.action.path, question.diff)
    return []


def content(question: Question, project: str) -> list[Content | DiffBlock]:
    """The whole action, which a title may cut, and in a block of their own the facts that the terminal shows."""
    action = question.action
    facts = [f"{label:8}{one_line(text)}" for label, text, _ in labelled_facts(question, project)]
    if question.effect:
        facts.insert(0, f"{'wants':8}to {one_line(question.effect)}")
    shown = preview(question) or [block(action.text if isinstance(action, ShellCommand) else str(action))]
    return [*shown, block("\n".join(facts))]


def _rules(rules: tuple[str, ...]) -> str:
    return ", ".join(map(one_line, rules))


def options(question: Question) -> Iterator[Option]:
    if isinstance(question.action, Proposal):
        yield from (Option("once", "Accept the plan", "allow_once"), Option("no", "Keep planning", "reject_once"))
        return
    is_about_whole_command = question.effect and not question.verdict.secret_files
    if is_about_whole_command:  # An editor may show the options without the question's facts.
        once, no = "Approve the whole command", "Reject, and end the command"
        allow, save = f"{once}, and allow", f"{once}, and save"
    else:
        once, no, allow, save = "Allow once", "Reject", "Allow", "Save"
    yield Option("once", once, "allow_once")
    if question.always:
        yield Option("always", f"{allow} for this conversation: {_rules(question.always)}", "allow_always")
    if question.saves:
        yield Option("save", f"{save} for this project: {_rules(question.saves)}", "allow_always")
    if question.verdict.under_inspect:
        name = f"Add {INSPECT} for this conversation: any command runs, and asks only when it would change or connect"
        yield Option("inspect", name, "allow_always")
    yield Option("no", no, "reject_once")


def answer_in(result: msgspec.Raw, offered: list[Option]) -> Answer:
    try:
        outcome = msgspec.json.decode(result, type=PermissionResult).outcome
    except (ValueError, RecursionError):
        return No("the editor gave no answer")
    if outcome.outcome == "cancelled":
        return No("the person cancelled the question")
    if all(option.option_id != outcome.option_id for option in offered):
        return No("the editor chose an option that was not offered")
    return _ANSWERS[outcome.option_id]
