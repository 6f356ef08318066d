import math
from types import SimpleNamespace

import pytest

from perf_dagster.policy import (
    IdempotencyLookup,
    IdempotencyState,
    ResumePlan,
    plan_resume,
    required_window_ms,
)


class Store:
    def __init__(self, states):
        self.states, self.asked = states, []

    def peek_many(self, keys):
        self.asked.append(list(keys))
        return [IdempotencyLookup(IdempotencyState(self.states.get(key, "fresh"))) for key in keys]


@pytest.mark.parametrize("item_type", [dict, SimpleNamespace])
def test_only_fresh_items_are_left_to_do_after_one_lookup(item_type):
    keys = ["new", (1, b"a"), 7, "done", "also new"]
    items = [item_type(key=key) for key in keys]
    store = Store({(1, b"a"): "done", 7: "in-flight", "done": "done"})

    assert plan_resume(iter(items), store) == ResumePlan([items[0], items[4]], reused=2, in_flight=1)
    assert store.asked == [keys]


@pytest.mark.parametrize("bad", [0.5, math.nan, math.inf])
def test_a_window_is_made_of_whole_milliseconds(bad):
    with pytest.raises(ValueError, match="clock_skew_ms"):
        required_window_ms(1, 1, bad)
