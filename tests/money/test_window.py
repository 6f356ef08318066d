from datetime import timedelta

import pytest

from perf_dagster.store import Store
from tests.support.ageing import age_answers
from tests.support.pipeline import tickets

DAY = timedelta(days=1)


def age(pipeline, by):
    with Store(pipeline.store_url) as store:
        age_answers(store, by.total_seconds())


def test_a_window_that_is_too_short_is_refused(pipeline):
    run = pipeline.run(window=timedelta(minutes=5))
    assert "at least 0:10:15" in run.error
    assert run.sent == 0


@pytest.mark.slow
@pytest.mark.through_dagster
@pytest.mark.parametrize(
    ("options", "bought"), [({}, 20), ({"dedupe": True, "prompt": "{kind}"}, 1)], ids=str
)
def test_an_expired_answer_is_bought_once(pipeline, options, bought):
    pipeline.options |= {"window": DAY, **options}
    pipeline.source = tickets(20).assign(kind="same")
    pipeline.run()
    age(pipeline, 0.9 * DAY)
    assert pipeline.run().billed == 0
    age(pipeline, 0.2 * DAY)
    run = pipeline.run()
    assert (run.plan["expired"], run.billed, run.check["ok"]) == (bought, bought, 20)
    assert pipeline.run().billed == 0


@pytest.mark.slow
@pytest.mark.through_dagster
def test_overlapping_jobs_buy_an_expired_answer_once(pipeline, store_url):
    pipeline.store_url = store_url
    pipeline.options["window"] = DAY
    pipeline.run()
    age(pipeline, 2 * DAY)
    first, second = {"dagster/backfill": "first"}, {"dagster/backfill": "second"}
    pipeline.run("plan", tags=first)
    some = pipeline.run("buckets", buckets=("000", "001"), tags=first).billed
    assert pipeline.run("plan", tags=second).plan["expired"] == 20 - some
    assert [pipeline.run("buckets", tags=job).billed for job in (second, first)] == [20 - some, 0]
    assert pipeline.run("gate", tags=first).check["ok"] == 20


def test_an_answer_does_not_expire_in_the_middle_of_a_job(pipeline):
    pipeline.options["window"] = DAY
    pipeline.run(["plan", "buckets"])
    age(pipeline, 2 * DAY)
    run = pipeline.run(["buckets", "gate"])
    assert (run.billed, run.check["ok"]) == (0, 20)
