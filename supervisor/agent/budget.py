"""The most that one turn may take: dollars, tokens and seconds. Subagents and compaction draw on the same budget."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

import trio

from moh.supervisor.conversations.events import ModelCall, Usage
from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.providers.services import routes
from moh.supervisor.settings.values import Settings
from moh.supervisor.usage.prices import cost, dollars


def check_prices(settings: Settings) -> None:
    """Refuses a limit on cost that a call to the provider, or to any fallback, would slip past."""
    for route in routes(settings):
        if not route.prices and cost(ModelCall(route.endpoint, route.model, Usage(), 0, vendor=route.vendor)) is None:
            raise UsageError(
                f"--max-cost needs the price of {route.name}, and none is known. Give its endpoint "
                '"prices": {"input": 3, "output": 15}, in dollars per million tokens; or use --max-tokens.'
            )


class Budget:
    """Its time runs from when it is made. A limit of None is no limit."""

    def __init__(self, max_cost: float | None, max_tokens: int | None, seconds: float | None) -> None:
        self._max_cost, self._max_tokens, self._seconds = Decimal(str(max_cost or 0)), max_tokens, seconds
        self._cost, self._tokens = Decimal(), 0
        self._scope = trio.CancelScope(deadline=trio.current_time() + (seconds or math.inf))
        self._overspent = ""  # Which limit was passed, for the person.
        self.estimated_routes: set[str] = set()  # Those that have left out a count.

    @property
    def counts_tokens(self) -> bool:
        return bool(self._max_cost or self._max_tokens)

    def charge(self, call: ModelCall) -> None:
        self._tokens += call.usage.input_tokens + call.usage.output_tokens
        if self._max_cost:
            self._cost += cost(call) or 0
        if self._max_cost and self._cost > self._max_cost:
            self._overspent = (
                f"the turn passed its limit of ${self._max_cost.normalize():f} (--max-cost), at {dollars(self._cost)}"
            )
        elif self._max_tokens and self._tokens > self._max_tokens:
            self._overspent = (
                f"the turn passed its limit of {self._max_tokens:,} tokens (--max-tokens), at {self._tokens:,}"
            )
        if self._overspent:
            self._scope.cancel()

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """At a limit, cancels all that runs inside and raises Failure. An answer that passes a limit fails too."""
        with self._scope:
            yield
        if self._overspent:
            raise Failure(f"{self._overspent}. Go on with --resume.")
        if self._scope.cancelled_caught:
            raise Failure(f"the turn reached its limit of {self._seconds:g} s (--timeout). Go on with --resume.")
