"""What a plan's requests will cost, going by what this batch has paid before."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.batch import Batch
from perf_dagster.engine.planning.requests import RequestWriter
from perf_dagster.records import Usage
from perf_dagster.store.answers import SHARDS

SAMPLE_ROWS = 2_000
# Guesses for a batch with no history.
BYTES_PER_TOKEN = 4
TOKENS_PER_FILE = 1_500
OUTPUT_TOKENS = 200


@dataclass(frozen=True)
class Estimate:
    cost_usd: float | None  # None when the model's price is unknown
    basis: str


class Estimator:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._sizes: dict[bytes, int] = {}

    def sample(self, rows: pa.Table, answered: set[bytes]) -> None:
        """Note some answered rows. They come in order of hash, so the first are as good as any."""
        if answered and len(self._sizes) < SAMPLE_ROWS:
            sizes = zip(rows["id"].to_pylist(), pc.binary_length(rows["prompt"]).to_pylist(), strict=True)
            self._sizes.update([(id, size) for id, size in sizes if id in answered][:SAMPLE_ROWS])

    def estimate(self, requests: RequestWriter) -> Estimate:
        batch = self._batch
        if not requests.rows:
            return Estimate(0.0, "nothing to send")
        pricer = batch.pricer(batch.model, batch.by_batch_api)
        if not pricer.known:
            return Estimate(None, f"no price is known for {batch.model}: set `prices` on the provider")
        size = requests.prompt_bytes / requests.rows
        usage, basis = self._from_this_plan(size) or self._guess(size, requests.files / requests.rows)
        cost = pricer.cost(usage)
        return Estimate(None if cost is None else cost * requests.rows, basis)

    def _from_this_plan(self, mean_size: float) -> tuple[Usage, str] | None:
        stored = self._batch.stored.answers.find(list(self._sizes), "origin", "reply")
        replies = {id: self._batch.reader.reply(origin, raw) for id, origin, raw in stored.values()}
        samples = [
            (self._sizes[id], usage.input_tokens, usage.output_tokens, usage.cache_read_tokens)
            for id, reply in replies.items()
            if (usage := reply.usage)
        ]
        if not samples:
            return None
        sizes, inputs, outputs, cached = np.array(samples, float).T
        # The rows to send may be longer or shorter than the sample.
        slope = np.cov(sizes, inputs, bias=True)[0, 1] / sizes.var() if sizes.var() else 1 / BYTES_PER_TOKEN
        tokens = max(1.0, inputs.mean() + np.clip(slope, 0, 1) * (mean_size - sizes.mean()))
        usage = _mean_usage(tokens, outputs.mean(), min(tokens, cached.mean()))
        return usage, f"the usage of {len(samples):,} answered rows"

    def _guess(self, mean_size: float, mean_files: float) -> tuple[Usage, str]:
        batch = self._batch
        shared = len(batch.definition.system or "") + len(str(batch.definition.schema or ""))
        tokens = (mean_size + shared) / BYTES_PER_TOKEN + mean_files * TOKENS_PER_FILE
        cap = batch.builder.output_cap
        outputs = self._past_output_tokens()
        if outputs:
            output, basis = (
                float(np.mean(outputs)),
                f"the prompts' sizes and {len(outputs):,} earlier replies",
            )
        else:
            output, basis = (
                OUTPUT_TOKENS,
                "the prompts' sizes and a guess: run a few buckets for a better one",
            )
        return _mean_usage(tokens, output if cap is None else min(output, cap), 0), basis

    def _past_output_tokens(self) -> list[int]:
        batch = self._batch
        found: list[int] = []
        for shard in range(SHARDS if batch.stored.answers.origins() else 0):
            for _, origin, raw in batch.stored.answers.in_shard(shard, "origin", "reply", limit=SAMPLE_ROWS):
                if usage := batch.reader.reply(origin, raw).usage:
                    found.append(usage.output_tokens)
            if len(found) >= SAMPLE_ROWS:
                break
        return found


def _mean_usage(input_tokens: float, output_tokens: float, cached: float) -> Usage:
    """Fractions are kept: rounding a mean of 2.4 tokens would be off by a sixth."""
    return Usage(float(input_tokens), float(output_tokens), float(cached))  # type: ignore[arg-type]
