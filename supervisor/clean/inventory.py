"""Listing what moh keeps and can do without.

Only names that moh gives are listed, and only in the folders below. So these never are: consent and remembered denies,
saved rules, MCP tools' descriptions, and the record of which secret files git tracked. Without any of them, moh would
hold commands to less than before. Nor is a folder in which the person has made a project.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from moh.supervisor.clean.uses import ProjectUses, entries_in, logs_in, modified
from moh.supervisor.conversations import layout
from moh.supervisor.gate import secret_files
from moh.supervisor.sandbox.locks import is_locked
from moh.supervisor.sandbox.project_lock import PROJECTS
from moh.supervisor.sandbox.scratch import SCRATCH_NAME, scratch_parent
from moh.supervisor.settings.values import Folders

DISCARDED = ".moh-removed-"  # Begins the name of a folder while it is being removed.
_KEY = f"[0-9a-f]{{{layout.KEY_LENGTH}}}"
_KEYED = re.compile(rf"({_KEY})(?:-mcp-[0-9a-f]+|\.agent)?(?:\.owner|\.seeds|\.draft)?")
_PROJECT_FILE = re.compile(rf"(?:{_KEY}-)?({_KEY})")
_SURVEY = re.compile(r"[0-9a-f]{64}\.folders(?:\.\d+)?")
_LONGEST_DOCTOR_SECONDS = 3600


class KeptKind(StrEnum):
    HOME = "home"
    AGENTS = "agents"  # The homes of what `moh wrap` ran.
    SERVERS = "MCP"
    UNDO = "undo"
    CONVERSATIONS = "conversations"
    OTHER = "other"


class Kept(Struct, frozen=True):
    """One file, link or tree."""

    path: str
    kind: KeptKind
    project: str | None  # Empty if nothing tells its path, and None for what belongs to no project.
    used: float  # A Unix time.
    in_use: bool


def inventory(own: Folders) -> list[Kept]:
    """Call it while starts are held back."""
    uses = ProjectUses(own.state)
    wrapped = (f"{agent.path}/homes" for agent in entries_in(f"{own.cache}/wrapped"))
    homes = {f"{own.cache}/homes": KeptKind.HOME} | dict.fromkeys(wrapped, KeptKind.AGENTS)
    undo = f"{own.state}/undo"
    found = [
        *(kept for folder, kind in homes.items() for kept in _keyed(entries_in(folder), kind, uses)),
        *_keyed([*entries_in(f"{undo}/by-folder"), *entries_in(undo)], KeptKind.UNDO, uses),
        *_conversations(own.state, uses),
        *_small_files(own.state, uses),
        *_scratch(),
        *_left_by_kills(own, [*homes, undo, own.cache, own.state, scratch_parent()], uses),
    ]
    projects = (Path(project) for project in uses.projects() if os.path.isdir(project))
    holding_projects = {str(folder) for project in projects for folder in (project, *project.parents)}
    return [kept for kept in found if kept.path not in holding_projects]


def _kept(entry: os.DirEntry[str], kind: KeptKind, keys: set[str], uses: ProjectUses) -> Kept:
    use = uses.of(keys)
    return Kept(entry.path, kind, use.project, use.time or modified(entry), use.is_running)


def _keyed(entries: list[os.DirEntry[str]], kind: KeptKind, uses: ProjectUses) -> Iterator[Kept]:
    """Homes or undo stores, with the files beside them. One that has several keys, through links, goes as a whole."""
    keys = {entry: found[1] for entry in entries if (found := _KEYED.fullmatch(entry.name))}
    targets = {
        key: os.path.basename(os.readlink(entry))
        for entry, key in keys.items()
        if entry.name == key and entry.is_symlink()
    }
    keys_of = defaultdict[str, set[str]](set)
    for key in keys.values():
        keys_of[targets.get(key, key)].add(key)
    for entry, key in keys.items():
        is_servers = kind is KeptKind.HOME and "-mcp-" in entry.name
        yield _kept(entry, KeptKind.SERVERS if is_servers else kind, keys_of[targets.get(key, key)], uses)


def _conversations(state: str, uses: ProjectUses) -> Iterator[Kept]:
    """Each log has a last use of its own."""
    for folder in entries_in(layout.all_logs(state)):
        if folder.is_dir(follow_symlinks=False):
            keys = folder.name.split("-")
            project, in_use = uses.of(keys[-1:]).project, uses.of(keys).is_running
            history = [entry for entry in entries_in(folder.path) if entry.name == layout.HISTORY]
            for file in (*logs_in(folder.path), *history):
                yield Kept(file.path, KeptKind.CONVERSATIONS, project, modified(file), in_use)


def _small_files(state: str, uses: ProjectUses) -> Iterator[Kept]:
    for file in entries_in(f"{state}/{secret_files.FOLDER}"):
        if _SURVEY.fullmatch(file.name):
            yield _kept(file, KeptKind.OTHER, {file.name[: layout.KEY_LENGTH]}, uses)
    for file in entries_in(f"{state}/{PROJECTS}"):
        if found := _PROJECT_FILE.fullmatch(file.name):
            yield _kept(file, KeptKind.OTHER, {found[1]}, uses)


def _own_folders(parent: str, name: re.Pattern[str]) -> Iterator[tuple[os.DirEntry[str], re.Match[str]]]:
    with suppress(PermissionError):  # Some machines let nobody list /tmp.
        for entry in entries_in(parent):
            with suppress(FileNotFoundError):
                found = name.fullmatch(entry.name)
                if found and entry.is_dir(follow_symlinks=False) and entry.stat().st_uid == os.geteuid():
                    yield entry, found


def _may_be_locked(path: str) -> bool:
    try:
        return is_locked(path)
    except PermissionError:  # A command has closed the folder.
        return True


def _scratch() -> Iterator[Kept]:
    makers = {folder: found["maker"] for folder, found in _own_folders(scratch_parent(), SCRATCH_NAME)}
    running = {maker for folder, maker in makers.items() if _may_be_locked(folder.path)}
    for folder, maker in makers.items():
        if maker not in running:
            yield Kept(folder.path, KeptKind.OTHER, None, modified(folder), False)


def _left_by_kills(own: Folders, parents: list[str], uses: ProjectUses) -> Iterator[Kept]:
    """By a killed `moh clean`, `moh doctor`, or editor of a message. The last two take no lock."""
    for parent in dict.fromkeys(parents):
        for folder, _ in _own_folders(parent, re.compile(rf"{re.escape(DISCARDED)}[0-9a-f]+")):
            yield Kept(folder.path, KeptKind.OTHER, None, 0, False)
    for folder, _ in _own_folders(own.cache, re.compile(r"doctor-\w{8}")):
        if modified(folder) < time.time() - _LONGEST_DOCTOR_SECONDS:
            yield Kept(folder.path, KeptKind.OTHER, None, modified(folder), False)
    for folder, _ in _own_folders(own.state, re.compile(r"draft-\w{8}")):
        if not uses.any_is_running():
            yield Kept(folder.path, KeptKind.CONVERSATIONS, None, modified(folder), False)
