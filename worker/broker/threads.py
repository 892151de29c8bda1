"""The broker's threads. A new thread has the namespaces and the Landlock domain of the one that starts it."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

from moh.worker.confine import privileges

T = TypeVar("T")
_CORES = os.sched_getaffinity(0)


def use_all_cores() -> None:
    """For the calling thread. See cores.py."""
    with suppress(OSError):
        os.sched_setaffinity(0, _CORES)


def background(work: Callable[[], object]) -> None:
    def run() -> None:
        use_all_cores()
        work()

    threading.Thread(target=run, daemon=True).start()


class HostThreads:
    """Runs work with the host's files and network, and no privilege. Make it before entering the jail."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object]] = SimpleQueue()
        unprivileged = threading.Event()

        def serve() -> None:
            privileges.drop()
            unprivileged.set()
            while True:
                background(self._queue.get())

        background(serve)
        unprivileged.wait()

    def start(self, work: Callable[[], object]) -> None:
        self._queue.put(work)

    def run(self, work: Callable[[], T]) -> T:
        done: SimpleQueue[T | OSError] = SimpleQueue()

        def attempt() -> None:
            try:
                done.put(work())
            except OSError as error:
                done.put(error)

        self.start(attempt)
        if isinstance(result := done.get(), OSError):
            raise result
        return result
