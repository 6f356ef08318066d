import pytest

from tests.support.jobs import pipeline  # noqa: F401


@pytest.fixture
def bill(provider):
    """What the provider has billed so far, live, at the test prices."""
    return lambda: (provider.stats.input_tokens + 5 * provider.stats.output_tokens) / 1e6
