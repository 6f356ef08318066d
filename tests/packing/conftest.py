import pytest

from perf_dagster import BatchResource, OpenAIProvider, llm_batch
from tests.packing.triage import OPTIONS, label
from tests.support.pipeline import PRICES, tickets


@pytest.fixture
def run(provider, sqlite_url):
    """Runs the triage batch, packed unless told otherwise, with no Dagster run."""
    provider.configure(respond=label)

    def run(source=200, *, llm=None, config=None, store_url=sqlite_url, **options):
        llm = llm or OpenAIProvider(base_url=provider.base_url, prices=PRICES, poll_interval_s=0.01)
        source = tickets(source) if isinstance(source, int) else source
        batch = llm_batch("triage", **OPTIONS | options)
        return batch.run(source, llm=llm, store=BatchResource(store_url=store_url), **config or {})

    return run
