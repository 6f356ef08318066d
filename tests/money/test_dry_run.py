import random

import pandas as pd
import pytest

from perf_dagster.testing import Answer, Error
from tests.support.pipeline import number_of, tickets


def figures(run, *names):
    return [run.plan.get(name) for name in names]


@pytest.mark.through_dagster
def test_the_plan_sends_nothing_and_says_why_rows_are_to_be_sent(pipeline, provider):
    provider.configure(
        respond=lambda call: Error(400, "prompt is too long") if number_of(call) == 0 else None
    )
    first = pipeline.run("plan")
    assert (first.sent, *figures(first, "to_send", "new_rows")) == (0, 20, 20)
    assert "guess" in first.plan["estimate_basis"]
    pipeline.run()
    pipeline.source = tickets(23)
    pipeline.source.loc[[4, 5], "text"] = ["edited 4", "edited 5"]
    run = pipeline.run("plan")
    assert figures(run, "reused", "to_send", "new_rows", "changed_rows", "failed_before") == [17, 6, 3, 2, 1]
    other = pipeline.run("plan", prompt="Sort {text}")
    assert figures(other, "reused", "to_send", "changed_definition") == [0, 23, 19]
    assert run.sent == other.sent == 0


@pytest.mark.slow
@pytest.mark.through_dagster
def test_a_sample_of_buckets_puts_the_estimate_within_15_percent(pipeline, provider, bill):
    chance = random.Random(0)
    texts = ["word " * int(chance.lognormvariate(3, 0.8)) + str(n) for n in range(3000)]
    lengths = [1 + int(chance.lognormvariate(3, 0.5)) for _ in texts]
    pipeline.source = pd.DataFrame({"id": range(3000), "text": texts})
    pipeline.options["buckets"] = 32
    # Three bytes a token, where the guess is four.
    provider.configure(
        respond=lambda call: Answer(
            "yes", input_tokens=len(call.prompt) // 3, output_tokens=lengths[number_of(call)]
        )
    )
    assert pipeline.run(["plan", "buckets"], buckets=("000", "000")).billed < 120
    sample = bill()
    estimate = pipeline.run().plan["estimated_cost_usd"]
    assert estimate == pytest.approx(bill() - sample, rel=0.15)


@pytest.mark.through_dagster
def test_the_estimate_is_halved_for_the_batch_api_and_zero_with_nothing_to_send(pipeline):
    live, batched = (
        pipeline.run("plan", delivery=way).plan["estimated_cost_usd"] for way in ("live", "batch_api")
    )
    assert 0 < batched == pytest.approx(live / 2)
    pipeline.run()
    assert pipeline.run("plan").plan["estimated_cost_usd"] == 0
