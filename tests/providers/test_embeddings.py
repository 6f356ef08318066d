import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from perf_dagster import CommitPolicy
from perf_dagster.testing import Error, default_embedding
from tests.support.pipeline import number_of, tickets


@pytest.fixture
def pipeline(pipeline):
    pipeline.source = tickets(200)
    pipeline.options |= {"text": "{text}", "commit": CommitPolicy(max_failure_rate=0.1)}
    return pipeline


def test_rows_share_requests_and_a_new_row_costs_one(pipeline, provider):
    run = pipeline.run()
    assert run.billed == 200
    assert run.sent <= 5
    table = pipeline.table
    assert table["embedding"].dtype.pyarrow_dtype == pa.list_(pa.float32())
    expected = np.array([default_embedding(text, 64) for text in pipeline.source["text"]], "float32")
    assert np.array_equal(np.stack(table["embedding"]), expected)
    assert np.array_equal(np.stack(pd.read_parquet(io.BytesIO(table.to_parquet()))["embedding"]), expected)
    assert table["_input_tokens"].sum() == provider.stats.input_tokens

    pipeline.source = tickets(201).sample(frac=1, random_state=0)
    assert pipeline.run().billed == 1


@pytest.mark.parametrize(("status", "outcome"), [(400, "permanent"), (500, "retryable")])
def test_one_bad_row_fails_alone(pipeline, provider, status, outcome):
    provider.configure(respond=lambda call: Error(status) if number_of(call) == 77 else None)
    assert pipeline.run().billed == 199
    assert pipeline.failures[["id", "outcome"]].to_numpy().tolist() == [[77, outcome]]


def test_a_passing_error_fails_no_row(pipeline, provider):
    provider.configure(
        respond=lambda call: Error(500) if number_of(call) == 77 and call.attempt == 1 else None
    )
    run = pipeline.run()
    assert (run.check["mode"], run.billed, provider.stats.failed) == ("all", 200, 1)


def test_anthropic_has_no_embeddings(pipeline):
    pipeline.anthropic = True
    assert "Use OpenAIProvider" in pipeline.run().error
