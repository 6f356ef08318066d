import pytest

from tests.support.pipeline import tickets


@pytest.fixture
def pipeline(pipeline):
    pipeline.source = tickets(3)
    pipeline.options["buckets"] = 1
    return pipeline


@pytest.fixture(params=["chat", "responses", "messages"])
def api(request, pipeline):
    """Points the pipeline at each API in turn."""
    if request.param == "messages":
        pipeline.anthropic = True
    else:
        pipeline.llm["api"] = request.param
    return request.param
