"""Runs moh with one guarantee's mechanism taken out: removals.py GUARANTEE ARGUMENTS...

Each removal replaces a function, in the supervisor and in every worker that it starts.
"""

import os
import sys

import prctl

from moh.policy.access import Cause, FilePolicy
from moh.worker import launcher
from moh.worker.broker.execs import Execs
from moh.worker.broker.files.hardlinks import HardLinks
from moh.worker.broker.inspections import Inspections
from moh.worker.broker.network.connections import Connections
from moh.worker.broker.syscall import Disposition
from moh.worker.confine import landlock, privileges
from moh.worker.process import processes
from moh.worker.process.limits import Watchdog


def nothing(*_):
    return None


def unchecked(*_):
    return Disposition.CONTINUE


def overlooking(cause, denial=FilePolicy.denial):
    def lenient(*arguments):
        found = denial(*arguments)
        return None if found and found.cause is cause else found

    return FilePolicy, "denial", lenient


def held_up(survey=HardLinks._survey):
    """No removal: the survey of hard links says that it has begun, and waits until the project has a file `go`."""

    def waiting(links, *arguments):
        os.mkdir(f"{links._project}/surveying")
        while not os.path.exists(f"{links._project}/go"):
            os.sched_yield()
        survey(links, *arguments)

    return HardLinks, "_survey", waiting


NO_LANDLOCK = (landlock, "enter", nothing)
IN_WORKER = {
    "unprivileged": [(privileges, "drop", lambda **_: prctl.set_no_new_privs(1))],
    "fence": [NO_LANDLOCK, overlooking(Cause.OUTSIDE)],
    "home": [NO_LANDLOCK, overlooking(Cause.OUTSIDE)],
    "keys": [],
    "path-deny": [overlooking(Cause.RULE)],
    "protected": [overlooking(Cause.PROTECTED)],
    "command-deny": [(Execs, "execute", unchecked)],
    "network": [NO_LANDLOCK, (Connections, "connect", unchecked)],
    "lifetime": [(processes, "end", nothing)],
    "limits": [(Watchdog, "look", nothing)],
    "secrets": [],
    "inspect": [(Inspections, "of", nothing)],
    "slow-survey": [held_up()],
}


def apply(name):
    for owner, attribute, stand_in in IN_WORKER[name]:
        assert hasattr(owner, attribute)
        setattr(owner, attribute, stand_in)


if __name__ == "__main__":
    from unittest.mock import patch

    from moh.supervisor.main import main

    name = sys.argv.pop(1)
    if name == "keys":
        patch("moh.supervisor.sandbox.plans.environment", lambda named, home, _: os.environ | {"HOME": home}).start()
    if name == "secrets":
        patch("moh.supervisor.secrets.scrubber.Scrubber.clean", lambda _, whole: whole).start()
        patch("moh.supervisor.secrets.requests.Outgoing._objection", nothing).start()
    removing = f"sys.path.append({os.path.dirname(__file__)!r}); import removals; removals.apply({name!r})"
    patch.object(launcher, "PROGRAM", f"{removing}; {launcher.PROGRAM}").start()
    main()
