"""Where rates come from: the user's `prices`, or genai-prices. Both give plain floats."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from perf_dagster.records import BatchError
from perf_dagster.wire import claude
from perf_dagster.wire.price_names import find_model

RATE_NAMES = (
    "input_mtok",
    "output_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "cache_write_1h_mtok",
    "output_reasoning_mtok",
    "requests_kcount",
)
REGIONAL_SURCHARGE = 1.1  # on every token, for a Claude that runs in a chosen region or country
_REGIONAL_VERTEX = re.compile(r"googleapis\.com/.*/locations/(?!global)")
_HALF_PRICE_BATCHES = ("openai", "azure")  # of every model, though genai-prices lists only some


class Rates(NamedTuple):
    """Dollars a token, for requests with more than `above` input tokens."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    request: float


class PriceList(Protocol):
    def current(self, service_tier: str | None, us_only: bool) -> list[Rates]:
        """The rates in force now, those for the largest requests first."""

    def possible(self) -> list[Rates]:
        """All the rates that a request sent now might be billed at."""


def _rates(stated: Mapping[str, float], above: int = -1) -> Rates:
    """A kind of token with no rate of its own costs what the wider kind does."""
    inputs, outputs = stated.get("input_mtok", 0), stated.get("output_mtok", 0)
    writes = stated.get("cache_write_mtok", inputs)
    return Rates(
        above,
        inputs / 1e6,
        outputs / 1e6,
        stated.get("cache_read_mtok", inputs) / 1e6,
        writes / 1e6,
        stated.get("cache_write_1h_mtok", writes) / 1e6,
        stated.get("output_reasoning_mtok", outputs) / 1e6,
        stated.get("requests_kcount", 0) / 1e3,
    )


class UserPrices:
    def __init__(self, model: str, stated: Mapping[str, float], *, generates: bool, batch: bool) -> None:
        for name in ("input_mtok", "output_mtok") if generates else ("input_mtok",):
            if name not in stated:
                raise BatchError(f"prices[{model!r}] needs {name}, in dollars a million tokens (0 if free).")
        self._rates = [_rates({name: rate / 2 if batch else rate for name, rate in stated.items()})]

    def current(self, service_tier: str | None, us_only: bool) -> list[Rates]:
        return self._rates

    def possible(self) -> list[Rates]:
        return self._rates


def check_prices(prices: Mapping[str, Mapping[str, float]]) -> None:
    for model, stated in prices.items():
        if not isinstance(stated, Mapping):
            raise BatchError('prices must look like {"my-model": {"input_mtok": 1, "output_mtok": 5}}.')
        for name, rate in stated.items():
            if name not in RATE_NAMES:
                raise BatchError(f"prices[{model!r}] has no rate {name!r}. Use {', '.join(RATE_NAMES)}.")
            if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 <= rate < math.inf:
                raise BatchError(f"prices[{model!r}][{name!r}] must be a number, 0 or more, not {rate!r}.")


class PublishedPrices:
    """Takes rates out of genai-prices, whose own arithmetic costs 100 microseconds a call."""

    def __init__(
        self, provider: Any, model: Any, params: Mapping[str, Any], *, batch: bool, regional: bool
    ) -> None:
        self._model = model
        # genai-prices gives no discounts for a model that it found under another provider.
        self._has_variants = any(model is own for own in provider.models)
        self._batch = batch
        lists_batch = self._has_variants and any("processing" in v.when for v in model.price_variants or ())
        self._factor = 0.5 if batch and provider.id in _HALF_PRICE_BATCHES and not lists_batch else 1.0
        geo = params.get("inference_geo")
        self._is_regional = regional or geo == "us"
        # Unless params say, the workspace's own default applies, which we cannot see.
        self._may_be_regional = self._is_regional or (provider.id == "anthropic" and geo is None)
        self._asked_tier = params.get("service_tier")
        self._context = {"processing": "batch"} if batch else {}
        if "speed" in params:
            self._context["speed"] = params["speed"]

    @classmethod
    def find(
        cls, address: str, model_name: str, params: Mapping[str, Any], *, batch: bool
    ) -> PublishedPrices | None:
        if (found := find_model(address, model_name)) is None:
            return None
        provider, model = found
        price = model.get_prices(datetime.now(UTC))
        if all(getattr(price, rate) is None for rate in RATE_NAMES) and not model_name.endswith(":free"):
            return None
        regional = bool(_REGIONAL_VERTEX.search(address)) and claude.version(model_name) >= (4, 5)
        return cls(provider, model, params, batch=batch, regional=regional)

    def current(self, service_tier: str | None, us_only: bool) -> list[Rates]:
        return self._at(datetime.now(UTC), service_tier or self._asked_tier, us_only or self._is_regional)

    def possible(self) -> list[Rates]:
        tiers = {None, self._asked_tier}
        if self._asked_tier in (None, "auto"):  # the project's own default applies, which we cannot see
            tiers |= {variant.when.get("service_tier") for variant in self._model.price_variants or ()}
        now = datetime.now(UTC)
        moments = [now + timedelta(minutes=30 * step) for step in range(49)]  # some go by time of day
        lists = (self._at(moment, tier, self._may_be_regional) for moment in moments for tier in tiers)
        return list({rates for each in lists for rates in each})

    def _at(self, moment: datetime, service_tier: str | None, regional: bool) -> list[Rates]:
        factor = self._factor * (REGIONAL_SURCHARGE if regional else 1)
        context = dict(self._context)
        if service_tier and not self._batch:
            context["service_tier"] = service_tier
        price = self._model.get_prices(moment, context if self._has_variants else None)
        stated = {name: rate for name in RATE_NAMES if (rate := getattr(price, name)) is not None}
        starts = {tier.start for rate in stated.values() for tier in getattr(rate, "tiers", ())}
        return [
            _rates({name: _rate_above(rate, above) * factor for name, rate in stated.items()}, above)
            for above in sorted({-1, *starts}, reverse=True)
        ]


def _rate_above(rate: Any, above: int) -> float:
    if not hasattr(rate, "tiers"):
        return float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if tier.start <= above), rate.base))
