"""`moh diff`: what a conversation changed, as a patch."""

import sys
from argparse import Namespace
from contextlib import closing

from moh.supervisor.conversations import store
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.project_lock import ProjectLock
from moh.supervisor.sandbox.undo import WHY_GONE, UndoStore
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import find_project
from moh.supervisor.terminal import tell, visible
from moh.worker.protocol.undo import NOT_SHOWN


def main(args: Namespace) -> int:
    state, project = folders().state, find_project(args.cwd or ".")
    chosen = store.find(state, project, args.query, commands=True) if args.query else store.latest_run(state, project)
    if chosen is None:
        tell(f"moh: nothing has been run in {project}.")
        return 0
    with closing(ProjectLock(state, project)):
        undo_store = UndoStore(state, project)
        patch = undo_store.diff(chosen.id, last_turn=args.turn, stat=args.stat)
        is_partial = not (args.turn and patch) and undo_store.has_lost_changes(chosen.path)
    if not (patch or is_partial):
        tell(f"moh: no changes{'' if args.stat else ' to files that git would track'} from {chosen.id}.")
    sys.stdout.buffer.write(visible(patch.decode(errors="backslashreplace")).encode() if sys.stdout.isatty() else patch)
    if is_partial:
        raise Failure(f"the record of {'earlier' if patch else 'the'} changes from {chosen.id} is gone: {WHY_GONE}.")
    if patch.startswith(NOT_SHOWN):
        raise Failure("some changes cannot be shown. The first lines name them.")
    return 0
