"""What a user says about a batch and its provider, checked as soon as it is said."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from perf_dagster.engine.checks.check import Check
from perf_dagster.engine.declaring import check_options
from perf_dagster.engine.options import CommonOptions, GenerationOptions, Prompt
from perf_dagster.inputs import RowSpec
from perf_dagster.records import BatchError, StatedLimits
from perf_dagster.results.outputs import Output
from perf_dagster.wire import Endpoint, canonical_schema

MAX_BUCKETS = 4096


@dataclass(frozen=True, kw_only=True)
class BatchDefinition(CommonOptions, GenerationOptions):
    name: str  # the asset key
    prompt: Prompt
    output: Output
    rows: RowSpec = field(init=False)

    def __post_init__(self) -> None:
        check_options(self)
        rows = RowSpec(
            key=self.key, prompt=self.prompt, keep=self.keep or (), encoding=self.encoding, system=self.system
        )
        object.__setattr__(self, "rows", rows)
        if not self.workers <= self.buckets <= MAX_BUCKETS:
            raise BatchError(
                f"buckets must be from workers ({self.workers}) to {MAX_BUCKETS}, not {self.buckets}."
            )
        try:
            canonical_json([dict(self.params or {}), self.system])
        except (TypeError, ValueError) as error:
            raise BatchError(f"params and system must be plain JSON: {error}.") from None
        if self.answer_column and self.output.request_schema is not None:
            raise BatchError("answer_column is for a batch without `output`, whose fields name its columns.")
        if self.pack and (clash := {"stop", "stop_sequences", "response_format"} & set(self.params or ())):
            raise BatchError(f"pack has every reply written as JSON, so params cannot set {min(clash)!r}.")
        if self.upserts and self.key is None:
            raise BatchError('write="upsert" needs `key`, to find each row in the table.')
        if self.keeps_older_answers and self.output.embeds:
            raise BatchError(
                'on_change="keep" is not for embeddings: two models\' vectors cannot be compared.'
            )
        if self.keeps_older_answers and self.key is None and callable(self.prompt):
            raise BatchError('on_change="keep" with a prompt function needs `key`, to find each row again.')
        if self.corrections is not None and self.output.embeds:
            raise BatchError("corrections are not for embeddings.")
        self._check_fewer_calls()
        _ = self.all_checks  # so that a mistake shows where the batch is defined

    def _check_fewer_calls(self) -> None:
        for option in (self.escalate, self.distill):
            if option is not None:
                option.check(self.output)
        if self.pack and self.escalate and self.escalate.below_confidence:
            raise BatchError(
                "below_confidence cannot be used with pack: a packed reply has no probabilities by row. "
                "Pick rows with `when`, or leave pack out."
            )
        if self.distill and self.keeps_older_answers:
            raise BatchError(
                'distill cannot be used with on_change="keep": its audit is of one prompt and one model. '
                'Use on_change="ask".'
            )

    @cached_property
    def all_checks(self) -> list[Check]:
        samples_packs = (self.pack or 1) > 1 and self.pack_agreement > 0
        if not (self.checks or samples_packs):
            return []
        from perf_dagster.engine.checks.building import build_checks  # slow to import
        from perf_dagster.engine.packing.check import PackAgreement

        built_in = [PackAgreement(self.pack, self.pack_agreement)] if self.pack and samples_packs else []
        return build_checks(self.checks, self.output, built_in)

    @property
    def stored_name(self) -> str:
        return self.batch_id or self.name

    @property
    def keeps_older_answers(self) -> bool:
        return self.on_change == "keep"

    @property
    def upserts(self) -> bool:
        return self.write == "upsert"

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        schema = self.output.request_schema
        return None if schema is None else canonical_schema(schema)

    @cached_property
    def code_version(self) -> str:
        """Changes with anything that would make another plan of the same source."""
        request = [self.model, self.system, self.params or {}, self.schema, self.max_output_tokens]
        shape = [self.output.embeds, self.buckets, self.dedupe, self.partition_column]
        # Later options count only where they are used, so that stored plans still match their definitions.
        later = ["keep"] if self.keeps_older_answers else []
        later += [f"answer in {self.answer_column}"] if self.answer_column else []
        later += ["pack"] if self.pack else []
        later += ["upsert"] * self.upserts
        later += ["escalate", self.escalate.model] if self.escalate else []
        later += ["distill"] if self.distill else []
        return short_hash([self.rows.identity, request, shape, *later])


@dataclass(frozen=True, kw_only=True)
class ProviderSettings:
    endpoint: Endpoint
    model: str | None = None
    max_concurrency: int = 256
    limits: StatedLimits = field(default_factory=StatedLimits)
    poll_interval_s: float = 30.0
    prices: Mapping[str, Mapping[str, float]] | None = None
    second: ProviderSettings | None = None  # the resource that `Escalate.provider_key` names


def canonical_json(value: Any) -> bytes:
    """Part of the fingerprint, so its output must never change. 1 and 1.0 are one number."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    plain = json.loads(json.dumps(value, allow_nan=False), parse_float=number)
    return json.dumps(plain, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def short_hash(value: Any) -> str:
    return hashlib.sha256(canonical_json(value)).hexdigest()[:16]
