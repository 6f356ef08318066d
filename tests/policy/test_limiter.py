"""The limiter, one call at a time. Whole runs are in test_limiter_runs.py."""

import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf_dagster.policy import Limiter, LimiterReport
from perf_dagster.records import BatchError, StatedLimits, Usage


def make(max_concurrency=256, timeout_s=120, **configured):
    return Limiter(
        max_concurrency=max_concurrency, timeout_s=timeout_s, configured=StatedLimits(**configured)
    )


def seconds_a_send(limiter, now, size=400):
    limiter.sent(now, size)
    before = limiter.delay(now)
    limiter.sent(now, size)
    return limiter.delay(now) - before


@pytest.mark.parametrize(
    ("latency_s", "expected"), [(0.3, [4, 5, 6, 7, 7]), (2, [4, 6, 7, 7, 7]), (10, [4, 5, 6, 7, 7])]
)
def test_it_starts_at_four_and_grows_faster_if_replies_are_slow_but_far_from_the_timeout(latency_s, expected):
    limiter = make(max_concurrency=7)
    sizes = []
    for _ in range(5):
        sizes.append(limiter.concurrency)
        limiter.succeeded(latency_s, 0, 400, None)
    assert sizes == expected


def test_a_known_rate_does_not_widen_the_start_before_a_success():
    workers = [make(requests=60_000) for _ in range(16)]
    for live, limiter in enumerate(workers, start=1):
        limiter.state_limits(0, StatedLimits(requests=60_000))
        limiter.share(0, 1 / live, [])
    assert sum(limiter.concurrency for limiter in workers) <= 32


@pytest.mark.parametrize(("timeout_s", "concurrency"), [(120, 74), (12, 10)])
def test_a_stated_rate_gives_the_derived_concurrency_if_a_queue_could_bear_it(timeout_s, concurrency):
    limiter = make(timeout_s=timeout_s)
    limiter.state_limits(0.3, StatedLimits(requests=12_000))
    limiter.succeeded(0.3, 0, 400, None)
    assert limiter.concurrency == concurrency


def test_a_share_divides_the_rate_and_the_concurrency():
    limiter = make(max_concurrency=8, requests=60)
    limiter.share(0, 0.25, [])
    for _ in range(20):
        limiter.succeeded(60, 0, 400, None)
    assert limiter.concurrency == 2
    assert seconds_a_send(limiter, 60) == pytest.approx(4 / 0.98)


@pytest.mark.parametrize(("limit", "tokens"), [("tokens", 200), ("input_tokens", 40), ("output_tokens", 30)])
def test_stated_token_limits_count_what_replies_showed(limit, tokens):
    limiter = make()
    limiter.state_limits(1, StatedLimits(**{limit: 600}))
    limiter.succeeded(1, 0, 400, Usage(200, 30, cache_read_tokens=160))
    assert seconds_a_send(limiter, 1) == pytest.approx(tokens / 10 / 0.98)


@pytest.mark.parametrize("nonsense", [None, 0, -1, math.nan, math.inf])
def test_headers_without_a_usable_limit_change_nothing(nonsense):
    limiter = make()
    limiter.state_limits(0, StatedLimits(requests=60))
    limiter.state_limits(0, StatedLimits(requests=nonsense, tokens=nonsense))
    assert seconds_a_send(limiter, 0) == pytest.approx(1 / 0.98)


def test_a_request_above_a_whole_token_limit_is_recognised():
    limiter = make(tokens=1_000)
    limiter.share(0, 0.1, [])
    assert limiter.exceeded_token_limit(4_000) is None
    assert limiter.exceeded_token_limit(4_004) == 1_000
    limiter.state_limits(0, StatedLimits(input_tokens=500, output_tokens=10))
    assert limiter.exceeded_token_limit(4_000) == 500


def test_the_overhead_on_short_rows_does_not_condemn_a_long_one():
    limiter = make(tokens=10_000)
    limiter.succeeded(1, 0, 10, Usage(2_000, 5))
    assert limiter.exceeded_token_limit(8_000) is None


