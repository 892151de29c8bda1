"""Keeping a paused caller and the broker on one core while a descriptor is handed over. No guarantee rests on this.

Each wakes the other once for that, and the kernel would put each on an idle core. Waking those can take as long as
the rest of the call. While no core is idle, as in a parallel build, there is nothing to gain.
"""

import os
import threading
import time

from moh.worker.broker.threads import use_all_cores
from moh.worker.confine import kernel
from moh.worker.process.processes import tasks

_LOOK_SECONDS = 0.005
_LINKS_OF_ONE_THREAD = 3  # /proc/PID/task has two, and one for each thread.


class Cores:
    """Make it on the thread that receives the calls. It does nothing for any other."""

    def __init__(self) -> None:
        self._thread, self._count = threading.get_ident(), len(os.sched_getaffinity(0))
        self._here: tuple[int] | None = None  # The core that this thread is held to, if another was idle.
        self._next_look = 0.0
        self._caller, self._threads = 0, os.open("/proc/self/task", os.O_PATH)

    def tick(self) -> None:
        """Call it as each call arrives. This thread is held for a few milliseconds, and may then use any core again."""
        if self._here and time.monotonic() >= self._next_look:
            self._here = None
            use_all_cores()

    def hold(self, caller: int) -> set[int] | None:
        """Returns the caller's own cores, if it is now held. They are for `release`, before it runs on."""
        if threading.get_ident() != self._thread:
            return None
        try:
            if not self._here and (now := time.monotonic()) >= self._next_look:
                self._next_look = now + _LOOK_SECONDS
                if self._is_one_idle() and self._is_only_thread(caller):
                    os.sched_setaffinity(0, here := (kernel.current_core(),))
                    self._here = here
            if self._here and self._is_only_thread(caller) and self._here[0] in (own := os.sched_getaffinity(caller)):
                os.sched_setaffinity(caller, self._here)
                return own
        except OSError:  # It has ended, or a container's filter refuses these calls.
            pass
        return None

    @staticmethod
    def release(caller: int, own: set[int]) -> None:
        try:
            os.sched_setaffinity(caller, own)
        except OSError:  # It was killed.
            return

    def _is_one_idle(self) -> bool:
        return tasks()[0] < self._count

    def _is_only_thread(self, caller: int) -> bool:
        """Another could ask for the caller's cores while it is held."""
        if caller != self._caller:
            threads = os.open(f"/proc/{caller}/task", os.O_PATH)
            os.close(self._threads)
            self._caller, self._threads = caller, threads
        return os.fstat(self._threads).st_nlink == _LINKS_OF_ONE_THREAD
