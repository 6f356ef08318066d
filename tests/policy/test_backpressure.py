import math

import pytest

from perf_dagster.policy import decide_pressure, derive_concurrency_limit


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(
    "name", ["arrival_rps", "p95_service_ms", "target_utilization", "min_concurrency", "max_concurrency"]
)
def test_every_figure_must_be_finite(name, bad):
    with pytest.raises(ValueError, match=name):
        derive_concurrency_limit(
            **{"arrival_rps": 1, "p95_service_ms": 1, "target_utilization": 0.8, name: bad}
        )


def test_a_load_that_overflows_gets_the_maximum():
    assert derive_concurrency_limit(1e308, 1e308, 0.8, max_concurrency=9).target_concurrency == 9


@pytest.mark.parametrize(
    ("oldest_wait_ms", "wait_budget_ms", "action"),
    [(0, 1, "queue"), (500, 1001, "degrade"), (1e12, math.inf, "queue"), (1e12, math.nan, "queue")],
)
def test_degrading_starts_at_half_the_budget(oldest_wait_ms, wait_budget_ms, action):
    decision = decide_pressure(
        in_flight=1, limit=1, waiting=1, oldest_wait_ms=oldest_wait_ms, wait_budget_ms=wait_budget_ms
    )
    assert decision.action == action
