"""Accuracy and corrections beside the options that change how rows are asked."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from perf_dagster import Accuracy, Distill, Escalate
from perf_dagster.engine.job import Job
from perf_dagster.store import Store
from perf_dagster.testing import Error
from tests.checks.teams import BAD, TEAMS, TRUTH, answer, labelled
from tests.support.pipeline import number_of, tickets

CHECKS = [Accuracy(labelled(40), TRUTH, at_least=0.9)]
FEWER_CALLS = [
    {"pack": 10},
    {"escalate": Escalate("spare", when=lambda answer: answer.team == "tech")},
    {"distill": Distill(agreement=0.9)},
]


@pytest.mark.slow
@pytest.mark.parametrize("options", FEWER_CALLS)
def test_accuracy_and_corrections_work_with_fewer_calls(notebook, options):
    assert notebook.run(tickets(30), prompt=BAD, checks=CHECKS, **options).table.empty

    fixes = pd.DataFrame({"id": [0, 1], "team": ["sales", None], "urgent": True})
    result = notebook.run(tickets(30), checks=CHECKS, corrections=fixes, **options)
    assert result.verdict["mode"] == "all"
    assert list(result.table["team"]) == ["sales", *(TEAMS[id % 3] for id in range(1, 30))]
    assert (
        list(result.table["_model"][:3] == "correction")
        == list(result.table["urgent"][:3])
        == [True, True, False]
    )


def test_a_variant_may_pack_or_escalate(notebook, provider):
    provider.configure(
        respond=lambda call: answer(call) | ({"team": "tech"} if call.model == "model" else {})
    )
    variants = {"packed": FEWER_CALLS[0], "escalated": FEWER_CALLS[1]}
    table = (
        notebook.batch()
        .compare(labelled(30), variants, truth=TRUTH, llm=notebook.llm, store=notebook.store)
        .table
    )
    assert list(table["accuracy"]) == [1 / 3, 1 / 3, 1]
    assert table["cost_per_1000"][2] > table["cost_per_1000"][0]  # it pays both models


def test_labelled_rows_that_failed_are_asked_again_by_the_next_job(notebook, provider):
    provider.configure(respond=lambda call: Error(400, "No.") if number_of(call) % 20 == 19 else answer(call))
    assert notebook.run(tickets(3), checks=CHECKS).checks["accuracy"].metadata["failed"] == 2
    provider.configure(respond=answer)
    assert (notebook.run(tickets(3), checks=CHECKS).verdict["mode"], provider.stats.billed) == ("all", 43)


@pytest.mark.slow
@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_four_workers_at_once_ask_the_labelled_rows_once_and_wait_for_each_other(
    notebook, provider, sqlite_url, delivery
):
    provider.configure(latency_s=0.1)
    definition = notebook.batch(checks=CHECKS, workers=4, delivery=delivery)._definition

    def step(work):
        with Store(sqlite_url) as store:
            return work(Job(definition, notebook.llm.settings(embeds=False), store, "one job"))

    def verdict(job):
        with job.judge() as judgement:
            return judgement.verdict

    step(lambda job: job.plan(tickets(20)))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda worker: step(lambda job: job.send(worker=worker)), range(4)))
    assert (step(verdict).ok, provider.stats.billed) == (20, 60)
