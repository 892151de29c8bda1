"""`moh diff`: what a conversation changed, as a patch."""

import sys
from argparse import Namespace
from contextlib import closing

from moh.supervisor.conversations import store
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.project_lock import ProjectLock
from moh.supervisor.sandbox.undo import UndoStore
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
        patch = UndoStore(state, project).diff(chosen.path, last_turn=args.turn, stat=args.stat)
    if not (patch.text or patch.why_partial):
        others = "" if args.stat else " to files that git would track. `moh diff --stat` names any others"
        tell(f"moh: {chosen.id} made no changes{others}.")
    if sys.stdout.isatty():
        sys.stdout.write(visible(patch.text.decode(errors="backslashreplace")))
    else:
        sys.stdout.buffer.write(patch.text)
    sys.stdout.flush()
    if patch.why_partial:
        raise Failure(f"in {chosen.id}, {patch.why_partial}")
    if patch.text.startswith(NOT_SHOWN):
        raise Failure("some changes cannot be shown. The first lines name them.")
    return 0
