import pytest

from perf_dagster.testing import SimulatedProvider


@pytest.fixture
def provider():
    with SimulatedProvider() as provider:
        yield provider
