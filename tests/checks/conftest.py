import pytest

from tests.checks.teams import GOOD, Notebook, Triage, answer


@pytest.fixture
def pipeline(pipeline):
    pipeline.provider.configure(respond=answer)
    pipeline.options |= {"prompt": GOOD, "output": Triage, "on_change": "rebuy"}
    return pipeline


@pytest.fixture
def notebook(provider, sqlite_url):
    return Notebook(provider, sqlite_url)
