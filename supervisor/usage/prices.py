"""What a model call cost in US dollars, by the price list that ships with genai-prices. Nothing is fetched."""

from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from moh.supervisor.conversations.events import ModelCall

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

_FREE = Decimal(0)


@cache
def _listing(vendor: str, model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot  # It takes 0.2 s to load.

    try:
        return get_snapshot().find_provider_model(model, None, vendor, None)[1]
    except LookupError:
        return None


def _rate(price: "Decimal | TieredPrices | None", input_tokens: int, otherwise: Decimal = _FREE) -> Decimal:
    """The size of a call's input picks the tier for all its tokens."""
    if price is None:
        return otherwise
    if isinstance(price, Decimal):
        return price
    rate = price.base
    for tier in price.tiers:
        if input_tokens > tier.start:
            rate = tier.price
    return rate


def cost(call: ModelCall) -> Decimal | None:
    """At the prices in force when it was made. None if they are not known.

    The library's own `calc_price` is too slow for a year of calls. A test holds this to it, for every listed model.
    """
    listing = _listing(call.vendor, call.model) if call.vendor else None
    if listing is None:
        return None
    price = vars(listing.get_prices(call.ts)).get
    usage, size = call.usage, call.usage.input_tokens
    fresh_rate = _rate(price("input_mtok"), size)
    millionths = (
        max(size - usage.cache_read_tokens - usage.cache_write_tokens, 0) * fresh_rate
        + usage.cache_read_tokens * _rate(price("cache_read_mtok"), size, fresh_rate)
        + usage.cache_write_tokens * _rate(price("cache_write_mtok"), size, fresh_rate)
        + usage.output_tokens * _rate(price("output_mtok"), size)
        + 1000 * _rate(price("requests_kcount"), size)
    )
    return millionths / 1_000_000


def dollars(amount: Decimal) -> str:
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"
