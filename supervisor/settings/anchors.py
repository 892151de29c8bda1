"""Respelling a path rule that was written for a folder above the project, so that it covers the same files."""

import re


def literal(path: str) -> str:
    """A glob that matches just this path."""
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", path)


def _glob(rule: str) -> tuple[str, str] | None:
    tool, _, glob = rule.partition(":")
    return (tool, glob) if tool in ("read", "write", "edit") and glob and not glob.startswith("~") else None


def depends_on_root(rule: str) -> bool:
    """Whether the deny would cover other files in the project if the project's root moved down."""
    found = _glob(rule)
    return found is not None and "/" in found[1].rstrip("/") and not found[1].startswith("**/")


def as_seen_from_below(rule: str, folder: str) -> list[str]:
    found = _glob(rule)
    if found is None:
        return [rule]
    tool, glob = found
    under = f"{tool}:{literal(folder.rstrip('/'))}"
    if glob.startswith("/"):
        return [rule, under + glob]
    return [f"{under}/{glob}" if "/" in glob.rstrip("/") else f"{under}/**/{glob}"]