def test_a_huge_row_holds_up_the_next_for_a_minute_at_most():
    limiter = make(tokens=1_000)
    limiter.sent(0, 10_000_000)
    assert 59 < limiter.delay(0) <= 60


def test_retry_after_pauses_every_sender_once():
    refused, peer = make(), make()
    refused.sent(0, 400)
    refused.throttled(1, 0, 400, retry_after_s=7)
    report = msgspec.json.decode(msgspec.json.encode(refused.report(2)), type=LimiterReport)
    peer.share(500, 0.5, [report])
    assert (refused.delay(2), peer.delay(500)) == (6, 6)

    peer.share(506, 0.5, [report])  # the refused sender has died, and its report stays
    assert peer.delay(506) == 0
    assert peer.report(500).retry_after_s == 0


def test_a_peers_stated_limit_applies_unless_ours_is_as_new():
    told, other = make(), make()
    told.state_limits(0, StatedLimits(requests=60))
    other.share(0, 0.5, [told.report(0)])
    assert seconds_a_send(other, 0) == pytest.approx(2 / 0.98)

    other.state_limits(100, StatedLimits(requests=30))
    other.share(100, 0.5, [told.report(100)])
    assert seconds_a_send(other, 100) == pytest.approx(4 / 0.98)


def test_a_burst_of_429s_cuts_once_and_a_peer_takes_the_cut():
    limiter, peer = make(), make()
    while limiter.concurrency < 100:
        limiter.succeeded(1, 0, 400, None)
    for _ in range(100):
        limiter.sent(1, 400)
    for _ in range(40):
        limiter.throttled(1.01, 1, 400, None)
    assert limiter.delay(2) == 0
    limiter.throttled(2, 1, 400, None)
    assert limiter.delay(2) == 0
    peer.share(0, 0.5, [limiter.report(2)])
    assert seconds_a_send(limiter, 3) == pytest.approx(1 / 50, rel=0.01)
    assert seconds_a_send(peer, 3) == pytest.approx(1 / 25, rel=0.01)


@pytest.mark.parametrize(
    "option", [{"max_concurrency": 0}, {"timeout_s": 0}, {"requests": 0}, {"tokens": math.nan}]
)
def test_a_bad_setting_is_refused_by_name(option):
    with pytest.raises(BatchError, match=next(iter(option))):
        make(**option)


SIZES = st.sampled_from([0, 400, 10**8])
LIMITS = st.sampled_from([None, 0.5, 600, 1e12])
EVENTS = st.one_of(
    st.tuples(st.just("succeeded"), SIZES, st.sampled_from([None, Usage(0, 0), Usage(9, 10**6, 99)])),
    st.tuples(st.just("throttled"), SIZES, st.sampled_from([None, 0, -1, 2, math.nan, math.inf])),
    st.tuples(st.just("timed_out")),
)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(EVENTS, st.sampled_from([0, 0.01, 50]), LIMITS, LIMITS, st.sampled_from([1, 0.3, 0.001])),
        max_size=40,
    )
)
def test_no_history_leaves_it_unable_to_send(history):
    limiter, now = make(max_concurrency=8), 0.0
    for (event, *arguments), latency_s, requests, tokens, fraction in history:
        limiter.share(now, fraction, [])
        now += limiter.delay(now)
        limiter.sent(now, 400)
        sent_at, now = now, now + latency_s
        limiter.state_limits(now, StatedLimits(requests, tokens, tokens, tokens))
        getattr(limiter, event)(now, sent_at, *arguments)
        report = limiter.report(now)
        assert msgspec.json.decode(msgspec.json.encode(report), type=LimiterReport) == report
        assert 1 <= limiter.concurrency <= 8
        assert 0 <= limiter.delay(now) < math.inf


def test_a_request_that_is_refused_for_its_size_holds_up_no_other():
    limiter = Limiter(max_concurrency=8, timeout_s=600, configured=StatedLimits(tokens=60_000))
    limiter.sent(0, 200_000)
    assert limiter.delay(1) > 45
    limiter.too_large(200_000)
    assert limiter.delay(1) == 0
