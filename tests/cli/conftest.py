from contextlib import contextmanager

import dagster as dg
import pytest
from click.testing import CliRunner

from perf_dagster.cli import main
from tests.support import jobs

pipeline = jobs.pipeline


@pytest.fixture
def cli(pipeline):
    """Runs a command on the pipeline's store, and returns what it printed."""

    def run(*arguments, fails=False, answer=None):
        result = CliRunner().invoke(
            main,
            list(map(str, arguments)),
            input=answer,
            env={"PERF_DAGSTER_STORE_URL": pipeline.store_url},
            catch_exceptions=False,
        )
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run


@pytest.fixture
def elsewhere(pipeline, tmp_path):
    """Within the block, the pipeline runs in a lasting Dagster deployment of this name."""

    @contextmanager
    def deployment(name):
        usual, home = pipeline.instance, tmp_path / name
        home.mkdir(exist_ok=True)
        (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
        with dg.DagsterInstance.from_config(str(home)) as pipeline.instance:
            yield
        pipeline.instance = usual

    return deployment
