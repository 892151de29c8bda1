"""Finding the repositories that a turn changed or made, and telling whether their state has changed since."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from moh.policy.fence import within
from moh.worker.process.trees import tree
from moh.worker.record import git, states
from moh.worker.record.states import State, same
from moh.worker.record.undolog import Move
from moh.worker.undo.recorded import Generation, PathEdit

_GIT_STATE = re.compile(r"/(?:HEAD|objects|refs|packed-refs)(?=/|\Z)")


def bare_changed_by(generation: Generation) -> set[str]:
    """The bare repositories whose objects or refs the generation changed, under each name that it gave them."""
    names: dict[str, list[str]] = {}  # By the present one.
    for step in generation.steps:
        if isinstance(step, Move):
            names = _renamed(step, names)
        elif not generation.git_dir_of(step.path):
            for found in _GIT_STATE.finditer(step.path):
                names.setdefault(folder := step.path[: found.start()], [folder])
    return {name for path in names if git.is_repository(path) for name in names[path]}


def bare_in(folder: str, paths: list[str]) -> set[str]:
    """The repositories at or under the folder that now hold any of these paths."""
    above: set[str] = set()
    for path in paths:
        while within(path := os.path.dirname(path), folder) and path not in above:
            above.add(path)
    return set(filter(git.is_repository, above))


def is_as_left(generation: Generation, edit: PathEdit, state: State | None, content: bytes | None) -> bool:
    """Whether a file in this state is as the edit left it. A refreshed index still is."""
    if edit.foreign:
        return False
    git_dir = generation.git_dir_of(edit.path)
    return same(state, edit.after) or bool(
        git_dir and git.is_index(edit.path, git_dir) and git.stage_the_same(content, generation.index_as_left(edit))
    )


def changed_since(generation: Generation) -> set[str]:
    """The git folders that someone else has changed, during the turn or after it."""
    changed: set[str] = set()
    moved: list[str] = []
    later: dict[str, PathEdit] = {}  # For each path, the edit that comes next in time.
    for step in reversed(generation.steps):
        if isinstance(step, Move):
            moved += map(os.fsdecode, (step.old, step.new))
            continue
        git_dir = generation.git_dir_of(step.path)
        if not git_dir or git_dir in changed or git.is_object(step.path, git_dir):
            continue
        if any(within(step.path, path) for path in moved):  # It cannot be looked at where it was.
            continue
        if not any(is_as_left(generation, step, *found) for found in _next_states(generation, step, later)):
            changed.add(git_dir)
        later[step.path] = step
    known = generation.header.git_dirs if generation.header else ()
    for git_dir, digest in generation.refs.items():
        if not any(within(git_dir, path) for path in moved) and git.refs_digest(git_dir, known) != digest:
            changed.add(git_dir)
    for index, copy in generation.staged.items():
        is_in_place = not any(within(index, path) for path in moved)
        if is_in_place and (git_dir := generation.git_dir_of(index)) and not _stages_the_same(index, copy):
            changed.add(git_dir)
    return changed


def _stages_the_same(index: str, copy: str) -> bool:
    contents = []
    with suppress(OSError):
        for path in (index, copy):
            with states.opened(path, status := os.lstat(path)) as fd:
                contents.append(os.read(fd, status.st_size))
        return contents[0] == contents[1] or git.stage_the_same(*contents)
    return False


class NewRepository(Struct, frozen=True):
    names: list[str]  # Each path that its git folder has had. The last is the present one.
    extras: list[os.DirEntry[str]]  # What it holds that the generation did not put there.


def made_by(generation: Generation) -> list[NewRepository]:
    names: dict[str, list[str]] = {}  # By the present one.
    made: set[str] = set()  # The paths that it wrote.
    new: set[str] = set()  # Those of them that had no file.
    for step in generation.steps:
        if isinstance(step, PathEdit):
            if git_dir := generation.git_dir_of(step.path):
                made.add(step.path)
                if step.after and not step.change.before:
                    new.add(step.path)
                    is_new_folder = step.path == git_dir and step.after.is_folder
                    if is_new_folder or {f"{git_dir}/HEAD", f"{git_dir}/objects"} <= new:  # Or in one that was there.
                        names.setdefault(git_dir, [git_dir])
        elif step.state.is_folder:
            made, new = {_after(step, path) for path in made}, {_after(step, path) for path in new}
            names = _renamed(step, names)
        else:
            made.add(os.fsdecode(step.new))
    return [
        NewRepository(names[path], [entry for entry in tree(path, skip_unreadable=True) if entry.path not in made])
        for path in names
    ]


def _renamed(move: Move, names: dict[str, list[str]]) -> dict[str, list[str]]:
    return {(now := _after(move, path)): each if now == path else [*each, now] for path, each in names.items()}


def _after(move: Move, path: str) -> str:
    old = os.fsdecode(move.old)
    return os.fsdecode(move.new) + path[len(old) :] if within(path, old) else path


def _next_states(
    generation: Generation, edit: PathEdit, later: dict[str, PathEdit]
) -> Iterator[tuple[State | None, bytes | None]]:
    """How the path was next found: by moh's next edit of it, or now."""
    if following := later.get(edit.path):
        yield following.change.before, None
        yield following.change.before, generation.old_content(following)
    elif status := states.status_of(edit.path):
        yield states.examine(edit.path, status)
    else:
        yield None, None
