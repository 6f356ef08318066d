import pytest
from hypothesis import given
from hypothesis import strategies as st

from perf_dagster.policy.refusals import Refusals
from perf_dagster.records import Fault, FaultKind

BAD_KEY = Fault(FaultKind.FATAL, "bad_key", "")
FORBIDDEN = Fault(FaultKind.FATAL, "forbidden", "")
BAD_REQUEST = Fault(FaultKind.BAD_REQUEST, "bad_request", "")


def new(workers=1, tolerated_rate=0.5):
    return Refusals(workers=workers, tolerated_rate=tolerated_rate)


def refused_until_it_stops(refusals, fault):
    count = 0
    while refusals.may_send(0):
        count += 1
        refusals.refused(count, count, [count], fault)
    return count


def test_a_refusal_is_the_rows_once_a_call_sent_after_it_came_back_succeeds():
    refusals = new()
    refusals.refused(5, 3, ["row"], BAD_KEY)
    refusals.succeeded(sent_at=4)
    assert refusals.blamed == []
    refusals.succeeded(sent_at=5)
    assert refusals.blamed == [(["row"], BAD_KEY)]


@pytest.mark.parametrize("workers", range(1, 17))
def test_all_the_workers_together_send_32_requests_at_most_with_a_bad_key(workers):
    refusals = new(workers)
    assert workers * refused_until_it_stops(refusals, BAD_KEY) <= 32
    assert refusals.decide(answered_now=True, answered_before=True)
    assert refusals.blamed == []


def test_a_job_that_tolerates_more_failures_needs_a_longer_run_to_stop():
    assert [refused_until_it_stops(new(1, rate), BAD_REQUEST) for rate in (0.5, 0.9)] == [16, 106]


@pytest.mark.parametrize(
    ("fault", "rows", "now", "before", "are_blamed"),
    [
        (BAD_KEY, 1, True, False, True),
        (BAD_KEY, 1, False, True, False),
        (BAD_KEY, 2, True, True, False),
        (FORBIDDEN, 1, False, False, False),
        (FORBIDDEN, 1, False, True, True),
        (FORBIDDEN, 2, False, True, False),
        (FORBIDDEN, 2, True, False, True),
        (BAD_REQUEST, 3, False, False, True),
        (BAD_REQUEST, 4, False, False, False),
        (BAD_REQUEST, 15, False, True, True),
    ],
)
def test_the_last_refusals_go_by_what_other_rows_got(fault, rows, now, before, are_blamed):
    refusals = new()
    for row in range(rows):
        refusals.refused(row, row, [row], fault)
    stopping = refusals.decide(answered_now=now, answered_before=before)
    assert (len(refusals.blamed), len(stopping)) == ((rows, 0) if are_blamed else (0, rows))


@given(st.lists(st.booleans(), max_size=50))
def test_a_job_that_ends_in_a_success_blames_each_refused_row_once(are_refused):
    refusals = new()
    for row, is_refused in enumerate([*are_refused, False]):
        refusals.refused(row, row, [row], FORBIDDEN) if is_refused else refusals.succeeded(row)
    assert [row for [row], _ in refusals.blamed] == [row for row, each in enumerate(are_refused) if each]
    assert not refusals.undecided
