import dagster as dg
import pytest

from perf_dagster import BatchResource, OpenAIProvider
from tests.partitions.deployment import Deployment


@pytest.fixture
def deployment(tmp_path, provider, sqlite_url):
    resources = {
        "batch": BatchResource(store_url=sqlite_url),
        "llm": OpenAIProvider(base_url=provider.base_url),
        "io_manager": dg.FilesystemIOManager(base_dir=str(tmp_path / "tables")),
    }
    with dg.DagsterInstance.ephemeral(str(tmp_path), settings={"telemetry": {"enabled": False}}) as instance:
        yield Deployment(tmp_path / "tables", instance, resources)
