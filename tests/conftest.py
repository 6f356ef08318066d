import os
import uuid
from contextlib import closing

import dagster as dg
import pytest
from hypothesis import settings

from perf_dagster.testing import SimulatedProvider
from tests.support.child import Children
from tests.support.notebook import Notebook
from tests.support.pipeline import Pipeline
from tests.support.postgres import Postgres
from tests.support.s3 import s3, s3_endpoint  # noqa: F401

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def provider():
    with SimulatedProvider() as simulated:
        yield simulated


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store' / 'store.db'}"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database(f"test_{uuid.uuid4().hex}")


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """Each of the two databases in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def pipeline(tmp_path, provider, sqlite_url):
    with dg.DagsterInstance.ephemeral(str(tmp_path), settings={"telemetry": {"enabled": False}}) as instance:
        yield Pipeline(tmp_path, provider, sqlite_url, instance)


@pytest.fixture
def notebook(provider, sqlite_url):
    return Notebook(provider, sqlite_url)


@pytest.fixture
def children(tmp_path, provider, sqlite_url):
    with closing(Children(tmp_path, provider, sqlite_url)) as started:
        yield started
