"""The price list that ships with genai-prices. Nothing is fetched."""

from bisect import bisect_left
from decimal import Decimal
from functools import cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, calc_unit_price

from moh.supervisor.conversations.events import ModelCall

# The sizes of input past which another tier applies, to all of a call's tokens, and the rates in each tier.
_Tariff = tuple[list[int], list[tuple[Decimal, ...]]]
_tariffs: dict[int, _Tariff] = {}  # By id(): the library's price objects cannot be hashed, but are never freed.


@cache
def _listing(vendor: str, model: str) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(model, None, vendor, None)[1]
    except LookupError:
        return None


def _tariff(prices: ModelPrice) -> _Tariff:
    listed = vars(prices)
    tiered = [price for price in listed.values() if isinstance(price, TieredPrices)]
    starts = sorted({tier.start for price in tiered for tier in price.tiers})
    fresh = listed.get("input_mtok")
    # Cached tokens with no price of their own cost what other input does.
    cached = [fresh if (price := listed.get(key)) is None else price for key in ("cache_read_mtok", "cache_write_mtok")]
    per_token = [fresh, *cached, listed.get("output_mtok")]
    return starts, [
        (
            *(calc_unit_price(price, 1, size, per=1_000_000) for price in per_token),
            calc_unit_price(listed.get("requests_kcount"), 1, size, per=1_000),
        )
        for size in (0, *(start + 1 for start in starts))
    ]


def listed_cost(vendor: str, call: ModelCall) -> Decimal | None:
    """At the prices in force when it was made. None if they are not known.

    The library's own `calc_price` is too slow for a year of calls. A test holds this to it, for every listed model.
    """
    listing = _listing(vendor, call.model)
    if listing is None:
        return None
    prices, usage = listing.get_prices(call.ts), call.usage
    if id(prices) not in _tariffs:
        _tariffs[id(prices)] = _tariff(prices)
    starts, rates = _tariffs[id(prices)]
    fresh, read, written, output, request = rates[bisect_left(starts, usage.input_tokens)]
    return (
        fresh * usage.fresh_tokens
        + read * usage.cache_read_tokens
        + written * usage.cache_write_tokens
        + output * usage.output_tokens
        + request
    )
