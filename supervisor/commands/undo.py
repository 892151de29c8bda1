"""`moh undo`: take back what a turn changed. It reads no settings, so it works when a turn has broken them."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress

from moh.supervisor.agent.opening import opening
from moh.supervisor.conversations import changes, layout, store
from moh.supervisor.conversations.events import Undone
from moh.supervisor.conversations.log import Log
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.project_lock import ProjectLock
from moh.supervisor.sandbox.undo import RECORD_GONE, UndoStore
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import find_project, working_folder
from moh.supervisor.settings.system import SYSTEM_POLICY, read_policy
from moh.supervisor.terminal import one_line, tell_at_exit

_SHOWN = 50


def main(args: Namespace) -> int:
    state = folders().state
    cwd = working_folder(_remake_removed_project(state, args.cwd or os.environ.get("PWD", "")) or args.cwd)
    project = find_project(cwd)
    with closing(ProjectLock(state, project)):
        chosen = store.find(state, project, args.query, commands=True) if args.query else None
        undo_store = UndoStore(state, project)
        turns = undo_store.undo(chosen.id if chosen else None, since=0 if args.all else None)
        if not turns and chosen:
            raise undo_store.nothing_to("undo in that conversation", chosen.path)
        if not turns:
            raise undo_store.nothing_to(f"undo in {project}")
        code = report(turns, project, cwd)
        if args.all:
            logs = (log for log in store.every_log(state, project, None) if layout.id_of(log) == turns[0].conversation)
            if any(map(undo_store.has_lost_changes, logs)):
                raise Failure(RECORD_GONE)
        return code


def _remake_removed_project(state: str, named: str) -> str | None:
    """In YOLO a command can remove the project's own folder, and the undo's worker writes only inside that."""
    with suppress(OSError):
        if os.path.isdir(UndoStore(state, project := os.path.realpath(named)).folder):
            os.mkdir(project, 0o700)
            return project
    return None


def report(turns: list[Undone], project: str, cwd: str) -> int:
    """Tells the person, and leaves a log for `moh audit`. Returns the exit code."""
    with closing(Log.create(folders().state, project, secrets=())) as log:
        log.append(opening(log.id, project, cwd))
        for turn in turns:
            log.append(turn)
    with suppress(Failure):  # A broken policy stops runs, and must not hide what an undo has done.
        if read_policy(SYSTEM_POLICY).syslog:
            log.send_hash_to_syslog()
    tell_at_exit(f"moh: last hash {log.last_hash}")
    for turn in turns:
        for line in _lines(turn):
            print(one_line(line))
    if any(turn.left and not turn.redo for turn in turns):
        print("Another `moh undo` does not try these again. It goes on to the turn before.")
    return 1 if any(turn.left for turn in turns) else 0


def _lines(turn: Undone) -> Iterator[str]:
    done = "Redid a turn" if turn.redo else "Undid a turn"
    done += f": “{turn.quote}”." if turn.quote else "."
    yield done if turn.files else f"{done} No file changed."
    for file in turn.files[:_SHOWN]:
        yield f"  {file.kind:<8}{changes.name_of(file)}"
    if more := len(turn.files[_SHOWN:]) + turn.more:
        yield f"  and {more:,} more"
    for left in turn.left:
        yield f"  {'left':<8}{left.path}: {left.why}"
