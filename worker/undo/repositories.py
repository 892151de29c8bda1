"""Telling whether git's state has changed since a turn. If it has, none of it is taken back."""

import os
from collections.abc import Iterator
from contextlib import suppress

from moh.policy.fence import within
from moh.worker.record import git, states
from moh.worker.record.states import State, same
from moh.worker.record.undolog import Move
from moh.worker.undo.recorded import Generation, PathEdit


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
