"""What a message brings along: the skill that `/name` names, and each `@path`. They are read through the gate."""

import errno
import os
import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from moh.supervisor.agent.skills import Skill
from moh.supervisor.agent.tools.files import Read
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.conversations.events import Notice
from moh.supervisor.gate.facts import absolute
from moh.supervisor.gate.step import Step, StepFailed

MOST_MENTIONS = 20
_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)
_MENTION = re.compile(
    r"""
    ^[ \t]*(?P<fence>```|~~~)(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)  # Code and decorators are passed over.
    | `[^`\n]*`
    | ^[ \t]*@[\w.]+(?:\(.*)?(?=\n(?:[ \t]*@.*\n){0,9}[ \t]*(?:def|class|async|export|public|private)\ )
    | (?<![^\s(\[{"'])@(?:"(?P<quoted>[^"\n]+)"|(?P<bare>(?:\\\ |\S)+))
    """,
    re.MULTILINE | re.VERBOSE,
)
_AFTER_PATH = re.compile(r"""(?:[.,;:!?)\]}"']|['’]s|[:#]L?\d{1,9}(?:-L?\d{1,9})?)\Z""")  # Such as a line's number.
_LIKE_A_FILE = re.compile(r"[^@(]*/[^/@(]*\.[A-Za-z]\w*")
_LONGEST_PATH = 4096
_MOST_ENDINGS = 5
_UNSEEN = (os.strerror(errno.ENOENT), os.strerror(errno.EACCES))  # With namespaces, and without.


class UseSkill(Tool, frozen=True):
    """The person's slash command for a skill. The model has no such tool: it reads the file."""

    name = "skill"

    path: str
    arguments: str

    def summary(self) -> str:
        return self.path

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        read = await Read(self.path).perform(context, step)
        step.explain("Follow this skill now. What follows its name in the person's message is its input.")
        return replace(read, output=read.output.replace("$ARGUMENTS", self.arguments))


class ReadInTmp(Read, frozen=True):
    """A mention of a file that is in the person's /tmp."""

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        try:
            return await super().perform(context, step)
        except StepFailed as failure:
            if not str(failure).endswith(_UNSEEN):
                raise
            raise StepFailed("the sandbox has a /tmp of its own. Copy the file into the project to attach it") from None


def attachments(text: str, skills: Mapping[str, Skill], cwd: str, home: str) -> Iterator[Tool | Notice]:
    """The calls that the message asks for, and what the person should know of those that are not made."""
    if (command := _COMMAND.fullmatch(text)) and (skill := skills.get(command[1])):
        yield UseSkill(skill.path.removeprefix(f"{cwd}/"), command[2] or "")
    for count, (path, exists) in enumerate(_mentions(text, cwd, home)):
        if count == MOST_MENTIONS:
            yield Notice(f"only the first {MOST_MENTIONS} mentions of a message are attached")
            return
        if path.startswith("/tmp/"):  # The jail's /tmp is not the one that this process sees.
            yield ReadInTmp(path) if exists else Read(path)
        else:
            yield Read(path) if exists else Notice(f"@{path} is not attached: there is no such file")


def _mentions(text: str, cwd: str, home: str) -> Iterator[tuple[str, bool]]:
    """Each path once, and whether it exists. A word that names no file, and looks like none, is just a word."""
    seen = set()
    for found in _MENTION.finditer(text) if "@" in text else ():
        written = found["quoted"] or (found["bare"] or "").replace("\\ ", " ")
        if len(written) > _LONGEST_PATH or not (written in (".", "./") or re.search(r"\w", written)):
            continue
        spellings = list(_without_endings(written))
        existing = next((path for path in spellings if os.path.lexists(absolute(path, cwd, home))), None)
        path = existing or spellings[-1]
        if path not in seen and (existing or _LIKE_A_FILE.fullmatch(path)):
            seen.add(path)
            yield path, existing is not None


def _without_endings(path: str) -> Iterator[str]:
    """The word, and then the word without more and more of the punctuation after it."""
    for _ in range(_MOST_ENDINGS):
        yield path
        if not (ending := _AFTER_PATH.search(path, 1)):
            return
        path = path[: ending.start()]
