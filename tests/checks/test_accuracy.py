import dagster as dg
import pytest
from scipy.stats import binomtest

from perf_dagster import Accuracy, BatchError, CommitPolicy, embedding_batch
from tests.checks.teams import BAD, TRUTH, answer, labelled
from tests.support.pipeline import QUIET, number_of, tickets, values


def accuracy(rows=None, **options):
    return [Accuracy(labelled(40) if rows is None else rows, TRUTH, **{"at_least": 0.9} | options)]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"workers": 4}, {"delivery": "batch_api"}])
def test_a_bad_prompt_buys_only_the_labelled_rows_and_the_good_table_stays(pipeline, options):
    pipeline.options |= {"checks": accuracy(), **options}
    good = pipeline.run()
    assert good.evaluations["accuracy"].passed
    assert (good.billed, good.plan["accuracy_to_send"]) == (60, 40)
    published = pipeline.table

    bad = pipeline.run(prompt=BAD)
    assert (bad.success, bad.billed, bad.check["mode"]) == (False, 40, "hold")
    assert pipeline.table.equals(published)
    assert not bad.materializations("triage") + bad.materializations("report")
    assert bad.buckets["000"]["stopped_by_check"] == "accuracy"
    assert "The check accuracy failed. 13 of 40" in bad.check["reason"]
    shown = values(bad.evaluations["accuracy"].metadata)
    assert shown["accuracy"] == 0.325
    assert shown["accuracy_low"] == round(binomtest(13, 40, alternative="greater").proportion_ci().low, 4)
    assert "| team | tech | billing | 14 |" in shown["confusions"]
    assert "20 of 27 shown" in shown["wrong_rows"]
    assert "| ticket 1000000 | tech | billing |" in shown["wrong_rows"]


@pytest.mark.slow
def test_labelled_rows_may_be_an_asset_and_the_steps_may_run_apart(pipeline, store_url):
    @dg.asset
    def gold():
        return labelled(40)

    pipeline.store_url, pipeline.more_assets = store_url, [gold]
    pipeline.options |= {"checks": accuracy(gold), "previews": False}
    dg.materialize([gold], resources={"io_manager": pipeline.io_manager}, run_config=QUIET)
    assert pipeline.run("plan", prompt=BAD).billed == 0
    assert "have not been asked" in pipeline.run("gate", prompt=BAD).evaluations["accuracy"].description
    assert pipeline.run("buckets", prompt=BAD).billed == 40
    held = pipeline.run("gate", prompt=BAD).evaluations["accuracy"]
    assert (held.passed, held.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert "confusions" in held.metadata
    assert "ticket" not in str(held)


@pytest.mark.slow
def test_time_partitions_share_the_labelled_rows(pipeline):
    def run(day, **options):
        days = dg.DailyPartitionsDefinition("2026-01-01")
        assets, resources = pipeline.definitions(partitions_def=days, checks=accuracy(), **options)
        definitions = dg.Definitions(
            assets, jobs=[pipeline.batch.schedule("0 2 * * *").job], resources=resources
        )
        job = definitions.resolve_job_def("triage_schedule_job")
        pipeline.source = tickets(5, day * 10)
        result = job.execute_in_process(QUIET, partition_key=f"2026-01-0{day}", raise_on_error=False)
        return result.success, pipeline.provider.stats.billed

    assert [run(1), run(2), run(3, prompt=BAD)] == [(True, 45), (True, 50), (False, 90)]


def test_labelled_rows_are_bought_once_and_serve_the_table_too(notebook, provider):
    rows = labelled(40, start=0)
    for _ in range(2):
        result = notebook.run(tickets(50), checks=accuracy(rows), on_change="keep")
        assert (result.verdict["mode"], provider.stats.billed) == ("all", 50)
    assert result.table["_definition"].nunique() == 1

    relabelled = notebook.run(tickets(50), checks=accuracy(rows.assign(true_team="tech")), on_change="keep")
    assert (relabelled.verdict["mode"], provider.stats.billed) == ("hold", 50)


def test_a_file_needs_no_key_and_a_prompt_function_never_sees_the_right_values(notebook, provider, tmp_path):
    labelled(40).drop(columns="id").to_csv(tmp_path / "gold.csv", index=False)
    result = notebook.run(
        tickets(3),
        checks=accuracy(tmp_path / "gold.csv"),
        prompt=lambda row: f"{row.get('true_team')} {row['text']}",
    )
    assert result.checks["accuracy"].metadata["right"] == 40
    assert {call.prompt.split()[0] for call in provider.calls} == {"None"}


def test_a_failed_row_counts_as_wrong_and_the_bound_decides(notebook, provider):
    provider.configure(respond=lambda call: "No." if number_of(call) == 1_000_007 else answer(call))
    result = notebook.run(tickets(5), checks=accuracy(), commit=CommitPolicy(max_failure_rate=1))
    check = result.checks["accuracy"]
    assert (check.metadata["accuracy"], check.metadata["failed"], check.passed) == (0.975, 1, False)
    assert "takes 40 right, 1 more. The sample is too small" in result.verdict["reason"]
    assert result.table.empty


@pytest.mark.parametrize(
    ("options", "config"), [({"warn_only": True}, None), ({}, {"accept_checks": ["accuracy"]})]
)
def test_a_check_that_warns_or_is_accepted_lets_the_table_through(pipeline, options, config):
    run = pipeline.run(prompt=BAD, checks=accuracy(**options), config=config)
    assert (run.success, len(pipeline.table)) == (True, 20)
    check = run.evaluations["accuracy"]
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.WARN)


