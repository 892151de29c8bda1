"""What Landlock, the filter and the broker must each enforce for a plan. Nothing here does I/O.

Commands hold no right to change any file. Each call that would is paused, and the broker makes it
for them after its checks, so a call that the filter overlooks meets Landlock and fails.
Reading is left to Landlock, unless there is something that it cannot express.
"""

import os
from collections.abc import Iterable, Sequence

from msgspec import Struct

from moh.policy.access import Access, Bounds
from moh.policy.commands import CommandRules
from moh.policy.fence import within
from moh.policy.paths import PathRules
from moh.worker.confine.seccomp import FilterRule
from moh.worker.protocol.plan import DEVICES, Plan

TERMINALS = ("/dev/ptmx", "/dev/pts")


class Restrictions(Struct, frozen=True, kw_only=True):
    bounds: Bounds
    scratch: tuple[str, ...]  # The folders that count toward the scratch limit.
    shared: tuple[str, ...] = ()  # Folders of the host's, in which only what the jail made is its own.
    stand_ins: dict[str, bytes] = {}  # Files for which the broker hands out this content instead.
    env: dict[str, str]
    landlock_suffices: bool  # Whether Landlock alone keeps from commands all that they may not read.
    pauses_reads: bool
    # What the mechanism adds to the grants and the filter rules that every jail has.
    landlock_grants: Sequence[tuple[str, int]] = ()
    refusals: Sequence[FilterRule]
    pauses: Sequence[FilterRule]


def bounds_for(plan: Plan, stand_ins: Iterable[str], own: dict[str, Access], read_only: Iterable[str] = ()) -> Bounds:
    """`own` are the mechanism's roots, which outrank the plan's. `read_only` count only where neither has a say."""
    roots = dict.fromkeys([*read_only, *plan.readable, *stand_ins], Access.READ)
    roots |= dict.fromkeys([*plan.writable, *plan.granted, *DEVICES, *plan.devices], Access.WRITE)
    roots |= dict.fromkeys((path for path in plan.hidden if path not in plan.stand_ins), Access.NONE)
    if plan.undo_store and not plan.fenced:
        roots[os.path.dirname(plan.undo_store)] = Access.NONE
    return Bounds(plan.fenced, roots | own, frozenset([*plan.system, *stand_ins]), plan.granted)


def landlock_suffices(plan: Plan) -> bool:
    """Landlock only grants whole trees, and cannot name a file that is not there yet."""
    hides_inside = any(within(hidden, folder) for hidden in plan.hidden for folder in plan.writable)
    bars_reading = PathRules(plan.rules + plan.asks, plan.fence).bars_reading
    return not (bars_reading or plan.masked or plan.secret_files or plan.granted or hides_inside)


def pauses_execs(plan: Plan) -> bool:
    """Running a file reads it, so a read deny or a secret file calls for this too."""
    rules = plan.rules + plan.asks
    bars_reading = PathRules(rules, plan.fence).bars_reading or bool(plan.secret_files)
    return bars_reading or bool(CommandRules(rules).programs) or plan.audit_programs
