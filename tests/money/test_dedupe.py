import pandas as pd
import pytest
from pydantic import BaseModel

from perf_dagster.testing import Error
from tests.batch_api.steering import leave_out
from tests.support.pipeline import number_of

pytestmark = pytest.mark.through_dagster


class Label(BaseModel):
    label: str


def repeats(count):
    return pd.DataFrame({"id": range(count), "text": [f"ticket {id % 5}" for id in range(count)]})


@pytest.fixture
def deduped(pipeline, provider):
    """Twenty rows with five prompts. Each reply differs from the last to the same prompt."""
    pipeline.source = repeats(20)
    pipeline.options["dedupe"] = True
    provider.configure(respond=lambda call: f"{number_of(call)}.{call.attempt}")
    return pipeline


def assert_adds_up(plan, **expected):
    parts = {name: plan.get(name, 0) for name in ("reused", "in_flight", "to_send", "duplicates")}
    assert parts == dict.fromkeys(parts, 0) | expected
    assert sum(parts.values()) == plan["rows"]
    assert (
        sum(plan.get(why, 0) for why in ("new_rows", "redo", "failed_before", "retry_quarantined"))
        == plan["to_send"]
    )


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"delivery": "batch_api"}], ids=str)
def test_rows_with_one_request_share_one_answer(deduped, store_url, options):
    deduped.store_url = store_url
    run = deduped.run(**options)
    assert_adds_up(run.plan, to_send=5, duplicates=15)
    assert run.billed == 5
    assert list(deduped.table["answer"]) == [f"{id % 5}.1" for id in range(20)]
    assert deduped.table["_cost_usd"].sum() == pytest.approx(run.check["cost_usd"])


@pytest.mark.parametrize(("first", "bought"), [(True, 5), (False, 20)])
def test_switching_buys_nothing_again(deduped, first, bought):
    assert deduped.run(dedupe=first).billed == bought
    answers = list(deduped.table["answer"])
    assert deduped.run(dedupe=not first).billed == 0
    assert list(deduped.table["answer"]) == answers


@pytest.mark.parametrize("first", [True, False])
def test_switching_halfway_buys_no_answered_request_again(deduped, provider, first):
    deduped.run(["plan", "buckets"], buckets=("000", "000"), dedupe=first)
    answered = len({call.prompt for call in provider.calls})
    assert 0 < answered <= 5
    run = deduped.run(dedupe=not first)
    assert (run.billed, run.check["ok"]) == ((5 - answered) * (4 if first else 1), 20)


def test_new_rows_take_the_answers_of_rows_that_have_left(deduped):
    deduped.run()
    deduped.source = repeats(40)[20:]
    run = deduped.run()
    assert_adds_up(run.plan, duplicates=20)
    assert (run.billed, run.check["ok"]) == (0, 20)


def test_new_rows_wait_for_twins_that_are_out_in_a_provider_batch(deduped, provider):
    leave_out(deduped, delivery="batch_api")
    provider.configure(batch_hold=False)
    deduped.source = repeats(200)
    run = deduped.run()
    assert_adds_up(run.plan, reused=4, in_flight=4, duplicates=192)
    assert (run.check["ok"], provider.stats.billed) == (200, 5)


def test_redo_renews_only_the_named_rows(deduped):
    deduped.run()
    run = deduped.run(config={"redo": [1, 6]})
    assert_adds_up(run.plan, reused=18, to_send=1, duplicates=1)
    assert run.billed == 1
    assert deduped.run().billed == 0
    assert list(deduped.table["answer"][1::5]) == ["1.2", "1.2", "1.1", "1.1"]


def test_twins_fail_and_recover_together(deduped, provider):
    provider.configure(
        respond=lambda call: Error(400, "prompt is too long") if number_of(call) == 3 else None
    )
    assert deduped.run().check["permanent"] == 4
    assert list(deduped.failures["id"]) == [3, 8, 13, 18]
    provider.configure(respond=None)
    run = deduped.run()
    assert_adds_up(run.plan, reused=16, to_send=1, duplicates=3)
    assert (run.billed, run.check["ok"]) == (1, 20)


@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_twins_get_the_reply_that_was_asked_for_again(deduped, provider, delivery):
    deduped.options |= {"output": Label, "delivery": delivery}
    provider.configure(
        respond=lambda call: "no" if call.attempt <= {1: 1, 2: 2}.get(number_of(call), 0) else None
    )
    run = deduped.run()
    assert (run.billed, run.check["quarantined"]) == (7, 4)
    run = deduped.run(config={"retry_quarantined": True})
    assert_adds_up(run.plan, reused=16, to_send=1, duplicates=3)
    assert (run.billed, run.check["ok"]) == (1, 20)
