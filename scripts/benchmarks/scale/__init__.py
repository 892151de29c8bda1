"""Features at a usual size and at ten times that, through each interface that reaches them.

A time runs from moh's start, or a slash command's `enter`, to the answer. No time should grow faster than the size.
A feature is listed with its usual size. Its function prepares a place, and returns a function that gives the times.
"""

from scripts.benchmarks.report import Row, times
from scripts.benchmarks.scale import (
    cleaning,
    commands,
    directing,
    going_back,
    jobs,
    long_conversations,
    permissions,
    protected,
    servers,
    turns,
)
from scripts.benchmarks.scale.clients import KEY

_MODULES = turns, directing, jobs, servers, permissions, protected, going_back, long_conversations, commands, cleaning
FEATURES = {what: feature for module in _MODULES for what, feature in module.FEATURES.items()}


def measure(bench):
    for what, (prepare, usual) in FEATURES.items():
        large = usual * bench.size(10, 2)
        contenders = {}
        for size in (usual, large):
            place = bench.place()
            place.env |= KEY
            contenders[size] = prepare(place, size)
        ms = bench.in_turns(contenders, 2, warm_up=False)
        for name, figure in ms[large].items():
            yield Row(f"{what.format(large)}: {name}", figure, f"with {usual:,}", ms[usual][name], times(10))
