"""Real processes, killed between and during rounds, and several workers."""

import pytest

from tests.support.pipeline import number_of

pytestmark = pytest.mark.slow

LIMIT = 8


def parity(number):
    return "odd" if number % 2 else "even"


@pytest.fixture(autouse=True)
def _labelling(children, provider):
    def respond(call):
        return {"parity": "even" if call.model == "spare" else parity(number_of(call))}

    provider.configure(respond=respond, latency_s=0.02)
    children.llm = {"max_concurrency": LIMIT}
    children.options = {"output": {"parity": ["even", "odd"]}}


def kill_after(children, provider, billed):
    child = children.start()
    provider.wait_until(lambda stats: stats.billed >= billed, timeout_s=200)
    child.kill()
    provider.wait_until(lambda stats: stats.in_flight == 0)


def test_a_distillation_killed_in_any_round_buys_the_rows_that_it_would_have(children, provider, tmp_path):
    children.rows = 600
    children.options["distill"] = {}
    children.run()
    table, asked = children.table, {call.prompt for call in provider.calls}
    assert 150 < len(asked) < 400
    provider.reset_stats()

    children.store_url = f"sqlite:///{tmp_path / 'other.db'}"
    moments = [20, 70, len(asked) - 30]  # the first round, the second, and the last or the one before
    for billed in moments:
        kill_after(children, provider, billed)
    children.run()
    assert {call.prompt for call in provider.calls} == asked
    assert provider.stats.billed <= len(asked) + len(moments) * LIMIT
    assert children.table.equals(table)


def test_a_kill_between_the_two_models_or_during_the_second_bills_only_the_calls_in_flight(
    children, provider
):
    children.options["escalate"] = {"model": "spare", "when": {"parity": "odd"}}
    for billed in (200, 250):
        kill_after(children, provider, billed)
    children.run()
    assert provider.stats.billed <= 300 + 2 * LIMIT
    assert list(children.table["_model"]) == ["model", "spare"] * 100


def test_two_workers_and_an_overlapping_run_buy_no_row_twice(children, provider):
    children.rows, children.executor = 600, "multiprocess"
    children.options |= {
        "workers": 2,
        "distill": {},
        "escalate": {"model": "spare", "when": {"parity": "odd"}},
    }
    children.constants = {}
    for child in [children.start(), children.start()]:
        assert child.wait(280), child.log
    assert len({(call.model, call.prompt) for call in provider.calls}) == provider.stats.billed
    assert set(children.table["_model"]) == {"model", "spare", "distilled"}
