import pytest

from tests.support.jobs import pipeline  # noqa: F401


@pytest.fixture
def openai(pipeline):  # noqa: F811
    """A pipeline of 20 rows. The first goes live, so a first run's batch has 19."""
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
