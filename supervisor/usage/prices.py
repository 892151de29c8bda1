"""What a model call cost in US dollars."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache

from moh.supervisor.conversations.events import ModelCall, Usage
from moh.supervisor.settings.values import Prices


@cache
def _price_list() -> Callable[[str, ModelCall], Decimal | None]:
    from moh.supervisor.usage.price_list import listed_cost  # Late: it takes 0.2 s, and a local model has no price.

    return listed_cost


def cost(call: ModelCall) -> Decimal | None:
    """None if the price is not known."""
    if call.prices:
        return _stated_cost(call.prices, call.usage)
    return _price_list()(call.vendor, call) if call.vendor else None


def _stated_cost(prices: Prices, usage: Usage) -> Decimal:
    parts = (
        (usage.fresh_tokens, prices.input),
        (usage.cache_read_tokens, prices.input if prices.cache_read is None else prices.cache_read),
        (usage.cache_write_tokens, prices.input if prices.cache_write is None else prices.cache_write),
        (usage.output_tokens, prices.output),
    )
    return sum((tokens * Decimal(str(price)) for tokens, price in parts), Decimal()) / 1_000_000


def dollars(amount: Decimal) -> str:
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"
