from hypothesis import given
from hypothesis import strategies as st

from perf_dagster.policy.outage import LONGEST_PROBE_GAP_S, RUN_TO_CONFIRM, RUN_TO_PAUSE, Outage


def fail(outage, now, call, *, is_evidence=True, certain=False):
    outage.failed(now, now, outage.sent(now, is_evidence=is_evidence), call, certain=certain)


def test_a_failure_is_blamed_once_a_call_sent_after_it_succeeds():
    outage = Outage()
    fail(outage, 5, "row")
    outage.answered(sent_at=4)
    assert (outage.blamed, outage.undecided) == ([], True)
    outage.answered(sent_at=5)
    assert (outage.blamed, outage.excused) == (["row"], [])


def test_failures_that_only_arrive_together_are_no_run():
    outage = Outage()
    numbers = [outage.sent(0, is_evidence=True) for _ in range(300)]
    for number in numbers[::3]:
        outage.failed(0.01, 0, number, number, certain=False)
    assert outage.may_send(0.01)


def test_a_run_of_failures_pauses_and_a_longer_one_is_excused():
    outage = Outage()
    numbers = [outage.sent(0, is_evidence=True) for _ in range(RUN_TO_CONFIRM)]
    for count, number in enumerate(reversed(numbers), 1):
        assert outage.excused == []
        outage.failed(1, 0, number, number, certain=False)
        assert outage.may_send(1) == (count < RUN_TO_PAUSE)
    outage.answered(sent_at=2)
    assert (sorted(outage.excused), outage.blamed, outage.may_send(2)) == (numbers, [], True)


def test_ten_minutes_of_outage_take_few_probes():
    outage = Outage()
    for tick in range(60_000):
        if outage.may_send(tick / 100):
            fail(outage, tick / 100, tick)
    assert 600 / LONGEST_PROBE_GAP_S < len(outage.excused) < 100


def test_rows_known_to_fail_are_no_evidence():
    outage = Outage()
    for call in range(100):
        fail(outage, call, call, is_evidence=False)
    outage.nothing_else_to_send(100, others_succeeded=False)
    assert (len(outage.blamed), outage.paused_at) == (100, None)


@given(st.lists(st.sampled_from(["fail", "known", "unreachable", "answer", "idle"]), max_size=80))
def test_every_failure_gets_exactly_one_verdict(events):
    outage, failures = Outage(), []
    for now, event in enumerate([*events, "idle"]):
        if event == "answer":
            outage.answered(now)
        elif event == "idle":
            outage.nothing_else_to_send(now, others_succeeded="answer" in events)
        else:
            failures.append(now)
            fail(outage, now, now, is_evidence=event != "known", certain=event == "unreachable")
    assert sorted(outage.blamed + outage.excused) == failures
