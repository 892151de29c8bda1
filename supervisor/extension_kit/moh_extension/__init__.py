"""Writing a moh extension in Python. It uses only the standard library, and is on every extension's PYTHONPATH.

from moh_extension import ask, serve

def judge(action):
    if action.tool == "bash" and "deploy" in action.command:
        return ask("this looks like a deployment")

serve(judge)
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import NamedTuple


class Action(NamedTuple):
    """What moh is about to do. The fields that its tool does not have are empty."""

    tool: str  # bash, read, write, edit, fetch, browser or net
    action: str  # Spelled like a rule.
    project: str
    command: str = ""
    cwd: str = ""
    path: str = ""  # Absolute, with links resolved.
    content: str = ""
    old_text: str = ""
    new_text: str = ""
    url: str = ""
    verb: str = ""
    text: str = ""
    key: str = ""
    host: str = ""
    port: int | None = None
    address: str | None = None


class Objection(NamedTuple):
    decision: str
    reason: str


def ask(reason: str) -> Objection:
    """The person decides, even if a rule allows the action."""
    return Objection("ask", reason)


def refuse(reason: str) -> Objection:
    return Objection("refuse", reason)


def serve(judge: Callable[[Action], Objection | None]) -> None:
    """Answers until moh ends. `judge` returns None to pass an action; if it raises, the action is refused."""
    answers, sys.stdout = sys.stdout, sys.stderr  # So that a stray print is not taken for an answer.
    for line in sys.stdin.buffer:
        given = {key.replace("Text", "_text"): value for key, value in json.loads(line).items()}
        objection = judge(Action(**{name: given[name] for name in Action._fields if name in given}))
        answer = {"decision": "pass"} if objection is None else objection._asdict()
        print(json.dumps(answer), file=answers, flush=True)
