import pytest

from perf_dagster.engine.sending import step
from perf_dagster.engine.sending.control import Timing


@pytest.fixture
def openai(pipeline, monkeypatch):
    """A pipeline of 20 rows. The first goes live, so a first run's batch has 19."""
    monkeypatch.setattr(step, "TIMING", Timing(listing_lag_s=0.2))
    pipeline.options["delivery"] = "batch_api"
    pipeline.llm["api_key"] = "first-key"
    return pipeline


@pytest.fixture
def anthropic(openai):
    openai.anthropic = True
    openai.options["max_output_tokens"] = 50
    return openai


@pytest.fixture(params=["openai", "anthropic"])
def either(request):
    return request.getfixturevalue(request.param)
