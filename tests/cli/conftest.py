import pytest
from click.testing import CliRunner

from perf_dagster.cli import main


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
