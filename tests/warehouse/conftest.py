import pytest

from tests.warehouse.databases import Warehouse
from tests.warehouse.nights import Nights


@pytest.fixture(params=["postgres", "duckdb"])
def warehouse(request, tmp_path):
    if request.param == "duckdb":
        warehouse = Warehouse(f"duckdb:///{tmp_path}/analytics.duckdb")
        warehouse.connect().close()
        return warehouse
    return Warehouse(request.getfixturevalue("postgres_url"))


@pytest.fixture
def nights(provider, warehouse, request):
    """Each kind of store goes with one kind of warehouse."""
    store_url = warehouse.url if warehouse.is_postgres else request.getfixturevalue("sqlite_url")
    return Nights(provider, store_url, warehouse)
