"""Keeping a path deny on its files when it was written for a folder above the project, or names a link."""

import os
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from moh.policy.fence import Fence
from moh.policy.globs import Glob, escape, split_literal
from moh.policy.patterns import Paths
from moh.policy.rules import Rule, folders_of


def pinned(rule: Rule, root: str, project: str) -> list[Rule]:
    """A deny or an ask, respelled from `root` as an absolute path, if it would mean something else in `project`."""
    paths = rule.pattern
    if not rule.effect.restricts or not isinstance(paths, Paths) or paths.anchor == "home":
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


def behind_links(rules: Iterable[Rule], fence: Fence) -> Iterator[Rule]:
    """Each deny or ask whose path leads through a link, respelled for the target: commands are judged by real paths.

    Only the names before the first wildcard are followed. A glob for any depth is tried at the project's root.
    """
    resolve = cache(os.path.realpath)
    for rule in rules:
        if not rule.effect.restricts or not isinstance(paths := rule.pattern, Paths):
            continue
        if paths.anchor == "anywhere":
            paths = Paths("project", *split_literal(Glob(paths.glob.names[1:], deep=True)))
        for named in folders_of(paths, fence):
            target = resolve(named)
            # A link to /dev/null is how a file is turned off, and no command runs without that.
            if target != named and not target.startswith("/dev/"):
                text = f"{rule.tool}:{os.path.join(escape(target), *paths.glob.names)}"
                yield replace(rule, text=text, pattern=Paths("root", target.lstrip("/"), paths.glob))
