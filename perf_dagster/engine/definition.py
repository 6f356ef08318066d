"""What a user says about a batch and its provider, checked as soon as it is said."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from functools import cached_property
from typing import Any

from perf_dagster.inputs import RowSpec
from perf_dagster.policy import CommitPolicy, RetryBudget
from perf_dagster.policy.arguments import whole_number
from perf_dagster.records import BatchError, StatedLimits
from perf_dagster.results.outputs import Output
from perf_dagster.wire import Endpoint, canonical_schema

MAX_BUCKETS = 4096


class Delivery(StrEnum):
    LIVE = "live"
    BATCH_API = "batch_api"


@dataclass(frozen=True, kw_only=True)
class BatchDefinition:
    batch_id: str
    rows: RowSpec
    output: Output
    model: str | None
    system: str | None = None
    params: Mapping[str, Any]
    max_output_tokens: int | None = None
    buckets: int
    workers: int
    retries: RetryBudget
    commit: CommitPolicy
    window: timedelta | None
    wait_budget: timedelta
    fallback_model: str | None = None
    max_cost_usd: float | None
    dedupe: bool
    delivery: str
    partition_column: str | None

    def __post_init__(self) -> None:
        for name in ("buckets", "workers", "max_output_tokens"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), minimum=1)
        if not self.workers <= self.buckets <= MAX_BUCKETS:
            raise BatchError(
                f"buckets must be from workers ({self.workers}) to {MAX_BUCKETS}, not {self.buckets}."
            )
        for name in ("batch_id", "model", "fallback_model", "partition_column"):
            self._require(name, "text that is not blank", lambda v: isinstance(v, str) and v.strip())
        for name in ("window", "wait_budget"):
            self._require(
                name, "a positive timedelta", lambda v: isinstance(v, timedelta) and v > timedelta(0)
            )
        self._require("system", "text", lambda v: isinstance(v, str))
        self._require("retries", "a RetryBudget", lambda v: isinstance(v, RetryBudget))
        self._require("commit", "a CommitPolicy", lambda v: isinstance(v, CommitPolicy))
        self._require(
            "max_cost_usd", "a positive number", lambda v: isinstance(v, int | float) and 0 < v < math.inf
        )
        self._require("delivery", '"live" or "batch_api"', lambda v: v in tuple(Delivery))
        try:
            canonical_json([self.params, self.system])
        except (TypeError, ValueError) as error:
            raise BatchError(f"params and system must be plain JSON: {error}.") from None

    def _require(self, name: str, what: str, is_valid: Any) -> None:
        value = getattr(self, name)
        if (value is not None or name == "wait_budget") and not is_valid(value):
            raise BatchError(f"{name} must be {what}, not {value!r}.")

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        schema = self.output.request_schema
        return None if schema is None else canonical_schema(schema)

    @cached_property
    def code_version(self) -> str:
        """Changes with anything that would make another plan of the same source."""
        request = [self.model, self.system, self.params, self.schema, self.max_output_tokens]
        shape = [self.output.embeds, self.buckets, self.dedupe, self.partition_column]
        return short_hash([self.rows.identity, request, shape])


@dataclass(frozen=True, kw_only=True)
class ProviderSettings:
    endpoint: Endpoint
    model: str | None = None
    max_concurrency: int = 256
    limits: StatedLimits = field(default_factory=StatedLimits)
    poll_interval_s: float = 30.0
    prices: Mapping[str, Mapping[str, float]] | None = None


def canonical_json(value: Any) -> bytes:
    """Part of the fingerprint, so its output must never change. 1 and 1.0 are one number."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    plain = json.loads(json.dumps(value, allow_nan=False), parse_float=number)
    return json.dumps(plain, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def short_hash(value: Any) -> str:
    return hashlib.sha256(canonical_json(value)).hexdigest()[:16]
