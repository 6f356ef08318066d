from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perf_dagster.policy import plan_resume
from perf_dagster.store.schema import answers
from tests.support.ageing import age_answers, expire_leases


@pytest.fixture
def keys(store):
    with closing(store.idempotency_store("work")) as opened:
        yield opened


@pytest.fixture
def rival(other):
    with closing(other.idempotency_store("work")) as opened:
        yield opened


def test_peek_claims_nothing(keys):
    assert [keys.peek("a").state, keys.peek("a").state, keys.size()] == ["fresh", "fresh", 0]


def test_begin_claims_a_key_once(keys, rival):
    assert keys.begin("a").state == "fresh"
    assert [keys.begin("a").state, rival.begin("a").state, rival.peek("a").state] == ["in-flight"] * 3


def test_complete_gives_everyone_the_result(keys, rival):
    keys.begin("a")
    keys.complete("a", "nul \0 and \ud800")
    for lookup in (keys.peek("a"), rival.begin("a")):
        assert (lookup.state, lookup.result) == ("done", "nul \0 and \ud800")


def test_complete_needs_no_begin_and_replaces_a_result(keys):
    keys.complete("a", "")
    assert keys.peek("a").result == ""
    keys.complete("a", "second")
    assert keys.peek("a").result == "second"


def test_size_counts_done_and_in_flight_keys_once(keys, store):
    keys.begin_many(["a", "b", "a"])
    keys.complete_many({"b": "1", "c": "2"})
    assert (keys.size(), store.idempotency_store("another").size()) == (3, 0)


@pytest.mark.parametrize("key", ["", " \t", "\u3000"])
def test_complete_refuses_a_blank_key(keys, key):
    with pytest.raises(ValueError, match="key"):
        keys.complete(key, "result")


def test_complete_refuses_a_result_that_is_not_text(keys):
    with pytest.raises(ValueError, match="must be text"):
        keys.complete("a", {"label": 1})


@pytest.mark.parametrize("window", [timedelta(0), timedelta(seconds=-1), 1000])
def test_a_window_must_be_a_positive_time(store, window):
    with pytest.raises(ValueError, match="window"):
        store.idempotency_store("work", window)


def test_a_result_expires_after_the_window(store):
    with closing(store.idempotency_store("work", timedelta(hours=1))) as keys:
        keys.complete("a", "old")
        age_answers(store, 3500)
        assert keys.peek("a").state == "done"
        age_answers(store, 101)
        assert (keys.size(), keys.begin("a").state) == (0, "fresh")
        keys.complete("a", "new")
        assert keys.peek("a").result == "new"


def test_closing_frees_the_keys_that_were_begun(keys, rival):
    keys.begin("a")
    keys.close()
    assert rival.begin("a").state == "fresh"


def test_a_late_result_is_kept_only_where_there_is_none(store, keys, rival):
    keys.begin_many(["a", "b"])
    expire_leases(store)
    assert [lookup.state for lookup in rival.begin_many(["a", "b"])] == ["fresh", "fresh"]
    rival.complete("a", "in time")
    keys.complete_many({"a": "late", "b": "late"})
    assert [lookup.result for lookup in rival.peek_many(["a", "b"])] == ["in time", "late"]


def test_of_many_rivals_each_key_is_fresh_for_one(store):
    names = [f"key {number}" for number in range(4000)]
    rivals = [store.idempotency_store("work") for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        lookups = list(pool.map(lambda keys: keys.begin_many(names), rivals))
    for keys in rivals:
        keys.close()
    assert {[lookup.state for lookup in key].count("fresh") for key in zip(*lookups, strict=True)} == {1}


def test_plan_resume_leaves_out_what_is_done_or_in_flight(keys):
    keys.complete("done", "1")
    keys.begin("busy")
    plan = plan_resume([{"key": key} for key in ("new", "done", "busy", "newer")], keys)
    assert (plan.todo, plan.reused, plan.in_flight) == ([{"key": "new"}, {"key": "newer"}], 1, 1)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from(["peek", "begin", "complete"]), st.sampled_from("abc"), st.text())),
    st.uuids(),
)
def test_any_history_matches_a_dictionary(store, steps, name):
    model = {}
    store.db.execute(answers.delete())
    with closing(store.idempotency_store(str(name))) as keys:
        for action, key, text in steps:
            if action == "complete":
                keys.complete(key, text)
                model[key] = ("done", text)
                continue
            lookup = getattr(keys, action)(key)
            assert (lookup.state, lookup.result) == model.get(key, ("fresh", None))
            if action == "begin":
                model.setdefault(key, ("in-flight", None))
        assert keys.size() == len(model)
