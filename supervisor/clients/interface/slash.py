"""What a submitted line means: a slash command, a `!command`, or a message for the model."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from moh.policy.verdicts import Level
from moh.supervisor.clients.interface import going_back, pages, reader
from moh.supervisor.clients.interface.picker import Choice, Picker
from moh.supervisor.clients.interface.session import Session, Submission
from moh.supervisor.conversations.store import conversations
from moh.supervisor.errors import UsageError
from moh.supervisor.providers.model import EFFORTS
from moh.supervisor.terminal import one_line

if TYPE_CHECKING:
    from moh.supervisor.agent.engine import Engine

_SLASH = re.compile(r"/([\w-]*)(?:\s+(.*))?", re.DOTALL)  # So `/etc/hosts is wrong` is a message.


class SlashCommand(Struct, frozen=True):
    name: str
    argument: str
    summary: str
    run: Callable[[Session, Engine, str], Awaitable[None] | None]
    waits: bool = False  # Whether it waits for the running turn to end. Only then may `run` be async.


def _new(session: Session, engine: Engine, _: str) -> None:
    session.switch(None)


def _resume(session: Session, engine: Engine, query: str) -> None:
    def choose(chosen: str) -> None:
        session.submit(_submission(f"/resume {chosen}", lambda engine: session.switch(chosen), leaves=True))

    saved = conversations(session.settings.folders.state, session.settings.project)
    if not saved:
        raise UsageError("this project has no saved conversation yet.")
    choices = [Choice(one.title, partial(choose, one.id), one.updated, id=one.id) for one in saved]
    session.offer(Picker(session.screen, "Open a conversation", choices, query))


def _model(session: Session, engine: Engine, provider: str) -> None:
    if provider:
        session.use_model(engine, provider)
        session.transcript.say(f"the model is now {engine.route}")
        return
    yours = ", ".join(endpoint.name for endpoint in session.settings.endpoints)
    session.transcript.say(
        f"the model is {engine.route or 'not chosen'}. /model ENDPOINT/MODEL changes it; /manual models lists services."
        + (f" Your endpoints: {yours}." if yours else "")
    )


def _effort(session: Session, engine: Engine, effort: str) -> None:
    if effort:
        engine.set_effort(None if effort.lower() == "default" else effort.lower())
    choices = "" if effort else f". /effort takes {', '.join(EFFORTS)} or default."
    session.transcript.say(f"the effort is {engine.effort or 'the default of the model'}{choices}")


async def _compact(session: Session, engine: Engine, focus: str) -> None:
    await engine.compact(focus)


async def _plan(session: Session, engine: Engine, text: str) -> None:
    engine.set_planning(text.lower() != "off")
    if text.lower() not in ("", "on", "off"):
        await session.turn(text, engine)


def _rules(session: Session, engine: Engine, _: str) -> None:
    lines = [f"{rule.effect:<6} {one_line(rule.text)}  ({one_line(rule.source)})" for rule in engine.rules]
    session.transcript.say("\n".join(lines) or "no rules are in force. /manual permissions says what asks by default.")


def _level(session: Session, engine: Engine, name: str) -> None:
    levels = [level for level in Level if level not in session.settings.forbidden_levels]
    if name.lower() not in levels:
        raise UsageError(f"/level takes one of: {', '.join(levels)}.")
    session.level_selector.select(Level(name.lower()))


def _manual(session: Session, engine: Engine, page: str) -> None:
    session.screen.open(reader.manual(pages.find(page or "getting-started"), session.screen.close))


COMMANDS = (
    SlashCommand("new", "", "start a new conversation", _new, waits=True),
    SlashCommand("resume", "[TEXT]", "open a saved conversation", _resume, waits=True),
    SlashCommand("diff", "[--turn] [--stat]", "read what this conversation changed", going_back.diff, waits=True),
    SlashCommand("undo", "[--all]", "take back the last turn's changes, or all", going_back.undo, waits=True),
    SlashCommand("redo", "", "take back an undo", going_back.redo, waits=True),
    SlashCommand("rewind", "[TEXT]", "go back to an earlier message", going_back.rewind, waits=True),
    SlashCommand("plan", "[TEXT|off]", "only look until you accept a plan", _plan, waits=True),
    SlashCommand("model", "[ENDPOINT/MODEL]", "show or change the model", _model, waits=True),
    SlashCommand("effort", "[EFFORT]", "show or change how hard the model reasons", _effort),
    SlashCommand("compact", "[FOCUS]", "summarise the older messages now", _compact, waits=True),
    SlashCommand("rules", "", "list the rules in force", _rules),
    SlashCommand("level", "LEVEL", "go straight to a caution level", _level),
    SlashCommand("manual", "[PAGE]", "read the manual", _manual),
    SlashCommand("help", "", "all keys and commands", lambda session, engine, _: _manual(session, engine, "keys")),
    SlashCommand("quit", "", "leave moh", lambda session, engine, _: session.quit()),
)
_ALIASES = {"exit": "quit", "clear": "new", "sessions": "resume"}


def _starting(name: str, commands: Iterable[SlashCommand]) -> list[SlashCommand]:
    return [command for command in commands if command.name.startswith(name)]


def _skills(session: Session) -> list[SlashCommand]:
    """A skill cannot take the name of one of moh's own commands."""
    taken = {*_ALIASES, *(command.name for command in COMMANDS)}
    skills = session.engine.skills.values() if session.engine else ()
    return [
        SlashCommand(skill.name, "[TEXT]", skill.description, partial(_use_skill, skill.name))
        for skill in skills
        if skill.name not in taken
    ]


