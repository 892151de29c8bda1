"""Reports over many saved conversations, and resuming a long one."""

import argparse
import inspect
import json
import sys
from functools import partial

from moh.supervisor.conversations.events import ModelCall, PermissionGranted, Usage, UserMessage
from scripts.benchmarks.harness import run
from scripts.benchmarks.model import ScriptedModel
from scripts.benchmarks.report import Row, adds_under, under
from tests.supervisor.conversations.samples import save, step
from tests.support import MOH

EVENTS_A_STEP, STEPS = 5, 50
SOURCE = inspect.getsource(argparse)  # Output with the quotes and line ends that real output has.
PARSE_ALL = """
import json, pathlib, sys
print(sum(1 for log in pathlib.Path(sys.argv[1]).rglob("*.jsonl") for _ in map(json.loads, log.open())))
"""


def conversation(steps):
    """About 4 KB a step."""
    yield UserMessage("fix the failing test")
    for n in range(steps):
        model = ("claude-sonnet-4-5", "claude-haiku-4-5")[n % 2]
        yield ModelCall("anthropic", model, Usage(10_000 + 37 * n, 200 + n, 8_000, 500), 900.0, vendor="anthropic")
        reply, call, result = step(f"call{n}", SOURCE[10 * n :][:3100])
        yield from (reply, call, PermissionGranted(call.call_id, "bash:ls", "bash", "flag", "a rule allows it"), result)


def _reports(bench):
    place, count, events = bench.place(), bench.size(1000, 20), list(conversation(STEPS))
    state, calls = place.moh_home / "state", count * STEPS
    for _ in range(count):
        save(state, *events, project=place.project)
    megabytes = sum(log.stat().st_size for log in state.rglob("*.jsonl")) >> 20

    def weighed(argv, is_right):
        done = run(place, *argv, weigh=True)
        assert is_right(done.stdout), done.stdout[:1000]
        return {"ms": done.ms, "MB": done.largest_mb}

    commands = {
        "usage": lambda text: f"{calls:,}" in text and "$" in text,
        "usage tools": lambda text: f"{calls:,}" in text,
        "usage export": lambda text: text.count("\n") == 1 + 2 * calls,
        "sessions": lambda text: text.count("fix the failing test") == count,
        "audit": lambda text: text.count("\n") > calls,
        "audit --verify": lambda text: "intact" in text,
        "clean": lambda text: str(place.project) in text,
    }
    contenders = {name: partial(weighed, [MOH, *name.split()], is_right) for name, is_right in commands.items()}
    parse_all = partial(weighed, [sys.executable, "-c", PARSE_ALL, state], lambda text: int(text) > 5 * calls)
    figures = bench.in_turns({"bare": parse_all, **contenders}, 3, warm_up=False)
    targets = {("usage", "ms"): under(2000), ("usage", "MB"): under(150)}
    for name in commands:
        for unit, suffix in (("ms", ""), ("MB", ": peak memory")):
            what = f"`moh {name}`, {count:,} conversations ({megabytes} MB){suffix}"
            ours, theirs = figures[name][unit], figures["bare"][unit]
            yield Row(what, ours, "`json.loads` of each line", theirs, targets.get((name, unit)), unit)


def _resuming(bench):
    place, steps = bench.place(), bench.size(10_000, 500) // EVENTS_A_STEP

    def resume(steps):
        log = save(place.moh_home / "state", *conversation(steps), project=place.project)
        with ScriptedModel([]) as model:
            model.serve_to(place)
            done = run(place, MOH, "run", "--resume", log.id, "go on")
        assert len(model.results()) == steps and json.loads(done.stdout.splitlines()[-1])["type"] == "done"
        return model.asked[0] - done.began

    ms = bench.in_turns({each: partial(resume, each) for each in (steps, 1)}, 5)
    what = f"resuming {steps * EVENTS_A_STEP:,} events: first request"
    yield Row(what, ms[steps], "resuming one step", ms[1], adds_under(300))


def measure(bench):
    yield from _reports(bench)
    yield from _resuming(bench)
