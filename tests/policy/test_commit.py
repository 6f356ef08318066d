import math

import pytest

from perf_dagster.policy import CommitPolicy, ItemRun, RunSummary, decide_commit, summarize_run
from perf_dagster.records import BatchError, Outcome


def test_a_summary_counts_outcomes_given_as_enums_or_text():
    outcomes = [Outcome.OK, "ok", "retryable", Outcome.PERMANENT, "quarantined"]
    summary = summarize_run(ItemRun("key", outcome, 1, 7) for outcome in outcomes)
    assert summary == RunSummary(5, 2, 1, 1, 1, failure_rate=0.6, cost_micros=35)


@pytest.mark.parametrize(
    ("run", "field"),
    [
        (ItemRun("key", "ok", -1, 0), "attempts"),
        (ItemRun("key", "ok", 1.5, 0), "attempts"),
        (ItemRun("key", "ok", 1, -1), "cost_micros"),
        (ItemRun("key", "total", 1, 0), "outcome"),
    ],
)
def test_an_impossible_run_is_refused(run, field):
    with pytest.raises(ValueError, match=field):
        summarize_run([run])


@pytest.mark.parametrize(
    ("total", "failed", "policy", "reason"),
    [
        (
            100,
            2,
            CommitPolicy(0.02),
            "2 of 100 rows failed (2%), within the 2% that max_failure_rate allows.",
        ),
        (1, 1, CommitPolicy(1, allow_partial=False), "1 of 1 row failed (100%), and allow_partial is off."),
        (
            10_000_000,
            1,
            CommitPolicy(),
            "1 of 10,000,000 rows failed (0.00001%), more than the 0% that max_failure_rate allows.",
        ),
    ],
)
def test_the_reason_gives_the_figures(total, failed, policy, reason):
    summary = RunSummary(total, total - failed, failed, 0, 0, failed / total, 0)
    assert decide_commit(summary, policy).reason == reason


@pytest.mark.parametrize(
    ("option", "value"),
    [("max_failure_rate", 2), ("max_failure_rate", math.nan), ("allow_partial", "false")],
)
def test_a_bad_option_is_refused_by_name(option, value):
    with pytest.raises(BatchError, match=option):
        CommitPolicy(**{option: value})
