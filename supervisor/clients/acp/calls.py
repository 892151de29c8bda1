"""How a tool call looks in the editor: its title, kind, place and diff. Nothing here opens a file."""

import os
import re
from contextlib import suppress

import msgspec

from moh.supervisor.agent.tools.files import OneEdit
from moh.supervisor.clients.acp.markdown import span
from moh.supervisor.clients.acp.messages import AcpValue, CallStarted, Content, DiffBlock, Kind, Location
from moh.supervisor.conversations.events import PLAN, TASK, ToolCall
from moh.supervisor.gate.facts import absolute
from moh.supervisor.terminal import one_line, visible

_KINDS: dict[str, Kind] = {
    "bash": "execute",
    "job": "execute",
    "read": "read",
    "skill": "read",
    "write": "edit",
    "edit": "edit",
    "glob": "search",
    "grep": "search",
    "fetch": "fetch",
    "browser": "fetch",
    TASK: "think",
    PLAN: "switch_mode",
}
_LONGEST_TITLE = 200
_HUNK = re.compile(r"^@@ .*\n", re.MULTILINE)
_NO_NEWLINE = "\n\\ No newline at end of file\n"
_LINE = re.compile(f"(.)(.*(?:{re.escape(_NO_NEWLINE)}|\\n))")


class Arguments(AcpValue, frozen=True):
    """Those of the file tools that an editor has a use for."""

    offset: int | None = None
    content: str | None = None
    old_text: str | None = None
    new_text: str | None = None
    edits: tuple[OneEdit, ...] | None = None


def arguments_in(text: str) -> Arguments:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text, type=Arguments)
    return Arguments()


def title(what: str, subject: str) -> str:
    name = what if re.fullmatch(r"[\w -]{1,128}", what) else span(what[:_LONGEST_TITLE])  # A model can invent a tool.
    cut = subject if len(subject) <= _LONGEST_TITLE else f"{subject[:_LONGEST_TITLE]}…"
    return f"{one_line(name)} {span(cut)}" if subject else name


def started(shown_id: str, call: ToolCall, arguments: Arguments, cwd: str) -> CallStarted:
    kind, locations = _KINDS.get(call.tool, "other"), None
    if kind in ("read", "edit") and call.summary and not call.summary.startswith("$"):  # $TMPDIR is the jail's own.
        line = arguments.offset if arguments.offset and 0 < arguments.offset < 1 << 31 else None
        locations = [Location(absolute(call.summary, cwd, os.path.expanduser("~")), line)]
    heading = title(call.tool, "" if call.tool == PLAN else call.summary)
    if call.agent:
        heading = f"subagent {call.agent}: {heading}"
    return CallStarted(shown_id, heading, kind, "pending", locations=locations)


def _diff(path: str, old: str | None, new: str) -> DiffBlock:
    return DiffBlock(path, old and visible(old), visible(new))


def diffs_of_arguments(path: str, arguments: Arguments) -> list[Content | DiffBlock]:
    """For a change that nobody was asked about, and so had no preview."""
    if arguments.content is not None:
        return [_diff(path, None, arguments.content)]
    edits = arguments.edits or [OneEdit(arguments.old_text or "", arguments.new_text or "")]
    return [_diff(path, edit.old_text, edit.new_text) for edit in edits if edit.old_text]


def diffs_of_preview(path: str, unified: str) -> list[Content | DiffBlock]:
    """One for each hunk."""
    diffs: list[Content | DiffBlock] = []
    for hunk in _HUNK.split(unified)[1:]:
        lines = _LINE.findall(hunk)
        old, new = ("".join(text.removesuffix(_NO_NEWLINE) for mark, text in lines if mark != other) for other in "+-")
        diffs.append(_diff(path, old or None, new))
    return diffs
