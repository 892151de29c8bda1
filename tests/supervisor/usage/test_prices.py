from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from msgspec import structs

from moh.supervisor.conversations.events import ModelCall, Usage
from moh.supervisor.settings.values import Prices
from moh.supervisor.usage import reports
from moh.supervisor.usage.prices import cost

THEN = datetime(2025, 11, 1, 12, tzinfo=UTC)


def call(vendor, model, *tokens, ts=THEN):
    return ModelCall("endpoint", model, Usage(*tokens), 1, vendor=vendor, ts=ts)


def test_an_endpoints_prices_come_before_the_vendors():
    listed = call("openai", "gpt-4o", 12_000, 300, 8_000, 3_000)
    # 1,000 fresh at $2, 8,000 read for nothing, 3,000 written at $2.50, 300 out at $0.10, each per million.
    assert cost(structs.replace(listed, prices=Prices(2, 0.1, 0, 2.5))) == Decimal("0.00953")
    assert cost(structs.replace(listed, prices=Prices(2, 0.1))) == Decimal("0.02403")


def test_costs_match_sums_from_the_vendors_price_lists():
    # 1,000 fresh at $3, 8,000 read at $0.30, 3,000 written at $3.75, 300 out at $15, each per million.
    assert cost(call("anthropic", "claude-sonnet-4-5", 12_000, 300, 8_000, 3_000)) == Decimal("0.02115")
    # 6,000 fresh at $2.50, 4,000 read at $1.25, 500 out at $10.
    assert cost(call("openai", "gpt-4o", 10_000, 500, 4_000)) == Decimal("0.025")


def test_a_tier_goes_by_each_call_and_not_by_their_sum():
    small, large = call("google", "gemini-2.5-pro", 200_000, 1_000), call("google", "gemini-2.5-pro", 300_000, 1_000)
    assert (cost(small), cost(large)) == (Decimal("0.26"), Decimal("0.765"))
    assert reports.models([small, small]).data["total"].cost_usd == Decimal("0.52")


def test_a_call_is_priced_at_its_own_time():
    before, after = (call("openai", "o3", 1_000_000, ts=datetime(2025, month, 1, tzinfo=UTC)) for month in (5, 7))
    assert (cost(before), cost(after)) == (10, 2)


@pytest.mark.parametrize(("vendor", "model"), [(None, "gpt-4o"), ("openai", "unheard-of"), ("nobody", "gpt-4o")])
def test_an_unknown_price_is_not_zero(vendor, model):
    assert cost(call(vendor, model, 1000, 1000)) is None


def test_every_listed_model_costs_what_the_library_says():
    compared = 0
    for provider in providers:
        for model in provider.models:
            for event in (
                call(provider.id, model.id, 12_345, 678, 9_000, 1_234),
                call(provider.id, model.id, 600_001, 678, 9_000, 1_234, ts=datetime(2027, 1, 1, 20, tzinfo=UTC)),
            ):
                usage = genai_prices.Usage(**structs.asdict(event.usage))
                try:
                    price = genai_prices.calc_price(
                        usage, model.id, provider_id=provider.id, genai_request_timestamp=event.ts
                    )
                except LookupError:
                    assert cost(event) is None
                else:
                    assert cost(event) == pytest.approx(price.total_price, rel=Decimal("1e-20")), model.id
                    compared += 1
    assert compared > 1000
