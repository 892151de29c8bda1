"""Skills: the model is told their names and descriptions, and reads the rest on demand. A skill grants nothing."""

import os
import re
from collections.abc import Iterable

from msgspec import Struct

from moh.policy.judge import Policy
from moh.supervisor.agent.front_matter import front_matter
from moh.supervisor.agent.guidance import LeftOut, folders_down_to, read_guidance
from moh.supervisor.conversations.events import Notice
from moh.supervisor.conversations.journal import Journal
from moh.supervisor.settings.skills import SKILL_FILE, skill_folders
from moh.supervisor.settings.values import Settings

# In characters.
LONGEST_DESCRIPTION = 1024
LONGEST_LIST = 24_000
_NAME = re.compile(r"[\w-]{1,64}")
_HEADING = """\
# Skills
When a task fits one, first read its file and follow it. Paths in it start from its folder. A skill grants nothing."""


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: str  # Of its SKILL.md.
    is_listed: bool  # Whether the model is told of it. If not, it is only a slash command.


def find_skills(settings: Settings, policy: Policy, journal: Journal) -> dict[str, Skill]:
    """By name. Of two with one name, the one nearest to the working folder counts, and the home's come last."""
    roots = folders_down_to(settings.cwd, settings.project)[::-1] if settings.project_guidance else []
    found = [(folder, settings.project) for root in roots for folder in skill_folders(root)]
    found += [(folder, os.path.realpath(folder)) for folder in settings.home_skills]
    skills: dict[str, Skill] = {}
    for folder, bounds in found:
        path = f"{folder}/{SKILL_FILE}"
        try:
            skill = _skill(path, read_guidance(policy, journal.redactor, path, bounds))
        except LeftOut as why:
            journal.record(Notice(f"the skill {path.removeprefix(f'{settings.project}/')} is left out: {why}"))
        else:
            skills.setdefault(skill.name, skill)
    return skills


def _skill(path: str, text: str) -> Skill:
    fields, body = front_matter(text)
    names = (fields.get("name", ""), os.path.basename(os.path.dirname(path)))
    if not (name := next(filter(_NAME.fullmatch, names), None)):
        raise LeftOut("its name must be at most 64 letters, digits and hyphens")
    if not (description := fields.get("description") or body.strip().partition("\n")[0].lstrip("# ")):
        raise LeftOut("it is empty")
    is_listed = fields.get("disable-model-invocation", "").lower() != "true"
    return Skill(name, description[:LONGEST_DESCRIPTION], path, is_listed)


def skills_section(skills: Iterable[Skill]) -> str:
    """For the system prompt. With very many skills, each description is shortened."""
    if not (listed := [skill for skill in skills if skill.is_listed]):
        return ""
    room = LONGEST_LIST // len(listed)
    return "\n".join([_HEADING, *(f"- {skill.name} ({skill.path}): {skill.description[:room]}" for skill in listed)])
