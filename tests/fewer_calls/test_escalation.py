import pytest
from pydantic import BaseModel, Field

from perf_dagster import (
    AnthropicProvider,
    BatchError,
    BatchResource,
    Escalate,
    Image,
    OpenAIProvider,
    RetryBudget,
    llm_batch,
)
from perf_dagster.testing import Answer, Error, SimulatedProvider
from tests.fewer_calls.support import Triage, id_of, team_of, tickets, triage
from tests.support.pipeline import PRICES

OTHERS = Escalate("spare", when=lambda answer: answer.team == "other")


def second_says_bugs(call):
    return {"team": "bugs"} if call.model == "spare" else triage(call)


@pytest.fixture
def escalating(triaging, provider):
    provider.configure(respond=second_says_bugs)
    triaging.source = tickets(60)
    triaging.options["escalate"] = OTHERS
    return triaging


def count(source, team):
    return int((source["text"].map(team_of) == team).sum())


@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_picked_rows_take_the_second_answer_and_cost_both(escalating, delivery):
    result, teams = escalating.run(delivery=delivery), escalating.source["text"].map(team_of)
    assert list(result.table["team"]) == list(teams.replace("other", "bugs"))
    assert list(result.table["_model"]) == ["spare" if team == "other" else "model" for team in teams]
    assert result.verdict["escalated"] == count(escalating.source, "other") == escalating.billed - 60
    assert result.table["_cost_usd"].sum() == pytest.approx(result.verdict["cost_usd"], rel=1e-3)
    assert f"{result.verdict['escalated']} rows escalated" in repr(result)


def test_a_changed_rule_buys_only_what_it_newly_picks(escalating):
    first = escalating.run()
    assert escalating.run().table.equals(first.table)
    assert escalating.billed == 0
    escalating.publish(escalate=Escalate("spare", when={"team": ["other", "billing"]}))
    assert escalating.billed == escalating.report.to_escalate == count(escalating.source, "billing")
    assert set(escalating.run(escalate=None).table["_model"]) == {"model"}
    assert escalating.billed == 0
    escalating.run(escalate=None, model="spare")
    assert escalating.billed == count(escalating.source, "bugs")


@pytest.mark.slow
def test_the_estimate_covers_both_models(escalating):
    escalating.source = tickets(300)
    escalating.publish()
    escalating.source = tickets(900)
    verdict, estimate = escalating.publish(), escalating.report.estimate
    assert estimate.low_usd <= verdict.cost_usd <= estimate.high_usd
    assert estimate.cost_usd == pytest.approx(verdict.cost_usd, rel=0.1)


def test_unusable_replies_go_to_the_second_model_even_if_most_are(escalating, provider):
    escalating.source = tickets(300)
    provider.configure(
        respond=lambda call: (
            Answer("No.", "refusal") if call.model == "model" and id_of(call) % 3 else triage(call)
        )
    )
    result = escalating.run(escalate=Escalate("spare"))
    assert (result.verdict["mode"], result.verdict["escalated"]) == ("all", 200)


def test_a_second_model_that_gives_nothing_usable_is_stopped_early(escalating, provider):
    escalating.source, escalating.llm["max_concurrency"] = tickets(900), 8
    provider.configure(respond=lambda call: Answer("{", "length") if call.model == "spare" else triage(call))
    with pytest.raises(BatchError, match="Stopped early"):
        escalating.run()
    assert escalating.billed <= 900 + 108


def test_a_usable_first_answer_stands_if_the_second_is_unusable(escalating, provider):
    provider.configure(
        respond=lambda call: Answer("No.", "refusal") if call.model == "spare" else triage(call)
    )
    result = escalating.run()
    assert list(result.table["team"]) == list(escalating.source["text"].map(team_of))
    assert result.verdict["escalated_in_vain"] == count(escalating.source, "other")


def test_a_passing_fault_of_the_second_model_fails_the_row_until_the_next_job(escalating, provider):
    unlucky = int(escalating.source["id"][escalating.source["text"].map(team_of) == "other"].iloc[0])
    provider.configure(
        respond=lambda call: (
            Error(500) if (call.model, id_of(call)) == ("spare", unlucky) else second_says_bugs(call)
        )
    )
    result = escalating.run(retries=RetryBudget(max_attempts=1))
    assert list(result.failures["id"]) == [unlucky]
    provider.configure(respond=second_says_bugs)
    assert (escalating.run().verdict["mode"], escalating.billed) == ("all", 1)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_below_confidence_picks_by_the_labels_probability(escalating, provider, api):
    teams = Triage.model_fields["team"].annotation

    class Aliased(BaseModel):
        team: teams = Field(alias="Team")
        why: str

    escalating.llm["api"] = api
    provider.configure(
        respond=lambda call: Answer('{"Team": "bugs", "why": "é"}', confidence=(id_of(call) + 0.5) / 61)
    )
    table = escalating.run(output=Aliased, escalate=Escalate("spare", below_confidence=20 / 61)).table
    assert list(table["_model"]) == ["spare"] * 20 + ["model"] * 40
    escalating.run(output=Aliased, escalate=Escalate("spare", below_confidence=30 / 61))
    assert escalating.billed == 10


def test_answers_without_probabilities_are_counted(escalating):
    escalating.run(escalate=None)
    result = escalating.run(escalate=Escalate("spare", below_confidence=0.8))
    assert (escalating.billed, result.verdict["without_confidence"]) == (0, 60)


