"""How long each command takes when it has next to nothing to do."""

import json
import sys

from scripts.benchmarks.agents import configure, installed
from scripts.benchmarks.harness import replay, run
from scripts.benchmarks.projects import with_1000_rules, with_usual_rules
from scripts.benchmarks.report import Row, times, under
from tests.support import MOH, call

FLOOR = "import gc, os; gc.disable(); import msgspec, trio; os._exit(0)"


def _timer(place, *argv, **options):
    return lambda: run(place, *argv, **options).ms


def _exec(bench, plain, usual, many):
    place = bench.place()
    files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
    settings = {"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": files}
    configure(place, ".srt-settings.json", json.dumps(settings))
    true = MOH, "exec", "--allow=bash", "--", "true"
    ours = {
        "`moh exec true`": (_timer(plain, *true), times(0.5)),
        "`moh exec true`, no namespaces": (_timer(plain, *true, namespaces=False), None),
        "`moh exec true`, moh.json": (_timer(usual, *true), None),
        "`moh exec true`, 1,000 rules": (_timer(many, *true), None),
    }
    ours["Python importing trio and msgspec, and no more"] = _timer(plain, sys.executable, "-c", FLOOR), None
    return _compare(bench, ours, "sandbox-runtime", _timer(place, installed(".bin/srt"), "true"), 9)


def _compare(bench, ours, baseline, theirs, rounds):
    ms = bench.in_turns({baseline: theirs} | {what: timer for what, (timer, _) in ours.items()}, rounds)
    return [Row(what, ms[what], baseline, ms[baseline], target) for what, (_, target) in ours.items()]


def measure(bench):
    plain, usual, many = bench.place(), with_usual_rules(bench.place()), with_1000_rules(bench.place())
    yield from _exec(bench, plain, usual, many)

    talked, trusting = bench.place(), with_usual_rules(bench.place())
    replay(talked, [call("bash", command="true")], "--allow=bash")
    python = "`python -c pass`", _timer(plain, sys.executable, "-c", "pass")
    ours = {
        "`moh --help`": (_timer(plain, MOH, "--help", says="doctor"), under(100)),
        "`moh check`": (_timer(plain, MOH, "check", "bash:git push", says="ask:"), under(100)),
        "`moh check`, moh.json": (_timer(usual, MOH, "check", "bash:git push", says="deny:"), under(100)),
        "`moh check`, 1,000 rules": (_timer(many, MOH, "check", "bash:tool199 publish", says="deny:"), None),
    }
    yield from _compare(bench, ours, *python, 11)

    others = {
        "`moh --version`": _timer(plain, MOH, "--version", says="moh "),
        "`moh rules`, moh.json": _timer(usual, MOH, "rules", says="git push"),
        "`moh rules`, 1,000 rules": _timer(many, MOH, "rules", says="tool199 publish"),
        "`moh trust --yes`": _timer(trusting, MOH, "trust", "--yes", says="moh.json"),
        "`moh sessions`": _timer(talked, MOH, "sessions", says="first message"),
        "`moh usage`": _timer(talked, MOH, "usage", says="replies"),
        "`moh manual keys`": _timer(plain, MOH, "manual", "keys", says="shift+tab"),
        "`moh completion bash`": _timer(plain, MOH, "completion", "bash", says="--allow"),
        "`moh schema`": _timer(plain, MOH, "schema", says="pathDeny"),
        "`moh doctor`": _timer(plain, MOH, "doctor", says="command-deny"),
    }
    yield from _compare(bench, {what: (timer, None) for what, timer in others.items()}, *python, 3)
