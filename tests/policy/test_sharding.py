import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf_dagster.policy import VIRTUAL_BUCKETS, ShardPlan, bucket_of, plan_shards, shard_of


@pytest.mark.parametrize(("key", "fnv1a"), [("a", 0xE40C292C), ("foobar", 0xBF9CF968)])
def test_the_hash_is_fnv1a(key, fnv1a):
    assert bucket_of(key, 2**32) == fnv1a


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(max_codepoint=127)))
def test_the_quick_path_agrees_with_the_whole_hash(text):
    assert bucket_of("k" + text) == bucket_of("k" + text, 2**32) % VIRTUAL_BUCKETS


def test_surrogates_are_hashed_as_the_code_units_they_are():
    assert bucket_of("\ud83d", 2**32) == (0x811C9DC5 ^ 0xD83D) * 0x01000193 % 2**32
    assert bucket_of("\ud83d\ude00", 2**32) == bucket_of("😀", 2**32)


@pytest.mark.parametrize("key", ["", " \t\r\n", "\ufeff", "\u00a0\u2028\u3000"])
def test_a_blank_key_is_refused(key):
    with pytest.raises(ValueError, match="blank"):
        bucket_of(key)


@pytest.mark.parametrize("key", ["\x1c", "\x85", "\u180e", "\u200b"])
def test_only_ecmascript_whitespace_is_blank(key):
    assert bucket_of(key) == (0x811C9DC5 ^ ord(key)) * 0x01000193 % 256


@pytest.mark.parametrize("count", [0, -1, 1.5, math.nan, math.inf, True, "4", None])
def test_counts_must_be_positive_whole_numbers(count):
    with pytest.raises(ValueError, match="buckets"):
        bucket_of("a", count)
    with pytest.raises(ValueError, match="buckets"):
        plan_shards(2, count)
    with pytest.raises(ValueError, match="worker_count"):
        plan_shards(count)


@pytest.mark.parametrize("two", [2, 2.0, np.int64(2)])
def test_buckets_are_dealt_out_in_turn(two):
    plan = plan_shards(two, 5)
    assert plan == ShardPlan(2, 5, [0, 1, 0, 1, 0])
    assert shard_of("row-1", plan) == bucket_of("row-1", 5) % 2