def test_an_acceptance_lasts_for_its_plan_alone(notebook):
    def mode(rows, **config):
        return notebook.run(tickets(rows), config, prompt=BAD, checks=accuracy()).verdict["mode"]

    assert [mode(5, accept_checks=["accuracy"]), mode(5), mode(6)] == ["all", "all", "hold"]
    with pytest.raises(BatchError, match="The checks are 'accuracy'"):
        mode(5, accept_checks=["acuracy"])


def test_the_labelled_rows_count_towards_the_cost_cap(notebook, provider):
    with pytest.raises(BatchError, match="max_cost_usd"):
        notebook.run(tickets(5), checks=accuracy(), max_cost_usd=0.001, max_output_tokens=50)
    assert provider.stats.billed < 40


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (labelled(28), "has 28 rows.* takes 29"),
        (labelled(40).assign(true_team="tach"), "row 1: team cannot be 'tach'"),
        (labelled(40).assign(id=7), "row 2: the key 7 is repeated"),
        (labelled(40).drop(columns="true_team"), "no column 'true_team' in the labelled table"),
        (labelled(40).drop(columns="text"), "no column 'text' in the labelled table"),
        (labelled(40).replace({"ticket 1000002": ""}), "row 3: Every prompt field is blank"),
        ("gold", "Only a Dagster run can load the asset gold"),
    ],
)
def test_bad_labelled_rows_are_named_for_free(notebook, provider, rows, words):
    with pytest.raises(BatchError, match=words):
        notebook.run(tickets(5), checks=accuracy(rows))
    assert provider.stats.requests == 0


def test_a_notebook_gives_the_assets_table_itself(notebook):
    assert (
        notebook.run(tickets(1), {"tables": {"gold": labelled(40)}}, checks=accuracy("gold"))
        .checks["accuracy"]
        .passed
    )


def test_a_check_that_cannot_work_is_refused_when_defined(notebook):
    with pytest.raises(BatchError, match="names 'taem', but the output's fields are 'team', 'urgent'"):
        notebook.batch(checks=[Accuracy("gold", {"taem": "a"}, at_least=0.9)])
    with pytest.raises(BatchError, match="from 0 to 1"):
        accuracy(at_least=90)
    with pytest.raises(BatchError, match="Two checks are named"):
        notebook.batch(checks=accuracy() * 2)
    with pytest.raises(BatchError, match="embeddings"):
        embedding_batch("vectors", text="{text}", checks=accuracy())
