import random
from datetime import timedelta
from typing import Literal

import pytest
from pydantic import BaseModel

from perf_dagster import (
    BatchError,
    BatchResource,
    Distill,
    Escalate,
    OpenAIProvider,
    embedding_batch,
    llm_batch,
)
from perf_dagster.store import Store
from perf_dagster.testing import Answer
from tests.fewer_calls.support import Triage, id_of, team_of, tickets, triage
from tests.support.ageing import age_answers


@pytest.fixture
def distilling(triaging):
    triaging.source = tickets(600)
    triaging.options["distill"] = Distill(agreement=0.95)
    return triaging


def distilled(table):
    return table[table["_model"] == "distilled"]


def agreement(table, source):
    return (table["team"].to_numpy() == source["text"].map(team_of).to_numpy()).mean()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"delivery": "batch_api"}, {"pack": 10}, {"dedupe": True}], ids=str)
def test_most_rows_are_free_and_a_rerun_changes_nothing(distilling, options):
    result = distilling.run(**options)
    free, verdict = distilled(result.table), result.verdict
    assert verdict["mode"] == "all"
    assert verdict["distilled"] == len(free) == 600 - verdict["bought"] > 300
    assert agreement(result.table, distilling.source) >= verdict["certified_agreement"] >= 0.95
    assert set(free["_cost_usd"]) == {0}
    assert verdict["saved_usd"] == pytest.approx(
        verdict["total_cost_usd"] / verdict["bought"] * len(free), rel=0.01
    )
    assert distilling.publish(**options).bought == distilling.billed == distilling.report.to_send == 0
    assert distilling.sink.table.equals(result.table)


@pytest.mark.slow
def test_it_works_on_postgresql(distilling, postgres_url):
    distilling.store_url = postgres_url
    assert distilling.publish().savings["distilled"] > 300
    assert (distilling.publish().mode, distilling.billed) == ("all", 0)


@pytest.mark.slow
def test_switching_it_off_buys_only_the_rest_and_meets_no_guard(distilling):
    distilling.source = tickets(2000)
    rest = distilling.publish().savings["distilled"]
    assert rest > 1000
    distilling.publish(distill=None)
    assert distilling.billed == rest
    assert distilling.publish().savings["distilled"] == 0


@pytest.mark.slow
def test_a_changed_prompt_meets_the_guard(distilling):
    distilling.source = tickets(1200)
    distilling.publish()
    with pytest.raises(BatchError, match="1,200 rows again"):
        distilling.publish(prompt="Sort {text}")


@pytest.mark.slow
def test_new_rows_have_an_audit_of_their_own_and_old_labels_stay(distilling, provider):
    before = distilling.run().table
    distilling.source = tickets(610)
    distilling.run()
    assert distilling.billed == 10

    # The model treats these otherwise than any row that the classifier has seen.
    distilling.source = tickets(1200)
    provider.configure(
        respond=lambda call: {"team": random.Random(id_of(call)).choice(["billing", "bugs", "other"])}
    )
    assert distilling.run().table[:600].equals(before)
    assert distilling.billed == 590

    distilling.source = tickets(1800)
    provider.configure(respond=triage)
    result = distilling.run()
    assert result.table[:600].equals(before)
    assert result.verdict["certified_agreement"] >= 0.95


@pytest.mark.slow
def test_new_rows_like_the_old_need_few_answers(distilling):
    distilling.run()
    distilling.source = tickets(1200)
    assert agreement(distilling.run().table, distilling.source) >= 0.95
    assert 0 < distilling.billed <= 200


@pytest.mark.slow
def test_a_higher_aim_holds_the_table_until_it_is_audited_again(distilling):
    distilling.publish(distill=Distill(agreement=0.9))
    with distilling.job(distill=Distill(agreement=0.99)) as job:
        assert job.plan(distilling.source).to_send > 300
        with job.judge() as judgement:
            assert "No audit covers" in judgement.verdict.reason
    assert distilling.publish(distill=Distill(agreement=0.99)).savings["certified_agreement"] >= 0.99


@pytest.mark.slow
def test_a_few_rows_may_leave_but_a_table_of_distilled_rows_alone_is_audited_again(distilling):
    distilling.source = whole = tickets(1500)
    table = distilling.run().table
    distilling.source = whole[20:]
    distilling.run()
    assert distilling.billed == 0
    distilling.source = whole[table["_model"] == "distilled"][:300]
    assert distilling.run().verdict["certified_agreement"] >= 0.95
    assert distilling.billed > 0


@pytest.mark.slow
def test_redo_and_window_reach_distilled_rows(distilling):
    key = int(distilled(distilling.run().table)["id"].iloc[0])
    assert distilling.run({"redo": [key]}).table["_model"][key] == "model"
    assert distilling.billed == 1
    with Store(distilling.store_url) as store:
        age_answers(store, 3 * 86_400)
    bought = distilling.run(window=timedelta(days=2)).verdict["bought"]
    assert distilling.billed == bought > 250
    distilling.run(window=timedelta(days=2))
    assert distilling.billed == 0


