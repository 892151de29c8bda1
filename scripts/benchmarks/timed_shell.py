"""Work that is timed by the shell that does it: inside each kind of sandbox, and the same outside."""

from functools import partial
from typing import NamedTuple

from scripts.benchmarks.harness import MECHANISMS, run
from scripts.benchmarks.report import Row, Target
from tests.support import MOH

DENY = "--deny=read:.env"
SCRIPT = ".git/work.sh"  # Where `git add` does not find it.


class Task(NamedTuple):
    timed: str
    check: str
    before: str = ":"
    targets: tuple[Target | None, Target | None] = (None, None)  # With namespaces, and without.


def _script(tasks):
    lines = ["set -e"]
    for task in tasks.values():
        lines += [task.before, "began=${EPOCHREALTIME/./}", task.timed, "echo $((${EPOCHREALTIME/./} - began))"]
        lines += [f"{task.check} || {{ echo wrong result in line $LINENO >&2; exit 1; }}"]
    return "\n".join(lines)


def compare(bench, place, tasks, rounds, outside_first=":"):
    """The tasks run in a row, as one command. `outside_first` runs before each such command, with no sandbox."""
    place.write(SCRIPT, _script(tasks))

    def work(*prefix, **options):
        place.host(f"{outside_first}; sync")
        microseconds = run(place, *prefix, "bash", SCRIPT, **options).stdout.split()
        return {name: int(figure) / 1000 for name, figure in zip(tasks, microseconds, strict=True)}

    inside = {
        (mechanism, deny): partial(work, MOH, "exec", "--allow=bash", *[DENY] * deny, "--", namespaces=namespaces)
        for mechanism, namespaces in MECHANISMS.items()
        for deny in (False, True)
    }
    work()  # Fills the caches for all.
    ms = bench.in_turns({"outside": work, **inside}, rounds, warm_up=False)
    for name, task in tasks.items():
        for mechanism, deny in inside:
            what, target = f"{name}, {mechanism}{', a read deny' * deny}", task.targets[not MECHANISMS[mechanism]]
            yield Row(what, ms[mechanism, deny][name], "outside", ms["outside"][name], target)
