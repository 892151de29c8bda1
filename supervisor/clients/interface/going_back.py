"""The commands that show changes and take them back: /diff, /undo, /redo and /rewind."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from moh.supervisor.clients.interface.diffs import patch_rows
from moh.supervisor.clients.interface.picker import Choice, Picker
from moh.supervisor.clients.interface.reader import Reader
from moh.supervisor.clients.interface.session import Session, Submission
from moh.supervisor.conversations.events import UserMessage
from moh.supervisor.conversations.store import LONGEST_TITLE
from moh.supervisor.errors import Failure, UsageError

if TYPE_CHECKING:
    from moh.supervisor.agent.engine import Engine


async def diff(session: Session, engine: Engine, argument: str) -> None:
    flags = {word.removeprefix("--") for word in argument.split()}
    if not flags <= {"turn", "stat"}:
        raise UsageError("/diff takes only --turn and --stat.")
    patch = await engine.undoing.diff(last_turn="turn" in flags, stat="stat" in flags)
    whose = "the last turn" if "turn" in flags else "this conversation"
    if patch.text:
        name = f"what {whose} changed"
        rows = partial(patch_rows, patch.text, stat="stat" in flags)
        session.screen.open(Reader([name], name, lambda _, width: rows(width), session.screen.close))
    if patch.why_partial:
        raise Failure(patch.why_partial)
    if not patch.text:
        untracked = "" if "stat" in flags else " to files that git would track. /diff --stat names any others."
        session.transcript.say(f"no changes from {whose}{untracked}")


async def undo(session: Session, engine: Engine, argument: str) -> None:
    if argument not in ("", "all", "--all"):
        raise UsageError("/undo takes only --all. `moh undo QUERY` takes back another conversation's turn.")
    await engine.undoing.undo(everything=bool(argument))


async def redo(session: Session, engine: Engine, _: str) -> None:
    await engine.undoing.redo()


def rewind(session: Session, engine: Engine, query: str) -> None:
    choices = [
        Choice(_title(message), partial(_ask_what, session, message), message.ts)
        for message in reversed(engine.requests)
    ]
    if not choices:
        raise UsageError("this conversation has no message to go back to.")
    session.offer(Picker(session.screen, "Go back to before which message?", choices, query))


def _title(message: UserMessage) -> str:
    return " ".join(message.text.lstrip()[:LONGEST_TITLE].split())


def _ask_what(session: Session, message: UserMessage) -> None:
    def choice(title: str, note: str, *, files: bool, conversation: bool) -> Choice:
        async def run(engine: Engine) -> None:
            await engine.rewind(message, files=files, conversation=conversation)
            if conversation:
                session.give_back(message.text)

        return Choice(title, partial(session.submit, Submission("/rewind", run)), note=note)

    choices = [
        choice("Both", "the files and the conversation", files=True, conversation=True),
        choice("Conversation only", "the files stay as they are", files=False, conversation=True),
        choice("Files only", "the model keeps what was said, and is told", files=True, conversation=False),
    ]
    session.screen.open(Picker(session.screen, f"What goes back to before “{_title(message)}”?", choices))
