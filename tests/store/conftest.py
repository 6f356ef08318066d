import pytest

from perf_dagster.store import Store


@pytest.fixture
def store(store_url):
    with Store(store_url) as opened:
        yield opened


@pytest.fixture
def other(store, store_url):
    """The same store, as another process has it."""
    with Store(store_url) as opened:
        yield opened
