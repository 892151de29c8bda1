"""The names of the files that editors, hook managers, other agents and a rebase obey unasked.

Paths here are relative to the project, and begin with a slash. Case is ignored, as some file systems ignore it.
"""

import re
from functools import lru_cache

_SETTINGS = (
    r"\.husky|\.huskyrc(?:\.\w+)?|husky\.config\.c?js|\.githooks|\.pre-commit-config\.ya?ml|\.?prek\.toml"
    r"|\.lefthook(?:-local)?|(?:\.|\.config/)?lefthook(?:-local)?\.(?:ya?ml|toml|jsonc?)|\.overcommit\.yml|\.git-hooks"
    r"|\.?simple-git-hooks\.(?:json|[cm]?js)|\.vscode/(?:tasks|settings|mcp)\.json|\.run/[^/]+\.run\.xml"
    r"|\.idea/(?:runConfigurations|tools|(?:workspace|watcherTasks|startup)\.xml)"
    r"|\.mcp\.json|\.claude|\.codex|\.cursor|\.gemini"
)
# Where these are links, or hold links, what they lead to is protected too.
USUAL = (
    *(".husky", ".pre-commit-config.yaml", "lefthook.yml", ".vscode/tasks.json", ".vscode/settings.json"),
    *(".idea/runConfigurations", ".mcp.json", ".claude", ".codex", ".cursor", ".gemini"),
)
_PARENTS = r"\.vscode|\.idea|\.run|\.config"
# Packages ship such files, and no tool looks for them there.
_DEPENDENCIES = r"node_modules|bower_components|site-packages|dist-packages|vendor|\.venv|\.yarn|\.pnpm-store"

_FIRST = rf"(?is)/(?:(?P<dependencies>{_DEPENDENCIES})|{_SETTINGS})(?=/|\Z)"
# The names that can be protected for their own sake, or make a difference to the entries of their folder.
TELLING_NAMES = rf"(?is)(?:{_SETTINGS}|{_PARENTS}|\.git|moh\.json|rebase-merge)\Z"
_REBASE_FILES = ("/rebase-merge/git-rebase-todo", "/rebase-merge/strategy")
# git-lfs installs these whenever it runs. The message differs between its versions.
_LFS_HOOK = (
    r"""#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (?:echo >&2|printf >&2 "\\n%s\\n\\n") """
    r""""(?:[\w .,'/()-]|\\n)*"; exit 2; \}\ngit lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n"""
)


@lru_cache  # One file is asked about several times in a row.
def settings_root(path: str) -> str | None:
    """The protected file that this is, or the protected folder that holds it."""
    found = re.search(_FIRST, path)
    return path[: found.end()] if found and not found["dependencies"] else None


def is_in_dependencies(path: str) -> bool:
    found = re.search(_FIRST, path)
    return bool(found and found["dependencies"])


def is_parent(path: str) -> bool:
    """Whether a folder of this name makes some of the files in it protected."""
    return bool(re.search(rf"(?i)/(?:{_PARENTS})\Z", path)) and not is_in_dependencies(path)


def is_at_top(path: str) -> bool:
    return bool(re.match(_FIRST, path))


def is_rebase_file(path: str) -> bool:
    """Its to-do list, or the name of its merge strategy."""
    return path.lower().endswith(_REBASE_FILES)


def rebase_gains_no_program(path: str, old: str, new: str) -> bool:
    if path.lower().endswith("/strategy"):
        return new.strip() in ("ort", "recursive", "resolve", "octopus", "ours", "subtree")
    return _exec_lines(new) <= _exec_lines(old)


def _exec_lines(todo: str) -> set[str]:
    return {line for line in todo.split("\n") if line.lstrip().startswith(("x", "exec"))}


def is_lfs_hook(name: str, content: str) -> bool:
    """Whether this is git-lfs's own hook of that name, which only starts git-lfs."""
    found = re.fullmatch(_LFS_HOOK, content, re.ASCII)
    return bool(found and found[1] == name)
