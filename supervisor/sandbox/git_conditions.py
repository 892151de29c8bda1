"""The conditions of `includeIf`. moh needs them to find git's ignore file, and where a credential may go."""

import os
import re
from collections.abc import Sequence

from moh.policy.fence import within


def _fixed_part(pattern: str) -> str:
    """The folders before the first wildcard."""
    return re.split(r"[*?\[\\]", pattern)[0].rpartition("/")[0]


def of_include(key: str, file: str) -> str:
    """The condition of a setting in this file, for real paths, which are the only ones that commands have."""
    condition, folder = key.partition(".")[2].rpartition(".")[0], os.path.dirname(os.path.realpath(file))
    kind, colon, pattern = condition.partition(":")
    if not kind.startswith("gitdir"):
        return condition
    pattern = folder + pattern[1:] if pattern.startswith("./") else os.path.expanduser(pattern)
    if pattern.startswith("/") and (fixed := _fixed_part(pattern)):
        pattern = os.path.realpath(fixed).rstrip("/") + pattern.removeprefix(fixed)
    return kind + colon + pattern


def may_hold(condition: str, folders: Sequence[str]) -> bool:
    """For some repository in one of these folders."""
    kind, _, pattern = condition.partition(":")
    if not (kind.startswith("gitdir") and pattern.startswith("/")):
        return True
    fixed = _fixed_part(pattern).lower() or "/"
    return any(within(folder.lower(), fixed) or within(fixed, folder.lower()) for folder in folders)


def holds(condition: str, git_dirs: Sequence[str], remotes: Sequence[str]) -> bool:
    """For the project's own repository, on some branch. A pattern with brackets is taken not to match."""
    kind, _, pattern = condition.partition(":")
    if kind == "hasconfig":
        return any(_matches(pattern.removeprefix("remote.*.url:"), address) for address in remotes)
    if kind not in ("gitdir", "gitdir/i"):
        return kind in ("", "onbranch")
    pattern = ("" if pattern.startswith("/") else "**/") + pattern + ("**" if pattern.endswith("/") else "")
    return any(_matches(pattern, folder, re.IGNORECASE if kind == "gitdir/i" else 0) for folder in git_dirs)


def _matches(pattern: str, text: str, flags: int = 0) -> bool:
    wildcards = {"**/": "(?:.*/)?", "/**": "/.*", "**": "[^/]*", "*": "[^/]*", "?": "[^/]"}
    pattern = re.sub(r"(?<![^/])(?:\*\*/)+", "**/", re.sub(r"\*{3,}", "**", pattern))  # More of them add only time.
    parts = re.split(r"((?<![^/])\*\*/|/\*\*\Z|\*\*?|\?)", pattern)
    return bool(re.fullmatch("".join(wildcards.get(part) or re.escape(part) for part in parts), text, flags))
