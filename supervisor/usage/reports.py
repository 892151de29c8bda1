"""The three reports. Each has rows and a total, for JSON, and the same as the cells of a table."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal

from msgspec import Struct

from moh.supervisor.conversations.events import Fallback, ModelCall, Status, ToolResult
from moh.supervisor.usage.prices import cost, dollars


class Report(Struct, frozen=True):
    data: dict[str, object]
    table: list[list[str]]  # A heading, the rows and a total.
    text_columns: int = 1  # The rest hold numbers.
    note: str | None = None


class _Spending(Struct, rename="camel"):
    endpoint: str | None = None
    model: str | None = None
    calls: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Decimal | None = None
    unpriced_calls: int = 0

    def add(self, call: ModelCall, amount: Decimal | None) -> None:
        self.calls += 1
        self.input_tokens += call.usage.input_tokens
        self.cache_read_tokens += call.usage.cache_read_tokens
        self.cache_write_tokens += call.usage.cache_write_tokens
        self.output_tokens += call.usage.output_tokens
        if amount is None:
            self.unpriced_calls += 1
        else:
            self.cost_usd = amount + (self.cost_usd or 0)

    def cells(self) -> list[str]:
        name = "total" if self.model is None else f"{self.endpoint}/{self.model}"
        counts = (self.calls, self.input_tokens, self.cache_read_tokens, self.output_tokens)
        return [name, *(f"{n:,}" for n in counts), "-" if self.cost_usd is None else dollars(self.cost_usd)]


def models(calls: Iterable[ModelCall]) -> Report:
    by_model: dict[tuple[str, str], _Spending] = {}
    total, any_stated = _Spending(), False
    for call in calls:
        if (key := (call.endpoint, call.model)) not in by_model:
            by_model[key] = _Spending(*key)
        amount, any_stated = cost(call), any_stated or bool(call.prices)
        by_model[key].add(call, amount)
        total.add(call, amount)
    rows = sorted(by_model.values(), key=lambda row: (-(row.cost_usd or 0), -row.calls, row.endpoint, row.model))
    note = f"Costs are estimates from {'stated or ' if any_stated else ''}published prices."
    if total.unpriced_calls:
        note += f" Calls with no known price, left out: {total.unpriced_calls:,}."
    heading = ["model", "calls", "input", "cached", "output", "cost"]
    return Report({"models": rows, "total": total}, [heading, *(row.cells() for row in (*rows, total))], note=note)


class _Outcomes(Struct, frozen=True, rename="camel"):
    tool: str | None
    calls: int
    successes: int
    errors: int
    timeouts: int
    refusals: int
    interruptions: int
    success_rate: float | None

    @classmethod
    def of(cls, tool: str | None, count: Counter[Status]) -> "_Outcomes":
        calls = count.total()
        rate = count["ok"] / calls if calls else None
        return cls(
            tool, calls, count["ok"], count["error"], count["timeout"], count["refused"], count["interrupted"], rate
        )

    def cells(self) -> list[str]:
        counts = (self.errors, self.timeouts, self.refusals, self.interruptions)
        return [self.tool or "total", f"{self.calls:,}", f"{self.success_rate or 0:.1%}", *(f"{n:,}" for n in counts)]


def tools(results: Iterable[ToolResult]) -> Report:
    by_tool = defaultdict[str, Counter[Status]](Counter)
    for result in results:
        by_tool[result.tool][result.status] += 1
    rows = sorted((_Outcomes.of(*item) for item in by_tool.items()), key=lambda row: (-row.calls, row.tool))
    total = _Outcomes.of(None, sum(by_tool.values(), Counter()))
    heading = ["tool", "calls", "success", "errors", "timeouts", "refusals", "interrupted"]
    return Report({"tools": rows, "total": total}, [heading, *(row.cells() for row in (*rows, total))])


def routes(fallbacks: Iterable[Fallback]) -> Report:
    counts = Counter((fallback.from_, fallback.to, fallback.why) for fallback in fallbacks)
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    heading = ["from", "to", "why", "count"]
    rows = [dict(zip(heading, (*route, count), strict=True)) for route, count in ranked]
    table = [heading, *([*route, f"{count:,}"] for route, count in ranked), ["total", "", "", f"{counts.total():,}"]]
    return Report({"routes": rows, "total": {"count": counts.total()}}, table, text_columns=3)
