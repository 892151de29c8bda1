"""The bottom line: the level, the model, how full its window is, what it has used, and the state of the sandbox."""

from collections.abc import Callable
from decimal import Decimal

import trio

from moh.policy.verdicts import Level
from moh.supervisor.clients.interface.levels import NAMES
from moh.supervisor.clients.interface.rows import ACCENT, BAD, DIM, WARN, Row, cells, clip, spelled
from moh.supervisor.conversations.events import Confinement, ModelCall
from moh.supervisor.usage.prices import cost, dollars

_STYLES = {Level.NORMAL: f"{ACCENT} bold", Level.AUTO_ACCEPT: f"{WARN} bold", Level.YOLO: f"{BAD} bold reverse"}
_GAP = (DIM, " · ")


class Meter:
    """Tokens and cost of a whole conversation, resumed parts included."""

    def __init__(self) -> None:
        self._tokens = 0
        self._cost: Decimal | None = None
        self._some_unknown = False
        self._unpriced: list[ModelCall] = []
        self._more = trio.Event()

    def add(self, call: ModelCall) -> None:
        self._tokens += call.usage.input_tokens + call.usage.output_tokens
        self._unpriced.append(call)
        self._more.set()

    async def price(self, changed: Callable[[], None]) -> None:
        """In a thread, because the price list takes longer to load than a key may wait."""
        while True:
            await self._more.wait()
            calls, self._unpriced, self._more = self._unpriced, [], trio.Event()
            for price in await trio.to_thread.run_sync(list, map(cost, calls)):
                if price is None:
                    self._some_unknown = True
                else:
                    self._cost = (self._cost or 0) + price
            changed()

    def __str__(self) -> str:
        count = self._tokens
        tokens = f"{count / 1e6:.1f}M" if count >= 999_950 else f"{count / 1e3:.1f}k" if count >= 1000 else count
        if self._cost is None:
            return f"{tokens} tokens"
        return f"{tokens} tokens · {'over ' if self._some_unknown else ''}{dollars(self._cost)}"


def _sandbox(level: Level, confinement: Confinement | None) -> Row:
    if confinement is None:
        return [(DIM, "sandbox starting")]
    if level is Level.YOLO:
        return [(BAD, "no fence")]
    return [(WARN, f"sandbox: {len(confinement.waived)} waived")] if confinement.waived else [(DIM, "sandboxed")]


def line(
    level: Level,
    route: str | None,
    meter: Meter,
    confinement: Confinement | None,
    alert: str,
    width: int,
    fullness: float | None = None,
    *,
    planning: bool = False,
) -> Row:
    """Where it does not fit, the hints give way first, then the model's name. The level never does."""
    name = [(_STYLES[level], NAMES[level]), _GAP]
    if planning:
        name += [(f"{ACCENT} bold", "plan first"), _GAP]
    if alert:
        return clip([*name, (f"{WARN} bold", alert)], width)
    full = [] if fullness is None else [_GAP, (DIM, f"{fullness:.0%} full")]
    rest = [*full, _GAP, (DIM, str(meter)), _GAP, *_sandbox(level, confinement)]
    model = spelled(route, DIM) if route else [(WARN, "no model")] if confinement else [(DIM, "…")]
    row = [*name, *clip(model, max(width - cells(name + rest), 8)), *rest]
    for hints in (" · shift+tab level · ctrl+h manual", " · ctrl+h manual"):
        if cells(row) + len(hints) <= width:
            return [*row, (DIM, hints)]
    return clip(row, width)
