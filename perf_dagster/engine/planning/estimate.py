"""What a plan's requests will cost, going by what this batch has paid before."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.packing.agreement import sample_size
from perf_dagster.engine.packing.packer import Saving
from perf_dagster.engine.planning.reply_size import reply_tokens
from perf_dagster.engine.planning.requests import RequestWriter
from perf_dagster.records import Usage
from perf_dagster.results.amounts import dollars, plain_number
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.store.answers import STRIPES, Answers
from perf_dagster.store.id_columns import ids_of
from perf_dagster.wire.formats import PACKED_ROW

SAMPLE_ROWS = 2_000
STANDARD_ERRORS = 3  # on each side of a sample's mean
# With no history, each guess is a low, a likely and a high one.
TOKENS_PER_BYTE = np.array([1 / 6, 1 / 4, 1 / 2])
TOKENS_PER_FILE = np.array([85, 1_500, 6_000])
SCHEMA_SHARE_BILLED = np.array([0, 0.5, 1])  # a server may shorten the schema, or leave it out of the prompt
JSON_BYTES = 30  # around the text of a prompt, as it is stored
ENTRY_BYTES = 21  # around an answer in a pack's reply

type _Range = npt.NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    basis: str
    low_usd: float | None = None  # all three are None when the model's price is unknown
    cost_usd: float | None = None
    high_usd: float | None = None

    def __str__(self) -> str:
        low, high = dollars(self.low_usd), dollars(self.high_usd)
        return f"{low if low == high else f'{low} to {high}'}, by {self.basis}"

    def __add__(self, other: Estimate) -> Estimate:
        if self.cost_usd is None or other.cost_usd is None:
            return self if self.cost_usd is None else other
        if not (self.high_usd and other.high_usd):
            return self if self.high_usd else other
        return _estimate(f"{self.basis}; and {other.basis}", self._range + other._range)

    def scaled(self, factors: _Range, basis: str) -> Estimate:
        """By a low, a likely and a high factor."""
        if not factors.any():
            return NOTHING_TO_SEND
        return self if self.cost_usd is None else _estimate(basis, self._range * factors)

    @property
    def _range(self) -> _Range:
        return np.array([self.low_usd, self.cost_usd, self.high_usd], float)


NOTHING_TO_SEND = Estimate("nothing to send", 0.0, 0.0, 0.0)


def _estimate(basis: str, usd: _Range) -> Estimate:
    return Estimate(basis, *(float(plain_number(each, 4)) for each in usd.tolist()))


class Estimator:
    def __init__(self, bound: BoundDefinition, answers: Answers, reader: OutcomeReader) -> None:
        self._bound = bound
        self._answers = answers
        self._reader = reader
        self._sizes: dict[bytes, int] = {}
        self._saving: Saving | None = None

    def sample(self, rows: pa.Table, answered: set[bytes]) -> None:
        """Note some answered rows. They come in order of hash, so the first are as good as any."""
        if (packer := self._bound.packer) and self._saving is None:
            self._saving = packer.saving(rows["prompt"].drop_null().slice(0, 4 * packer.size).to_pylist())
        if answered and len(self._sizes) < SAMPLE_ROWS:
            sizes = zip(ids_of(rows), pc.binary_length(rows["prompt"]).to_pylist(), strict=True)
            self._sizes.update([(id, size) for id, size in sizes if id in answered][:SAMPLE_ROWS])

    def estimate(self, requests: RequestWriter) -> Estimate:
        bound = self._bound
        if not requests.rows:
            return NOTHING_TO_SEND
        pricer = bound.pricer(bound.model, bound.by_batch_api)
        if not pricer.known:
            return Estimate(f"no price is known for {bound.model}: set `prices` on the provider")
        size = requests.prompt_bytes / requests.rows
        tokens, basis = self._from_this_plan(size) or self._guess(
            size, requests.files / requests.rows, requests.rows
        )
        # Fractions are kept: rounding a mean of 2.4 tokens would be off by a sixth.
        costs = [pricer.cost(Usage(*each)) for each in np.transpose(tokens).tolist()]
        return Estimate(basis, *(cost and float(plain_number(cost * requests.rows, 4)) for cost in costs))

    def _usage(self, origin: int, raw: bytes) -> Usage | None:
        usage = self._reader.reply(origin, raw).usage if self._reader.can_read(origin) else None
        return None if usage == Usage(0, 0) else usage  # a distilled row's says nothing of the model

    def _from_this_plan(self, mean_size: float) -> tuple[list[_Range], str] | None:
        stored = self._answers.find(list(self._sizes), "origin", "reply")
        if self._saving and self._saving.rows > 1:  # single answers say little about what a packed one costs
            origins = self._answers.origins()
            stored = {
                id: found for id, found in stored.items() if origins[found[1]].format == PACKED_ROW.name
            }
        samples = [
            (self._sizes[id], usage.input_tokens, usage.output_tokens, usage.cache_read_tokens)
            for id, origin, raw in stored.values()
            if (usage := self._usage(origin, raw))
        ]
        if not samples:
            return None
        sizes, inputs, outputs, cached = np.array(samples, float).T
        # The rows to send may be longer or shorter than the sample.
        slope = np.cov(sizes, inputs, bias=True)[0, 1] / sizes.var() if sizes.var() else TOKENS_PER_BYTE[1]
        tokens = np.maximum(1, _mean(inputs + np.clip(slope, 0, 1) * (mean_size - sizes)))
        basis = f"the usage of {len(samples):,} answered rows"
        return [tokens, _mean(outputs), np.minimum(tokens, cached.mean())], basis

    def _guess(self, mean_size: float, mean_files: float, rows: int) -> tuple[list[_Range], str]:
        definition, cap = self._bound.definition, self._bound.builder.output_cap
        text = max(1, mean_size - JSON_BYTES) + len(definition.system or "")
        schema = len(str(definition.schema or "")) * SCHEMA_SHARE_BILLED
        inputs = (text + schema + [0, 0, JSON_BYTES]) * TOKENS_PER_BYTE + mean_files * TOKENS_PER_FILE
        if past := self._past_output_tokens():
            outputs = np.mean(past) * np.array([0.5, 1, 2])  # they answered other requests
            basis = f"the prompts' sizes and {len(past):,} earlier replies"
        else:
            outputs = reply_tokens(definition.schema)
            basis = "a guess at the replies' length, without reasoning: run a few buckets for a better one"
        outputs = outputs if cap is None else np.minimum(outputs, cap)
        if (saving := self._saving) and saving.rows > 1:
            shared = (len(definition.system or "") + schema) * (1 - 1 / saving.rows)
            packed = np.maximum(1, inputs - (shared + saving.prompt_bytes) * TOKENS_PER_BYTE)
            also_alone = sample_size(rows) / rows
            inputs, outputs = (
                packed + inputs * also_alone,
                outputs * (1 + also_alone) + ENTRY_BYTES * TOKENS_PER_BYTE,
            )
        return [inputs, outputs], basis

    def _past_output_tokens(self) -> list[int]:
        found: list[int] = []
        for stripe in range(STRIPES if self._answers.origins() else 0):
            for _, origin, raw in self._answers.in_stripe(stripe, "origin", "reply", limit=SAMPLE_ROWS):
                if usage := self._usage(origin, raw):
                    found.append(usage.output_tokens)
            if len(found) >= SAMPLE_ROWS:
                break
        return found


def _mean(sample: _Range) -> _Range:
    margin = STANDARD_ERRORS * sample.std() / np.sqrt(len(sample))
    return np.asarray(np.maximum(0, sample.mean() + np.array([-margin, 0, margin])))