def _use_skill(name: str, session: Session, engine: Engine, argument: str) -> None:
    _send(session, f"/{name} {argument}".rstrip())


def _send(session: Session, text: str) -> None:
    session.submit(Submission(text, partial(session.turn, text.strip()), message=text.strip()))


def candidates(session: Session, text: str) -> list[SlashCommand]:
    """The commands that this text names or could become."""
    found = _SLASH.fullmatch(text)
    return _starting(_ALIASES.get(found[1], found[1]), [*COMMANDS, *_skills(session)]) if found else []


def _named(session: Session, name: str) -> SlashCommand:
    """A whole name comes first, then the start of one of moh's own, then the start of a skill's."""
    skills, meant = _skills(session), _ALIASES.get(name, name)
    exact = [command for command in (*COMMANDS, *skills) if command.name == meant]
    matches = exact or _starting(meant, COMMANDS) or _starting(meant, skills)
    if len(matches) != 1:
        known = ", ".join(f"/{command.name}" for command in matches or COMMANDS)
        raise UsageError(f"/{name} is not a command. Try {known}, or start with a space to send it as it is.")
    return matches[0]


def _submission(text: str, action: Callable[[Engine], Awaitable[None] | None], *, leaves: bool = False) -> Submission:
    async def run(engine: Engine) -> None:
        if work := action(engine):
            await work

    return Submission(text, run, leaves=leaves)


def submit(session: Session, text: str) -> None:
    if found := _SLASH.fullmatch(text):
        if session.engine is None and not candidates(session, text):  # It may be a skill, and those are not known yet.
            session.submit(_submission(text, lambda _: submit(session, text)))
            return
        command, argument = _named(session, found[1]), (found[2] or "").strip()
        if argument and not command.argument:
            raise UsageError(f"/{command.name} takes nothing after it.")
        if session.engine and not command.waits:
            command.run(session, session.engine, argument)
        else:
            leaves = command.run in (_new, _resume)
            session.submit(_submission(text, lambda engine: command.run(session, engine, argument), leaves=leaves))
    elif text.startswith("!"):
        if not text[1:].strip():
            raise UsageError("put a shell command after the !, such as !git status")
        session.submit(Submission(text, lambda engine: engine.command(text[1:].strip())))
    else:
        _send(session, text)
