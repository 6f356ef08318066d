import pytest
from click.testing import CliRunner

from perf_dagster.cli import main
from perf_dagster.example.provider import ENDPOINT_VARIABLE, KEY_VARIABLE


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(endpoint=None, key=None):
        env = {ENDPOINT_VARIABLE: endpoint, KEY_VARIABLE: key}
        return CliRunner().invoke(main, ["demo"], env=env, catch_exceptions=False)

    return run


@pytest.mark.slow
def test_the_demo_buys_once_however_often_it_runs(demo):
    first, second = demo(), demo()
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert "simulated provider" in first.output
    assert "First run: sent 1,000 rows for $0.1" in first.output
    assert "I was charged twice for order 5001" in first.output
    assert first.output.count("sent 0 rows for $0.00, and reused 1,000") == 1
    assert second.output.count("sent 0 rows for $0.00, and reused 1,000") == 2
    assert second.output.count("Verdict: all.") == 2


@pytest.mark.slow
def test_one_setting_points_it_at_another_endpoint(demo, provider):
    provider.configure(api_key="secret", models=["mine"])
    refused = demo(f"mine@{provider.base_url}", "wrong")
    assert refused.exit_code == 1
    assert "First run stopped" in refused.output

    result = demo(f"mine@{provider.base_url}", "secret")
    assert result.exit_code == 0
    assert "simulated" not in result.output
    assert provider.stats.billed == 1000


def test_a_malformed_setting_says_what_it_should_be(demo):
    assert "must be MODEL@BASE_URL" in demo("just-a-model").output
