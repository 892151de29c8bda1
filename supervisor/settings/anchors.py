"""Keeping a path deny on its files when it was written for a folder above the project."""

import os

from msgspec.structs import replace

from moh.policy.globs import Glob, escape
from moh.policy.patterns import Paths
from moh.policy.rules import Effect, Rule


def pinned(rule: Rule, root: str, project: str) -> list[Rule]:
    """The deny respelled from `root` with an absolute path, if moving down to `project` changes what it covers."""
    paths = rule.pattern
    if rule.effect is not Effect.DENY or not isinstance(paths, Paths) or paths.anchor == "home":
        return []
    glob = rule.text.partition(":")[2].lstrip().lstrip("/")
    if paths.anchor == "anywhere":
        # It matches at any depth already, but not the names that lead to the project.
        if not Glob(paths.glob.names[:2], deep=True).matches(os.path.relpath(project, root).split("/")):
            return []
        glob = f"**/{glob}"
    return [
        replace(
            rule,
            text=f"{rule.tool}:{escape(root.rstrip('/'))}/{glob}",
            # Not parsed from that text: a folder's name may hold what a rule may not.
            pattern=replace(paths, anchor="root", folder=os.path.join(root, paths.folder).strip("/")),
        )
    ]


def as_seen_from(project: str, rule: Rule, root: str) -> list[Rule]:
    """The rules that mean in `project` what this one means in `root`."""
    relative = isinstance(rule.pattern, Paths) and rule.pattern.anchor == "project"
    return ([] if relative else [rule]) + pinned(rule, root, project)
