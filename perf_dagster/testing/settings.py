"""Everything that can be set on the simulated provider. docs/testing.md describes each setting."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from perf_dagster.records import BatchError
from perf_dagster.testing.script import OnBatchStep, Respond

NonNegative = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1)]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # Replies
    respond: Respond | None = None
    latency_s: NonNegative = 0.0
    latency_sigma: NonNegative = 0.0
    seed: int = 0
    usage: bool = True
    thinking_tokens: Annotated[int, Meta(ge=0)] = 0  # Messages, when the model thinks
    embedding_dimensions: Count = 64
    min_cache_tokens: Annotated[int, Meta(ge=0)] = 0

    # Who is served
    api_key: str | None = None
    models: frozenset[str] | None = None
    batch_only: bool = False  # as an Azure batch deployment

    # Limits
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    burst_s: Positive = 1.0
    limit_headers: bool = True
    retry_after: bool = True
    slots: Count | None = None

    # Faults
    failure_rate: Share = 0.0
    outage: bool = False
    out_of_credit: bool = False
    pack_faults: dict[Literal["drop", "double", "swap", "cut_off", "shuffle"], Share] = {}
    idle_timeout_s: Positive | None = None  # a gateway drops an unstreamed call that takes longer

    # Batch APIs
    on_batch_step: OnBatchStep | None = None  # "before_upload", "after_create" and so on
    batch_latency_s: NonNegative = 0.0
    batch_hold: bool = False
    batch_fate: Literal["complete", "expire", "reject"] = "complete"  # read when a batch ends
    batch_finished_share: Share = 0.5  # of the rows of a batch that expires or is cancelled
    batch_max_requests: Count | None = None  # None: the real provider's limit
    batch_max_bytes: Count | None = None  # likewise
    batch_max_queued_tokens: Count | None = None  # OpenAI
    batch_max_queued_requests: Count | None = None  # Anthropic
    batch_list_lag_s: NonNegative = 0.0
    batch_private: bool = False  # only the API key that made a batch or a file can see it

    # What is remembered, at a cost in memory for every row
    record: bool = True
    count_prompts: bool = True

    def changed(self, changes: Mapping[str, Any]) -> Settings:
        try:
            return msgspec.convert({**msgspec.structs.asdict(self), **changes}, Settings)
        except msgspec.ValidationError as error:
            known = ", ".join(self.__struct_fields__)
            raise BatchError(f"Bad simulated provider setting: {error}. The settings are {known}.") from None
