"""Reading a record that was made while the project's folder had another path."""

import os

from msgspec import Struct, structs

from moh.policy.fence import within
from moh.worker.record.undolog import Change, Header, LeftAlone, Line, Move, Outside, Refs, Staged, Unlocked

_PATH_FIELDS: dict[type[Line], tuple[str, ...]] = {
    Move: ("old", "new"),
    Refs: ("git_dir",),
    Staged: ("index",),
    **dict.fromkeys((Change, Outside, Unlocked, LeftAlone), ("path",)),
}


class Project(Struct, frozen=True):
    path: str
    identity: str


class Relocation:
    """Takes a log's lines in order. Each header says where the project was for the lines after it."""

    def __init__(self, project: Project) -> None:
        self._project, self._was_at = project, project.path

    def apply(self, line: Line) -> Line:
        if isinstance(line, Header):
            self._was_at = line.roots[0] if line.identity == self._project.identity else self._project.path
            roots, git_dirs = (tuple(map(self._now, paths)) for paths in (line.roots, line.git_dirs))
            return structs.replace(line, roots=roots, git_dirs=git_dirs)
        if self._was_at == self._project.path:
            return line
        paths = {name: os.fsdecode(getattr(line, name)) for name in _PATH_FIELDS.get(type(line), ())}
        return structs.replace(line, **{name: os.fsencode(self._now(path)) for name, path in paths.items()})

    def _now(self, path: str) -> str:
        return self._project.path + path.removeprefix(self._was_at) if within(path, self._was_at) else path
