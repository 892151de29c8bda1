"""Keeping apart the commands that cannot share a jail.

A jail has one set of `write` and `edit` rules for all its commands under `inspect`, and each that starts sets it.
Guarantees: no command with such rules starts while one that may only look is running.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from moh.supervisor.gate.clearance import Clearance
from moh.worker.protocol.steps import RunShell


class Sharing:
    def __init__(self) -> None:
        self._running = Counter[bool]()  # By whether they may only look.
        self._one_ended = trio.Event()

    @asynccontextmanager
    async def turn_of(self, clearance: Clearance[RunShell]) -> AsyncIterator[None]:
        """Wraps a command's start, and all of its run if it may only look."""
        looks = clearance.step.looking is not None
        if not (looks or clearance.change_rules):
            yield
            return
        while self._running[not looks]:
            await self._one_ended.wait()
        self._running[looks] += 1
        try:
            yield
        finally:
            self._running[looks] -= 1
            self._one_ended.set()
            self._one_ended = trio.Event()
