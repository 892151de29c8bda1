"""Keeping a paused caller and the broker on one core while a descriptor is handed over. No guarantee rests on this.

Each wakes the other once for that, and the kernel would put each on an idle core. Waking those can take as long as
the rest of the call.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from moh.worker.confine import kernel

_ALL = os.sched_getaffinity(0)
ARE_SEVERAL = len(_ALL) > 1


def on_one(caller: int, work: Callable[[], int]) -> int:
    """The caller has its own cores back before it runs any code of its own."""
    here, theirs = (kernel.current_core(),), None
    with suppress(OSError):  # It has ended, or a container's filter refuses these calls.
        if here[0] in (theirs := os.sched_getaffinity(caller)):
            os.sched_setaffinity(caller, here)
            os.sched_setaffinity(0, here)
    try:
        return work()
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, _ALL)
            if theirs:
                os.sched_setaffinity(caller, theirs)
