"""Keeping a paused caller and the broker on one core while a descriptor is handed over. No guarantee rests on this.

Each wakes the other once for that, and the kernel would put each on an idle core. Waking those can take as long as
the rest of the call. While no core is idle, as in a parallel build, there is nothing to gain.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from moh.worker.confine import kernel

_LOOK_SECONDS = 0.005


class Cores:
    def __init__(self) -> None:
        self._all = os.sched_getaffinity(0)
        self._has_idle, self._next_look = False, 0.0

    def helps(self, caller: int) -> bool:
        """Never for a caller with other threads, which could ask for its cores meanwhile."""
        return self._is_one_idle() and _is_only_thread(caller)

    def _is_one_idle(self) -> bool:
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            with suppress(OSError), open("/proc/loadavg", "rb", buffering=0) as load:
                running = int(load.read(128).split()[3].partition(b"/")[0])
                self._has_idle = running < len(self._all)
        return self._has_idle

    def on_one(self, caller: int, work: Callable[[], int]) -> int:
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
                if theirs:
                    os.sched_setaffinity(caller, theirs)
            with suppress(OSError):
                os.sched_setaffinity(0, self._all)


def _is_only_thread(caller: int) -> bool:
    return os.stat(f"/proc/{caller}/task").st_nlink == 3  # Two, and one for each thread.
