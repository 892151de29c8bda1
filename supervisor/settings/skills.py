"""Where skills lie, and opening those of the home for reading.

Guarantees: only a skill's own folder is opened. It is never one that holds the home or moh's own files, one that a
link in the project chose, or one whose opening would beat a deny or an ask.
"""

import os
from collections.abc import Iterator, Sequence
from glob import escape as glob_escape
from glob import glob

from msgspec.structs import astuple

from moh.policy.fence import Fence, within
from moh.policy.globs import Glob, escape
from moh.policy.paths import PathRules
from moh.policy.patterns import Paths
from moh.policy.rules import Effect, Origin, Rule
from moh.supervisor.settings.project import upwards
from moh.supervisor.settings.values import Folders

SKILL_FILE = "SKILL.md"
SKILL = "skill"  # The source of the rules that are made here.
MOST_SKILLS = 200  # Under one root.
_PLACES = (".agents/skills", ".claude/skills")


def skill_folders(root: str) -> list[str]:
    """Those of a project's folder, or of the home."""
    files = (file for place in _PLACES for file in sorted(glob(f"{glob_escape(root)}/{place}/*/{SKILL_FILE}")))
    return list(map(os.path.dirname, files))[:MOST_SKILLS]


def home_skills(fence: Fence, own: Folders, rules: Sequence[Rule]) -> Iterator[tuple[str, Rule]]:
    """Each folder that may be opened, with the rule that allows reading it."""
    limits = [rule for rule in rules if rule.tool == "read" and rule.effect.restricts]
    narrower = PathRules((), fence).narrower
    for folder in skill_folders(fence.home):
        real = os.path.realpath(folder)
        if any(within(private, real) for private in (fence.home, *astuple(own))) or _meets(fence.project, folder):
            continue
        files = Paths("root", real.lstrip("/"), Glob((), deep=True))
        rule = Rule(Effect.ALLOW, f"read:{escape(real)}/**", SKILL, Origin.USER, "read", files)
        if not any(narrower(rule, limit) for limit in limits):
            yield folder, rule


def _meets(project: str, path: str) -> bool:
    """Whether the way to an existing path leads through the project, where commands can change links."""
    for part in upwards(path):
        parent = os.path.realpath(os.path.dirname(part))
        if within(parent, project) or within(os.path.realpath(part), project):
            return True
        if os.path.islink(part) and _meets(project, os.path.join(parent, os.readlink(part))):
            return True
    return False
