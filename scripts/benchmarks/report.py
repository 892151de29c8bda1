"""A measurement beside its baseline, its target, and how both are printed."""

import os
import platform
from collections.abc import Callable
from typing import NamedTuple

import psutil


class Target(NamedTuple):
    text: str
    holds: Callable[[float, float], bool]


def times(bound):
    return Target(f"at most {bound} times", lambda ours, theirs: ours <= bound * theirs)


def under(bound):
    return Target(f"under {bound:,} {{unit}}", lambda ours, _: ours < bound)


def over(bound):
    return Target(f"over {bound:,} {{unit}}", lambda ours, _: ours > bound)


def adds_under(bound):
    return Target(f"adds under {bound:,} {{unit}}", lambda ours, theirs: ours - theirs < bound)


class Row(NamedTuple):
    what: str
    ours: float
    baseline: str
    theirs: float
    target: Target | None = None
    unit: str = "ms"

    @property
    def ratio(self):
        return self.ours / self.theirs

    @property
    def aim(self):
        return self.target and self.target.text.format(unit=self.unit)

    @property
    def met(self):
        return self.target and self.target.holds(self.ours, self.theirs)

    def as_json(self):
        return self._asdict() | {"ratio": self.ratio, "target": self.aim, "met": self.met}


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def markdown(rows):
    table = [("what", "moh", "baseline", "its figure", "ratio", "target", "met")]
    for row in rows:
        ours, theirs = (f"{_figure(value)} {row.unit}" for value in (row.ours, row.theirs))
        met = {True: "yes", False: "**no**", None: ""}[row.met]
        table.append((row.what, ours, row.baseline, theirs, _figure(row.ratio), row.aim or "", met))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in table)


def machine():
    return (
        f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Linux {platform.release()}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start"
    )
