"""Protecting a bare repository in the project as a nested one is. Only a folder's entries tell that it is one.

Guarantees: no command gives a bare repository a hook or a setting that names a program, whether it writes those
first or last.
"""

import os
import re
import stat

from moh.policy import gitconfig
from moh.policy.access import File, FilePolicy, Use, arms_nested
from moh.worker.process.trees import tree
from moh.worker.record.git import is_repository
from moh.worker.record.states import has_writer

_MARKS = ("head", "objects", "refs", "commondir")
_OBEYED = re.compile(r"(?i)/(?=(?:config|config\.worktree|commondir)\Z|hooks(?:/|\Z))")
_MAX_CONFIG = 1 << 20


def may_arm(path: str) -> bool:
    """By the name alone. After a yes, `would_arm` decides."""
    return path.rpartition("/")[2].lower() in _MARKS or bool(_OBEYED.search(path))


def would_arm(policy: FilePolicy, use: Use, file: File) -> bool:
    folder, _, name = file.path.rpartition("/")
    is_new_mark = name.lower() in _MARKS and use not in (Use.READ, Use.REMOVE, Use.ALTER)
    if is_new_mark and _rivals_dot_git(policy, use, folder, name):
        return True
    completes = is_new_mark and is_repository(folder, name.lower()) and policy.guards_bare(folder)
    if completes and (name.lower() == "commondir" or _is_armed(folder)):
        return True
    if use in (Use.READ, Use.REROUTE) or not (folder := holding(policy, file.path) or ""):
        return False
    return arms_nested(use, File(f"/.git{file.path.removeprefix(folder)}", file.kind))


def _rivals_dot_git(policy: FilePolicy, use: Use, folder: str, name: str) -> bool:
    """Were `.git` damaged, a HEAD beside it could make git take the work tree for a bare repository."""
    dot_git = File(f"{folder}/.git")
    if not (policy.fence.git_obeys(dot_git.path) and policy.denial(Use.REMOVE, dot_git)):
        return False
    is_head = name == "HEAD" and use is not Use.MAKE_FOLDER
    return (is_head or is_repository(folder, name.lower())) and f"{folder}/{name}" not in policy.bounds.granted


def holding(policy: FilePolicy, path: str) -> str | None:
    """The bare repository whose configuration or hook this is."""
    for found in _OBEYED.finditer(path):
        if is_repository(folder := path[: found.start()]) and policy.guards_bare(folder):
            return folder
    return None


def is_head_of_armed(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return name.lower() == "head" and is_repository(folder) and _is_armed(folder)


def _is_armed(folder: str) -> bool:
    hooks = f"{folder}/hooks"
    if os.path.lexists(f"{folder}/commondir") or os.path.islink(hooks):
        return True
    if os.path.isdir(hooks) and not all(entry.name.endswith(".sample") for entry in tree(hooks)):
        return True
    return not all(_is_inert(f"{folder}/{name}") for name in ("config", "config.worktree"))


def _is_inert(config: str) -> bool:
    """It must also stay so: a command may hold it open, or know it by another name."""
    try:
        status = os.lstat(config)
    except FileNotFoundError:
        return True
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or has_writer(config):
        return False
    with open(config, newline="", errors="surrogateescape") as file:
        text = file.read(_MAX_CONFIG)
    return len(text) < _MAX_CONFIG and gitconfig.only_adds_inert("", text)