@pytest.mark.slow
def test_the_report_names_a_rare_label_that_is_always_wrong(distilling, provider):
    class Rare(BaseModel):
        team: Literal["billing", "bugs", "other", "fraud"]

    distilling.source = tickets(3000)
    provider.configure(
        respond=lambda call: (
            {"team": "fraud"} if random.Random(-id_of(call) - 1000000.0).random() < 0.03 else triage(call)
        )
    )
    result = distilling.run(output=Rare)
    assert result.verdict["weakest_labels"].startswith("team=fraud (0 of ")
    assert result.verdict["agreement_by_label"][0]["label"] == "fraud"
    assert "Weakest labels in the audit: team=fraud" in repr(result)


@pytest.mark.slow
def test_rows_that_fail_are_failures_and_not_distilled(distilling, provider):
    provider.configure(
        respond=lambda call: Answer("No.", "refusal") if id_of(call) % 100 == 0 else triage(call)
    )
    distilling.source = tickets(1500)
    result = distilling.run()
    assert (
        set(result.failures["id"])
        == {id_of(call) for call in provider.calls if id_of(call) % 100 == 0}
        != set()
    )
    assert result.verdict["pending"] == 0


@pytest.mark.slow
def test_a_job_that_the_cap_stops_goes_on_to_the_same_table(distilling, provider, tmp_path):
    whole = distilling.run()
    bill, distilling.store_url = distilling.billed, f"sqlite:///{tmp_path / 'other.db'}"
    with pytest.raises(BatchError, match="max_cost_usd"):
        distilling.run(max_cost_usd=whole.verdict["cost_usd"] * 0.7, max_output_tokens=16)
    assert 0 < distilling.billed < bill
    assert distilling.run(max_output_tokens=16).table.equals(whole.table)
    assert provider.stats.billed == 2 * bill


def test_a_sample_of_buckets_buys_only_its_own_rows(distilling):
    with distilling.job(buckets=20) as job:
        plan = job.plan(distilling.source).plan
        job.send([3])
    assert distilling.billed == plan.summary.rows_by_bucket[3]


@pytest.mark.slow
def test_all_three_combine_and_the_classifier_learns_the_final_answers(distilling, provider):
    provider.configure(respond=lambda call: {"team": "bugs"} if call.model == "spare" else triage(call))
    distilling.options |= {"pack": 10, "escalate": Escalate("spare", when={"team": "other"})}
    table = distilling.run().table
    assert set(table["_model"]) == {"model", "spare", "distilled"}
    assert set(table["team"]) == {"billing", "bugs"}
    assert distilling.run().table.equals(table)
    assert distilling.billed == 0
    assert "other" in set(distilled(distilling.run(escalate=Escalate("spare")).table)["team"])


@pytest.mark.slow
def test_features_come_from_an_embedding_batch(distilling, provider):
    # The prompt shows only a number, so the text would teach nothing.
    source = distilling.source
    teams = list(source["text"].map(team_of))
    source["team"] = teams
    provider.configure(
        respond=lambda call: None if call.api == "embeddings" else {"team": teams[id_of(call)]}
    )
    vectors = embedding_batch("vectors", key="id", text="{team}", model="model")
    distilling.options |= {"prompt": "Classify {id}", "distill": Distill(features=vectors)}
    with pytest.raises(BatchError, match="Run that batch first"):
        distilling.run()
    assert distilling.billed == 0
    vectors.run(
        source,
        llm=OpenAIProvider(base_url=provider.base_url),
        store=BatchResource(store_url=distilling.store_url),
    )
    table = distilling.run().table
    assert list(table["team"]) == teams
    assert len(distilled(table)) > 300


def test_long_instructions_do_not_crowd_out_the_row(distilling):
    rules = "\n".join(f"Rule {number}: mind invoices, crashes and careers." for number in range(100))
    table = distilling.run(prompt=f"{rules}\nTicket {{id}}\n{rules}\n{{text}}").table
    assert len(distilled(table)) > 300


class WithReason(Triage):
    reason: str


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"distill": True}, "must be a Distill"),
        (lambda: {"distill": Distill(agreement=95)}, "below 1"),
        (lambda: {"distill": Distill(confidence=1)}, "below 1"),
        (lambda: {"distill": Distill(), "output": None}, "'answer' is not one"),
        (lambda: {"distill": Distill(), "output": WithReason}, "'reason' is not one"),
        (lambda: {"distill": Distill(), "on_change": "keep"}, 'with on_change="keep"'),
        (lambda: {"distill": Distill(features=llm_batch("x", prompt="{a}"))}, "an embedding_batch"),
    ],
)
def test_mistakes_are_refused_where_the_batch_is_defined(options, words):
    with pytest.raises(BatchError, match=words):
        llm_batch("triage", **{"prompt": "{text}", "output": Triage, **options()})
