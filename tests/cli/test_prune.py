from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pandas as pd
import pytest

from perf_dagster import BatchError
from perf_dagster.engine.admin.prune import survey
from perf_dagster.store import Store
from perf_dagster.store.leases import Lease
from perf_dagster.store.schema import answers, plans
from perf_dagster.store.submissions import Stage, Submission, SubmittedRow
from perf_dagster.testing import Answer
from tests.support.pipeline import tickets


@pytest.fixture
def shrunk(pipeline, provider):
    """Of 20 answers, the published plan uses 15."""
    provider.configure(respond=lambda call: Answer("fine", input_tokens=1000, output_tokens=200))
    pipeline.run()
    pipeline.source = tickets(15)
    pipeline.run()
    with Store(pipeline.store_url) as store:
        age(store, days=31)
        yield store.batch("triage")


def age(store, days):
    earlier = {name: answers.c[name] - days * 86400 for name in ("bought_at", "published_at")}
    store.db.execute(answers.update().values(earlier))


@pytest.mark.slow
def test_what_was_published_or_bought_lately_is_kept(cli, pipeline, store_url):
    pipeline.store_url = store_url
    pipeline.run()
    with Store(store_url) as store:
        age(store, days=100)
        pipeline.run(["plan", "buckets"], prompt="Never published {text}")
        age(store, days=10)
        pipeline.source = tickets(15)
        pipeline.run()
        age(store, days=5)
        store.db.execute(plans.delete().where(~plans.c.published))  # its job has been idle for days

    assert cli("prune", "triage", "--yes").splitlines() == [
        "Keeping 40 answers of triage.",
        "  15 used by a plan of some deployment, or by a provider batch that is out",
        "  5 in a published table within the last 30 days",
        "  20 bought within the last 30 days",
        "Nothing to prune.",
    ]
    assert "Deleted 20 answers" in cli("prune", "triage", "--yes", "--older-than", "1w")
    assert "Deleted 5 answers" in cli("prune", "triage", "--yes", "--older-than", "96 hours")
    assert pipeline.run().sent == 0


@pytest.mark.parametrize("text", ["-1", "1m", "soon", "1e9", ""])
def test_a_duration_that_is_not_clear_is_refused(cli, text):
    assert "not a duration" in cli("prune", "triage", "--older-than", text, fails=True)


def test_an_answer_that_a_refreshed_row_falls_back_on_is_kept(cli, pipeline):
    pipeline.run(on_change="keep")
    pipeline.run("plan", on_change="keep", prompt="Next {text}", config={"refresh": 5})
    with Store(pipeline.store_url) as store:
        store.db.execute(plans.delete().where(plans.c.published))
    assert "Nothing to prune" in cli("prune", "triage", "--yes", "--older-than", "0")


def test_it_says_what_would_go_and_asks_first(cli, shrunk):
    output = cli("prune", "triage", answer="n\n", fails=True)
    assert "Keeping 15 answers of triage." in output
    assert "Unused: 5 answers, which cost $0.01." in output
    assert shrunk.answers.count() == 20
    assert "Deleted 5 answers" in cli("prune", "triage", answer="y\n")
    assert shrunk.answers.count() == 15


@pytest.mark.slow
def test_what_any_plan_or_another_batch_uses_is_kept(cli, pipeline, store_url):
    pipeline.store_url = store_url
    pipeline.run(batch_id="other")
    pipeline.run()
    pipeline.source = tickets(15)
    pipeline.run()
    pipeline.source = tickets(10, start=8)
    pipeline.run("plan")

    assert "Deleted 2 answers" in cli("prune", "triage", "--yes", "--older-than", "0")
    pipeline.source = tickets(20)
    assert pipeline.run().sent == 2
    assert pipeline.run(batch_id="other").sent == 0


def test_the_source_of_a_duplicate_is_kept(cli, pipeline):
    for id in (1, 2):
        pipeline.source = pd.DataFrame({"id": [id], "text": ["the same"]})
        assert pipeline.run(dedupe=True).success
    assert "2 used by a plan" in cli("prune", "triage", "--yes", "--older-than", "0")


def test_rows_that_are_out_in_a_provider_batch_are_shown_and_kept(cli, shrunk):
    ids = [id for stripe in range(256) for (id,) in shrunk.answers.in_stripe(stripe)]
    out = Submission("token", 1, "endpoint", "account", 2, Stage.SUBMITTED, provider_id="batch_1")
    with Lease(shrunk.db) as lease:
        shrunk.submissions.save_if_held(lease, out, [SubmittedRow(id, 1, 0, "key") for id in ids])
    assert f"Provider batch batch_1: {len(ids)} rows, submitted" in cli("status")  # in two packs
    assert "Nothing to prune" in cli("prune", "triage", "--yes")


def test_it_refuses_while_a_run_is_planning(cli, shrunk):
    with shrunk.plans().draft():
        assert "is planning" in cli("prune", "triage", "--yes", fails=True)
    assert shrunk.answers.count() == 20


def test_it_refuses_while_a_run_is_sending(shrunk, pipeline, provider):
    def try_to_prune():
        with survey(shrunk, timedelta(0)) as pruning:
            pruning.delete()

    def respond(call):
        refusals.append(pool.submit(try_to_prune).exception())

    refusals = []
    provider.configure(respond=respond)
    pipeline.source = tickets(1, start=30)
    with ThreadPoolExecutor() as pool:
        pipeline.run()
    assert "Prune when it has ended" in str(refusals[0])
    assert shrunk.answers.count() == 21


def test_a_plan_made_while_it_waits_for_an_answer_stops_it(shrunk, pipeline):
    with survey(shrunk, timedelta(0)) as pruning:
        pipeline.source = tickets(20)
        pipeline.run("plan")
        with pytest.raises(BatchError, match="changed the batch's plans"):
            pruning.delete()
    assert shrunk.answers.count() == 20
