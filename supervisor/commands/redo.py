"""`moh redo`: take back an undo."""

from argparse import Namespace
from contextlib import closing

from moh.supervisor.commands.undo import report
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.project_lock import ProjectLock
from moh.supervisor.sandbox.undo import UndoStore
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import find_project, working_folder


def main(args: Namespace) -> int:
    cwd = working_folder(args.cwd)
    project = find_project(cwd)
    with closing(ProjectLock(state := folders().state, project)):
        turns = UndoStore(state, project).redo()
        if not turns:
            raise Failure(f"there is no undo to take back in {project}.")
        return report(turns, project, cwd)
