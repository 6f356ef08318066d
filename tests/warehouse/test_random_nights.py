"""Seeded nights of every kind, with the gate killed around its publish, and a reader watching."""

import datetime as dt
import random
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest

from perf_dagster import CommitPolicy, SqlTable
from perf_dagster.testing import Error, default_answer
from tests.support.pipeline import number_of
from tests.warehouse.killing import publish_and_die
from tests.warehouse.nights import HALF_MAY_FAIL

NIGHTS = 16
LOOKBACK_DAYS = 2
PROMPTS = ["Classify {text}", "Route {text}"]
BOTH_TABLES = "select id, answer from triage union all select id, null from triage_failures"


class History:
    """Changes the tickets at random, and knows what a full run would publish."""

    def __init__(self, nights, seed):
        self.nights = nights
        self.random = random.Random(seed)
        self.texts = {}
        self.today = 0
        self.refused = set()
        self.answered = set()
        nights.source = replace(nights.source, lookback=dt.timedelta(LOOKBACK_DAYS))
        nights.options |= {"prompt": PROMPTS[0], "on_change": "rebuy"}
        nights.provider.configure(respond=self._respond)
        self._write(range(8), on=0)

    def live_a_day(self):
        pick, options = self.random, self.nights.options
        options["commit"] = CommitPolicy() if pick.random() < 0.25 else HALF_MAY_FAIL
        self.refused = {id for id in self.refused if pick.random() < 0.7}
        if pick.random() < 0.2:
            return  # a quiet night
        self.today += pick.choice([0, 1, 3, 3])  # with 0, the new rows tie with the cursor
        changed = [*pick.sample(sorted(self.texts), pick.randrange(3)), *self._new_ids(pick.randrange(1, 4))]
        self._write(changed, on=self.today)
        self._write(self._new_ids(pick.randrange(2)), on=self.today - LOOKBACK_DAYS)  # late
        self.refused |= {id for id in changed if pick.random() < 0.25}
        if pick.random() < 0.2:
            options["prompt"] = PROMPTS[options["prompt"] == PROMPTS[0]]

    def full_run(self):
        """Each row's answer, or None if it fails."""
        prompts = {id: self.nights.options["prompt"].format(text=text) for id, text in self.texts.items()}
        return {
            id: None if id in self.refused and prompt not in self.answered else default_answer(prompt)
            for id, prompt in prompts.items()
        }

    def _new_ids(self, count):
        return range(len(self.texts), len(self.texts) + count)

    def _write(self, ids, on):
        text = f"text-{self.random.getrandbits(32)}"
        self.nights.write(ids, on, text)
        self.texts |= {id: f"{text} {id}" for id in ids}

    def _respond(self, call):
        if number_of(call) in self.refused:
            return Error(400, "maximum context length exceeded")
        self.answered.add(call.prompt)
        return None


@contextmanager
def watching(warehouse):
    """Every state that a reader saw. DuckDB lets none in while another process writes."""
    seen, stop = set(), threading.Event()

    def watch():
        with warehouse.connect() as connection:
            while not stop.wait(0.002):
                seen.add(frozenset(connection.execute(BOTH_TABLES).fetchall()))

    reader = threading.Thread(target=watch if warehouse.is_postgres else None)
    reader.start()
    try:
        yield seen
    finally:
        stop.set()
        reader.join()
    assert seen or not warehouse.is_postgres


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_random_nights_with_kills_end_in_a_full_runs_table(nights, seed):
    history, happened = History(nights, seed), Counter()
    pick, warehouse = history.random, nights.warehouse
    nights.publish()
    for _ in range(NIGHTS):
        history.live_a_day()
        before = frozenset(warehouse(BOTH_TABLES))
        with watching(warehouse) as seen:
            if pick.random() < 0.5:
                after_commit = pick.random() < 0.5
                writes = pick.randrange(4) if after_commit else pick.randrange(2, 14)
                was_killed = publish_and_die(nights, after_commit=after_commit, writes=writes)
                happened["killed after" if after_commit else "killed before"] += was_killed
                may_be_unchanged = True
            else:
                may_be_unchanged = nights.publish().held
                happened["held" if may_be_unchanged else "published"] += 1
        after = frozenset(warehouse(BOTH_TABLES))
        assert seen <= {before, after}
        is_unchanged = {row for row in after if row[1]} == {row for row in before if row[1]}
        assert after == set(history.full_run().items()) or (may_be_unchanged and is_unchanged)
    assert len(+happened) == 4, happened

    history.refused = set()
    assert nights.publish().mode == "all"
    assert nights.provider.stats.rebilled == 0
    nights.source = replace(nights.source, cursor=None, lookback=None)
    nights.destination = SqlTable(warehouse.url, "whole")
    nights.publish(write="replace")
    assert (nights.billed, nights.failed) == (0, [])
    assert warehouse("select * from triage order by id") == warehouse("select * from whole order by id")
