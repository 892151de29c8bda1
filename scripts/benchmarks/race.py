"""Whole runs of shell steps against one scripted model: moh, its peers, and moh without namespaces."""

from functools import partial

from scripts.benchmarks.agents import Codex, Moh, Opencode, Pi
from scripts.benchmarks.projects import with_usual_rules
from scripts.benchmarks.report import Row, times

SHORT = {
    ("first request", "Codex"): times(1.7),
    ("a step", "Codex"): times(0.04),
    ("a step", "pi"): times(0.6),
    ("whole run", "Codex"): times(0.1),
    ("whole run", "pi"): times(0.27),
    ("largest process", "Codex"): times(0.33),
    ("a step", "with namespaces"): times(1.5),
}
LONG = {("a step", "pi"): times(0.6)}


def _rows(title, ours, baselines, targets):
    for measure, figure in ours.items():
        unit = "MB" if measure == "largest process" else "ms"
        for name, theirs in baselines.items():
            yield Row(f"{title}: {measure}", figure, name, theirs[measure], targets.get((measure, name)), unit)


def measure(bench):
    peers = {"Codex": Codex(bench.place()), "pi": Pi(bench.place()), "opencode": Opencode(bench.place())}
    agents = {
        "moh": Moh(bench.place()),
        "no namespaces": Moh(bench.place(), namespaces=False),
        "rules": Moh(with_usual_rules(bench.place())),
        "rules, no namespaces": Moh(with_usual_rules(bench.place()), namespaces=False),
        **peers,
    }

    def race(names, steps, rounds, **options):
        return bench.in_turns({name: partial(agents[name].race, steps) for name in names}, rounds, **options)

    steps = bench.size(50, 5)
    figures = race(agents, steps, 5)
    title = f"{steps} steps"
    yield from _rows(title, figures["moh"], {name: figures[name] for name in peers}, SHORT)
    yield from _rows(f"{title}, no namespaces", figures["no namespaces"], {"with namespaces": figures["moh"]}, SHORT)
    title = f"{steps} steps, moh.json"
    yield from _rows(title, figures["rules"], {name: figures[name] for name in ("Codex", "pi")}, SHORT)
    baseline = {"with namespaces": figures["rules"]}
    yield from _rows(f"{title}, no namespaces", figures["rules, no namespaces"], baseline, SHORT)

    steps = bench.size(500, 20)
    figures = race(["moh", "pi"], steps, 3, warm_up=False)
    figures |= race(["Codex", "opencode"], steps, 1, warm_up=False)  # Each takes half a minute or more.
    yield from _rows(f"{steps} steps", figures["moh"], {name: figures[name] for name in peers}, LONG)
