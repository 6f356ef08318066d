"""What a reply cost, and the most that one can cost."""

import time
from collections.abc import Mapping
from typing import Any

from perf_dagster.records import BatchError, Usage
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.price_lists import PriceList, PublishedPrices, Rates, UserPrices, check_prices

RATES_LIFETIME_S = 60.0  # published rates can change with the date and the time of day
CEILINGS_LIFETIME_S = 3600.0


class Pricer:
    """Prices one request at a time: rates can jump with a request's size, so never pass it a sum."""

    def __init__(
        self,
        endpoint: Endpoint,
        model: str,
        *,
        prices: Mapping[str, Mapping[str, float]] | None,
        params: Mapping[str, Any],
        batch: bool = False,
    ) -> None:
        check_prices(prices or {})
        self._model = model
        self._list: PriceList | None
        if prices and model in prices:
            self._list = UserPrices(model, prices[model], generates=endpoint.format.generates, batch=batch)
        else:
            self._list = PublishedPrices.find(endpoint.address, model, params, batch=batch)
        self.known = self._list is not None
        self._rates: dict[tuple[str | None, bool], list[Rates]] = {}
        self._ceilings: list[tuple[int, float, float, float]] = []
        self._rates_expire = self._ceilings_expire = 0.0

    def cost(self, usage: Usage | None, service_tier: str | None = None) -> float | None:
        """Dollars, or None if the price or the usage is unknown."""
        if usage is None or self._list is None:
            return None
        if (now := time.monotonic()) >= self._rates_expire:
            self._rates, self._rates_expire = {}, now + RATES_LIFETIME_S
        terms = (service_tier, usage.us_only)
        sizes = self._rates.get(terms)
        if sizes is None:
            sizes = self._rates[terms] = self._list.current(*terms)
        for rates in sizes:
            if usage.input_tokens > rates.above:
                break
        _, fresh, output, read, write, write_1h, reasoning, request = rates
        return (
            (usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * fresh
            + usage.cache_read_tokens * read
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * write
            + usage.cache_write_1h_tokens * write_1h
            + (usage.output_tokens - usage.reasoning_tokens) * output
            + usage.reasoning_tokens * reasoning
            + request
        )

    def upper_bound(self, input_tokens: int, output_tokens: int) -> float:
        """No reply within these counts can cost more. Raises BatchError if the price is unknown."""
        if self._list is None:
            raise BatchError(f"No price is known for {self._model!r}. Give it in the provider's prices=.")
        if (now := time.monotonic()) >= self._ceilings_expire:
            self._ceilings, self._ceilings_expire = (
                _ceilings(self._list.possible()),
                now + CEILINGS_LIFETIME_S,
            )
        for ceiling in self._ceilings:
            if input_tokens > ceiling[0]:
                break
        _, per_input, per_output, request = ceiling
        # The last factor covers the rounding in `cost`, which adds up in another order.
        return (input_tokens * per_input + output_tokens * per_output + request) * (1 + 1e-14)


def _ceilings(possible: list[Rates]) -> list[tuple[int, float, float, float]]:
    """For each size of request, largest first: the dearest rates that it, or a smaller one, can meet."""
    ceilings = []
    for above in sorted({rates.above for rates in possible}, reverse=True):
        met = [rates for rates in possible if rates.above <= above]
        per_input = max(max(r.input, r.cache_read, r.cache_write, r.cache_write_1h) for r in met)
        per_output = max(max(r.output, r.reasoning) for r in met)
        ceilings.append((above, per_input, per_output, max(r.request for r in met)))
    return ceilings
