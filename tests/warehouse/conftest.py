import pytest

from tests.warehouse.databases import Warehouse


@pytest.fixture(params=["postgres", "duckdb"])
def warehouse(request, tmp_path):
    if request.param == "duckdb":
        warehouse = Warehouse(f"duckdb:///{tmp_path}/analytics.duckdb")
        warehouse.connect().close()
        return warehouse
    return Warehouse(request.getfixturevalue("postgres_url"))
