"""The commands that need no model."""

import shutil
from contextlib import closing
from functools import partial

from moh.supervisor.conversations.events import Done
from scripts.benchmarks import conversations, interface
from scripts.benchmarks.harness import now, run
from scripts.benchmarks.scale.clients import ALLOW, END, KEY, subcommands
from scripts.benchmarks.scale.turns import COLOURED, LINE, printing
from tests.supervisor.clients.interface.terminal import Terminal
from tests.supervisor.conversations.samples import save
from tests.support import MOH


def _logs(place, count):
    events, jobs = [*conversations.conversation(50), Done()], place.project / "jobs"
    jobs.mkdir()
    for n in range(count):
        log = save(place.moh_home / "state", *events, project=place.project)
        shutil.copy(log.path, jobs / f"job{n}.log")
    calls = f"{50 * count:,}"
    says = {"sessions": log.id, "sessions --json": log.id, "clean": str(place.project), "usage": calls}
    says |= {"usage --from jobs": calls, "audit": log.id, "audit --from jobs": log.id}
    verified = "audit --verify", "audit --verify --from jobs", "audit --verify --from jobs --days 1"
    return partial(subcommands, place, says | dict.fromkeys(verified, f"{count} intact"))


def _rules(place, count):
    allow = [rule for n in range(count // 5) for rule in (f"bash:tool{n} build", f"write:generated{n}/**")]
    deny = [rule for n in range(count // 5) for rule in (f"bash:tool{n} publish", f"read:private{n}/**")]
    ask = [f"bash:tool{n} deploy" for n in range(count // 5)]
    place.configure(permissions={"allow": allow, "deny": deny, "ask": ask})
    return lambda: {
        "`moh rules`": run(place, MOH, "rules", says=deny[-1]).ms,
        "`moh check`": run(place, MOH, "check", "bash:tool0 build && tool1 build", says="allow").ms,
        "`moh exec`": run(place, MOH, "exec", "--allow=bash", "--", "cat .git/HEAD", says="main").ms,
    }


def _passing_output(line, place, megabytes):
    command = f"{printing(place, line, megabytes)}; echo {END}"

    def on_terminal(argv):
        began = now()
        with closing(Terminal(place, argv, env=KEY)) as terminal:
            interface.wait_for(terminal, END)
            return now() - began

    commands = {
        "`moh wrap`": place.argv("wrap", "--", "sh", "-c", command),
        "`moh exec` on a terminal": place.argv("exec", *ALLOW, "--", command),
        "no sandbox": ["sh", "-c", command],
    }
    return lambda: {name: on_terminal(argv) for name, argv in commands.items()}


FEATURES = {
    "{:,} logs": (_logs, 20),
    "{:,} rules": (_rules, 100),
    "{:,} MB passed on": (partial(_passing_output, LINE), 1),
    "{:,} MB passed on in colour": (partial(_passing_output, COLOURED), 1),
}
