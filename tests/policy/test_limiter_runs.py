"""Whole runs against many kinds of provider, on a virtual clock. Each case has a seed of its own."""

import itertools
import statistics
import zlib

import pytest

from perf_dagster.records import StatedLimits
from tests.policy.simulation import FixedWindow, Provider, Run, SlidingWindow, TokenBucket

METERS = {
    "bucket 0.1 s": (TokenBucket, 0.1),
    "bucket 1 s": (TokenBucket, 1),
    "bucket 10 s": (TokenBucket, 10),
    "fixed 1 s": (FixedWindow, 1),
    "sliding 1 s": (SlidingWindow, 1),
}


@pytest.fixture
def run(request):
    seed = zlib.crc32(request.node.name.encode())
    return lambda provider, rows=12_000, **options: Run(provider, rows, seed, **options)


def assert_on_target(result):
    share_of_limit, refused_share = (0.95, 0.01) if result.provider.headers else (0.85, 0.05)
    assert result.share_of_limit >= share_of_limit
    assert result.refused_share < refused_share


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize("retry_after", [None, "exact", "seconds"])
@pytest.mark.parametrize(
    ("behaviour", "senders"),
    [
        pytest.param({}, 1, id="requests"),
        pytest.param({"counts": "input"}, 1, id="input tokens"),
        pytest.param({"counts": "both"}, 1, id="all tokens"),
        pytest.param({"counts": "cap"}, 1, id="output cap"),
        pytest.param({"change": (20, 0.5)}, 1, id="halving"),
        pytest.param({"refusals_count": True, "latency_sigma": 0.3}, 1, id="refusals count"),
        pytest.param({}, 2, id="two senders"),
    ],
)
def test_a_limit_is_used_and_seldom_hit(run, behaviour, senders, retry_after, headers):
    provider = Provider(rate=200, headers=headers, retry_after=retry_after, **behaviour)
    assert_on_target(run(provider, senders=senders))


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize("retry_after", [None, "exact"])
@pytest.mark.parametrize("meter", METERS)
def test_however_the_limit_is_metered(run, meter, retry_after, headers):
    assert_on_target(run(Provider(rate=200, meter=METERS[meter], headers=headers, retry_after=retry_after)))


@pytest.mark.parametrize("meter", METERS)
def test_an_unstated_limit_whose_every_429_costs_a_second(run, meter):
    result = run(Provider(rate=200, meter=METERS[meter], retry_after="seconds"))
    assert result.share_of_limit >= 0.8
    assert result.refused_share < 0.01


@pytest.mark.parametrize("retry_after", [None, "seconds"])
@pytest.mark.parametrize("meter", [TokenBucket, FixedWindow, SlidingWindow])
def test_an_unstated_limit_counted_by_the_minute(run, meter, retry_after):
    assert_on_target(run(Provider(rate=20, meter=(meter, 60), retry_after=retry_after), rows=6_000))


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize(
    ("rate", "rows", "latency_s"), [(2, 1_000, 0.3), (20, 10_000, 3), (2_000, 40_000, 0.05)]
)
def test_low_and_high_rates(run, rate, rows, latency_s, headers):
    assert_on_target(run(Provider(rate=rate, latency_s=latency_s, headers=headers), rows=rows))


@pytest.mark.parametrize("headers", [True, False])
def test_a_limit_that_rises_is_found(run, headers):
    result = run(Provider(rate=50, change=(30, 3), headers=headers), rows=9_000)
    assert result.accepted_rate(50, 70) > 0.9 * 150


@pytest.mark.parametrize("senders", [1, 3])
@pytest.mark.parametrize("configured", [StatedLimits(requests=600), StatedLimits(tokens=600 * 150)])
def test_the_users_limit_holds_under_a_higher_stated_one(run, configured, senders):
    result = run(Provider(rate=200, headers=True), rows=2_000, senders=senders, configured=configured)
    for start in range(0, 120, 5):
        minute = [tokens for at, tokens in result.accepted if start <= at < start + 60]
        used = len(minute) / configured.requests if configured.requests else sum(minute) / configured.tokens
        assert 0.95 < used <= 1


def test_with_no_limit_it_reaches_the_maximum_fast_and_stays(run):
    result = run(Provider(latency_s=2, latency_sigma=0.8), rows=30_000, max_concurrency=2_000)
    assert set(result.concurrency[4 * 30 :]) == {2_000}  # sampled four times a second


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize(
    ("works_on", "timeout_s", "senders"), [(1, 10, 1), (1, 20, 1), (1, 10, 2), (1, 100, 1), (8, 10, 1)]
)
def test_a_server_that_queues_in_silence_is_kept_busy_without_timeouts(
    run, works_on, timeout_s, senders, headers
):
    provider = Provider(works_on=works_on, latency_s=1, rate=200, headers=headers)
    result = run(provider, rows=600, timeout_s=timeout_s, senders=senders)
    assert result.timeouts == 0
    assert result.now < 1.1 * 600 / works_on


@pytest.mark.parametrize(
    "behaviour",
    [
        {"latency_s": 40},
        {"latency_s": 100, "latency_sigma": 0.05},
        {"latency_s": 30, "latency_sigma": 0.7},
        {"latency_s": 2, "slowdown": (20, 25)},
        {"latency_s": 2, "hangs": 0.3},
    ],
    ids=str,
)
def test_a_provider_that_is_merely_slow_keeps_its_concurrency(run, behaviour):
    assert statistics.median(run(Provider(**behaviour), rows=5_000).concurrency) == 256


@pytest.mark.parametrize("start", [0, 10])
def test_constant_refusal_is_probed_every_ten_seconds_and_soon_forgotten(run, start):
    result = run(Provider(rate=200, refuses_between=(start, 120)), rows=9_000)
    probes = [at for at in result.sent_at if 40 < at < 120]
    assert [round(later - earlier) for earlier, later in itertools.pairwise(probes)] == [10] * 7
    assert result.accepted_rate(135, 145) > 0.85 * 200


@pytest.mark.parametrize("share", [0.05, 0.15, 0.3])
def test_random_429s_do_not_collapse_the_rate(run, share):
    stated = run(Provider(rate=200, headers=True, random_refusals=share), rows=8_000)
    assert stated.share_of_limit > 0.85 * (1 - share)
    unlimited = run(Provider(random_refusals=share), rows=20_000)
    assert unlimited.accepted_rate(unlimited.now - 10, unlimited.now) > 0.6 * 256 / 0.3


@pytest.mark.parametrize("slots", [2, 10, 50])
def test_a_provider_that_limits_concurrency(run, slots):
    result = run(Provider(max_in_flight=slots), rows=200 * slots)
    assert result.rows / result.now > 0.65 * slots / 0.3
    assert result.refused_share < 0.1
