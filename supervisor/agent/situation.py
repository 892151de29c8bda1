"""The facts that the model is told of its situation: the date, the git branch, the level and the rules."""

import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from moh.policy.rules import Rule
from moh.policy.verdicts import Level
from moh.supervisor.sandbox.textfile import read_text

LONGEST_RULES = 2_000  # Characters.
_LEVELS: dict[str, str] = {
    Level.NORMAL: "what no rule allows asks, but for reading the project",
    Level.AUTO_ACCEPT: "commands and edits inside the project run unasked",
    Level.YOLO: "no questions and no fence; denies still hold",
}


def spelled_rules(rules: Iterable[Rule]) -> tuple[str, ...]:
    return tuple(f"{rule.effect} {rule.text}" for rule in rules)


def facts(time: datetime, branch: str | None, level: str, rules: Iterable[str]) -> dict[str, str]:
    """By their labels."""
    listed = "; ".join(sorted(set(rules), reverse=True))  # The denies come first, in case the list is cut.
    if len(listed) > LONGEST_RULES:
        listed = f"{listed[:LONGEST_RULES].rpartition('; ')[0]}; and more"
    return {
        "Date": time.astimezone().date().isoformat(),
        "Git branch": branch or "none",
        "Level": f"{level} ({_LEVELS[level]})" if level in _LEVELS else "not set",
        "Rules": listed or "none",
    }


def system_name() -> str:
    release = re.search(r'^PRETTY_NAME="?([^"\n]{1,80})', read_text("/etc/os-release"), re.MULTILINE)
    return f"{release[1] if release else 'Linux'}, {os.uname().machine}"


def git_branch(git_dirs: Sequence[str]) -> str | None:
    """Of a fence's git folders, the project's is the first, or the second in a linked work tree."""
    linked = [folder for folder in git_dirs[1:2] if os.path.exists(f"{folder}/commondir")]
    if not (folders := linked or git_dirs):
        return None
    found = re.fullmatch(r"ref: refs/heads/([^\s.]\S{0,200})\s*", read_text(f"{folders[0]}/HEAD", 300))
    return found[1] if found else None