def test_the_second_model_may_be_at_another_provider(escalating, provider):
    with SimulatedProvider(respond=second_says_bugs) as other:
        llm = AnthropicProvider(base_url=other.anthropic_base_url, prices=PRICES)
        result = escalating.run(escalate=Escalate("spare", when={"team": "other"}, llm=llm))
        assert (provider.stats.billed, other.stats.billed) == (60, count(escalating.source, "other"))
    assert "other" not in set(result.table["team"])


def test_one_cap_covers_both_models(escalating):
    both = escalating.run(batch_id="uncapped").verdict["cost_usd"]
    escalating.llm["max_concurrency"] = 1
    with escalating.job(max_cost_usd=both * 0.95, max_output_tokens=16, on_change="rebuy") as job:
        job.plan(escalating.source)
        with pytest.raises(BatchError, match="max_cost_usd"):
            job.send()
        assert job.ledger.total().spent_usd <= both * 0.95


@pytest.mark.slow
def test_a_changed_second_model_is_guarded_but_a_new_one_is_not(escalating):
    escalating.source = tickets(1100)
    escalating.publish(escalate=None)
    escalating.publish(escalate=Escalate("spare", when=lambda answer: True))
    with pytest.raises(BatchError, match="1,100 rows again"):
        escalating.publish(escalate=Escalate("third", when=lambda answer: True))
    assert escalating.billed == 0


def test_kept_rows_keep_both_answers_and_redo_renews_both(escalating):
    escalating.publish(on_change="keep")
    before = escalating.sink.table
    escalating.options |= {"on_change": "keep", "prompt": "Sort {text}"}
    for _ in range(2):
        escalating.publish()
        assert escalating.billed == 0
        assert escalating.sink.table.equals(before)
    escalating.publish({"redo": [int(before["id"][before["_model"] == "spare"].iloc[0])]})
    assert escalating.billed == 2


def test_compare_sets_the_pair_beside_each_model_alone(escalating, provider, sqlite_url):
    batch = llm_batch("triage", **escalating.options)
    variants = {"first": {"escalate": None}, "second": {"model": "spare"}}
    llm, store = OpenAIProvider(base_url=provider.base_url), BatchResource(store_url=sqlite_url)
    report = batch.compare(escalating.source, variants, llm=llm, store=store)
    assert list(report.table["variant"]) == ["current", "first", "second"]
    assert provider.stats.billed == 120


def test_duplicates_are_escalated_once(escalating):
    escalating.source["text"] = "hello 1"
    assert escalating.run(dedupe=True).verdict["escalated"] == 60
    assert escalating.billed == 2


def test_a_packed_batch_escalates_its_rows_singly(escalating, provider):
    provider.configure(respond=lambda call: {"team": "other" if call.model == "model" else "bugs"})
    assert set(escalating.run(pack=10).table["team"]) == {"bugs"}
    assert {call.pack_size for call in provider.calls if call.model == "spare"} == {1}


def test_attached_files_reach_the_second_model_in_a_later_job(escalating, provider):
    png = b"\x89PNG\r\n\x1a\n" + bytes(20)
    escalating.options["prompt"] = lambda row: [Image(png), row["text"]]
    escalating.run(escalate=Escalate("spare"))
    assert escalating.run().verdict["mode"] == "all"
    assert "image_url" in str(provider.calls[-1].body)


def test_a_rule_that_raises_names_the_row_and_loses_no_answer(escalating):
    with pytest.raises(BatchError, match=r"`when` raised on the answer for row .*tem"):
        escalating.run(escalate=Escalate("spare", when=lambda answer: answer.tem))
    escalating.run()
    assert escalating.billed == count(escalating.source, "other")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"escalate": "spare"}, "must be an Escalate"),
        (lambda: {"escalate": Escalate(" ")}, "model must be"),
        (lambda: {"escalate": Escalate("spare", below_confidence=80)}, "below 1"),
        (lambda: {"escalate": Escalate("spare", when="other")}, "a function of the answer"),
        (lambda: {"escalate": Escalate("spare", when={"tem": "other"})}, "the fields are team"),
        (lambda: {"escalate": Escalate("spare", when={"team": "Other"})}, "never is"),
        (lambda: {"escalate": Escalate("spare", below_confidence=0.8), "pack": 5}, "with pack"),
    ],
)
def test_mistakes_are_refused_where_the_batch_is_defined(options, words):
    with pytest.raises(BatchError, match=words):
        llm_batch("triage", prompt="{text}", output=Triage, **options())


@pytest.mark.parametrize(
    ("escalate", "llm", "words"),
    [
        (Escalate("model"), OpenAIProvider, "the same again"),
        (Escalate("spare", provider_key="dear"), OpenAIProvider, "llm="),
        (Escalate("spare", below_confidence=0.8), AnthropicProvider, "gives none"),
    ],
)
def test_mistakes_about_the_provider_are_refused_before_sending(provider, sqlite_url, escalate, llm, words):
    batch = llm_batch("triage", prompt="{text}", model="model", output=Triage, escalate=escalate)
    with pytest.raises(BatchError, match=words):
        batch.run(tickets(5), llm=llm(base_url=provider.base_url), store=BatchResource(store_url=sqlite_url))
    assert provider.stats.requests == 0
