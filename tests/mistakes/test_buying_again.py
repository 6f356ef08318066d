"""The guard on buying again stops accidents, and lets ordinary work pass."""

import itertools
from datetime import timedelta

import pandas as pd
import pytest
from pydantic import BaseModel, create_model

from perf_dagster import BatchError
from perf_dagster.store import Store
from tests.support.ageing import age_answers
from tests.support.pipeline import tickets

DEAR = {"model": {"input_mtok": 200_000.0, "output_mtok": 1.0}}  # about a dollar a row
EDITED = {"prompt": "Label {text}"}


@pytest.fixture
def answered(pipeline):
    """Twenty published rows, which would cost over $10 to buy again."""
    pipeline.llm["prices"] = DEAR
    assert pipeline.run().billed == 20
    return pipeline


def output(docstring):
    return create_model("Triage", __base__=BaseModel, __doc__=docstring, team=(str, ...))


def assert_stopped(run, *words):
    assert (run.success, run.sent) == (False, 0)
    assert [word for word in ("accept_rebuy", "on_change", *words) if word not in run.error] == [], run.error


@pytest.mark.slow
def test_a_full_stop_taken_off_a_docstring_stops_over_a_thousand_rows(pipeline):
    pipeline.source = tickets(1001)
    pipeline.run(output=output("A ticket."))
    table = pipeline.table
    run = pipeline.run(output=output("A ticket"))
    assert_stopped(run, "1,001", '-  "description": "A ticket."', '+  "description": "A ticket"')
    assert '"A ticket."' in run.plan["definition_diff"]
    assert pipeline.table.equals(table)


@pytest.mark.slow
def test_a_thousand_cheap_rows_pass(pipeline):
    pipeline.source = tickets(1000)
    pipeline.run()
    assert pipeline.run(**EDITED).billed == 1000


@pytest.mark.slow
def test_a_renamed_batch_is_told_its_old_name(answered):
    assets = {"key_prefix": "support"}
    assert_stopped(answered.run(**assets), 'batch_id="triage"')
    run = answered.run(**assets, batch_id="triage")
    assert (run.success, run.sent) == (True, 0)


@pytest.mark.slow
def test_a_key_that_is_added_is_stopped(pipeline):
    pipeline.llm["prices"] = DEAR
    pipeline.run(key=None)
    assert_stopped(pipeline.run(), "other keys", "dedupe=True")
    run = pipeline.run(dedupe=True)
    assert (run.success, run.sent) == (True, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prompt", [lambda row: f"Label {row['text']}", "{id}: {text}"], ids=["function", "field"]
)
def test_a_prompt_edit_that_changes_the_made_keys_is_stopped(pipeline, prompt):
    pipeline.llm["prices"] = DEAR
    pipeline.run(key=None)
    assert_stopped(pipeline.run(key=None, prompt=prompt))
    assert pipeline.run(key=None, prompt=prompt, config={"accept_rebuy": True}).billed == 20


@pytest.mark.slow
def test_a_prompt_that_holds_the_time_is_stopped_every_night(pipeline):
    pipeline.llm["prices"] = DEAR
    pipeline.options["prompt"] = "On day {today}: {text}"
    nights = (tickets(20).assign(today=day) for day in itertools.count(1))
    pipeline.source = next(nights)
    pipeline.run()
    pipeline.source = next(nights)
    assert_stopped(pipeline.run(), "On day 1: ticket", "On day 2: ticket")
    assert pipeline.run(config={"accept_rebuy": True}).billed == 20
    pipeline.source = next(nights)
    assert_stopped(pipeline.run())
    assert pipeline.run(on_change="rebuy").billed == 20


def test_a_csv_column_that_gains_a_null_shows_one_changed_prompt(pipeline, tmp_path):
    pipeline.llm["prices"] = DEAR
    pipeline.options |= {"source": tmp_path / "in.csv", "prompt": "{stars} stars for {text}"}
    tickets(20).assign(stars=3).to_csv(tmp_path / "in.csv", index=False)
    pipeline.run()
    tickets(21).assign(stars=[3] * 20 + [None]).to_csv(tmp_path / "in.csv", index=False)
    assert_stopped(pipeline.run(), "'3 stars for ticket", "'3.0 stars for ticket")


@pytest.mark.slow
def test_a_moved_server_is_told_the_endpoint_id_to_set(answered, provider):
    answered.llm["base_url"] = provider.base_url.replace("/v1", "/moved/v1")
    assert_stopped(answered.run(), f'endpoint_id="{provider.base_url}"')
    answered.llm["endpoint_id"] = provider.base_url
    assert answered.run().plan["reused"] == 20


@pytest.mark.parametrize("options", [{"workers": 4}, {"delivery": "batch_api"}], ids=str)
def test_it_counts_the_whole_job_however_that_sends(answered, options):
    answered.llm["prices"] = {"model": {"input_mtok": 400_000.0, "output_mtok": 1.0}}
    run = answered.run(**EDITED, **options)
    assert_stopped(run)
    assert run.billed == 0


@pytest.mark.slow
def test_a_backfill_of_one_bucket_a_run_is_one_job(answered):
    answered.run("plan", **EDITED)
    runs = [
        answered.run("buckets", buckets=(name, name), tags={"dagster/backfill": "one"}, **EDITED)
        for name in ("000", "001", "002", "003")
    ]
    assert 0 < sum(run.billed for run in runs) <= 10
    assert_stopped(runs[-1])


@pytest.mark.slow
def test_the_dry_run_succeeds_and_a_sample_of_buckets_passes(answered):
    plan = answered.run("plan", **EDITED).plan
    assert plan["to_buy_again"] == 20
    assert "-Classify {text}\n+Label {text}" in plan["definition_diff"]
    sample = answered.run(["plan", "buckets"], buckets=("001", "001"), **EDITED)
    assert (sample.success, 0 < sample.billed < 10) == (True, True)


@pytest.mark.slow
def test_a_change_accepted_in_a_dry_run_needs_no_config_in_a_later_run(answered):
    assert answered.run("plan", config={"accept_rebuy": True}, **EDITED).sent == 0
    answered.source = tickets(23)
    assert answered.run(**EDITED).billed == 23
    assert_stopped(answered.run(prompt="Sort {text}"))


@pytest.mark.slow
def test_an_acceptance_that_was_not_needed_excuses_no_later_accident(answered):
    answered.run(config={"accept_rebuy": True})
    answered.source["text"] += " again"
    assert_stopped(answered.run())


@pytest.mark.slow
def test_a_rolling_source_and_a_quiet_day_pass(answered):
    for start, rows in ((15, 20), (100, 40), (200, 2)):
        answered.source = tickets(rows, start)
        assert answered.run().check["mode"] == "all"


def test_half_of_the_rows_changing_passes(pipeline):
    pipeline.llm["prices"], pipeline.source = DEAR, tickets(40)
    pipeline.run()
    pipeline.source.loc[:19, "text"] = pd.Series([f"edited ticket {id}" for id in range(20)])
    assert pipeline.run().billed == 20


@pytest.mark.slow
def test_expiry_and_redo_do_not_count(answered):
    assert answered.run(config={"redo": list(range(20))}).billed == 20
    with Store(answered.store_url) as store:
        age_answers(store, timedelta(days=2).total_seconds())
    assert answered.run(window=timedelta(days=1)).billed == 20


@pytest.mark.parametrize(
    ("before", "after", "suffix", "helps"),
    [
        ({}, EDITED, "", True),
        ({}, {}, "!", False),
        ({}, {"batch_id": "renamed"}, "", False),
        ({}, {"key": None}, "", False),
        ({}, EDITED | {"on_change": "keep"}, "!", False),
        (
            {"key": None},
            {"key": None, "prompt": lambda row: f"Classify {row['text']}", "model": "new"},
            "",
            False,
        ),
    ],
)
def test_keeping_is_advised_only_where_it_would_help(notebook, before, after, suffix, helps):
    notebook.llm["prices"] = DEAR | {"new": DEAR["model"]}
    notebook.run(**before)
    notebook.source["text"] += suffix
    with pytest.raises(BatchError, match="Stopped before buying") as stop:
        notebook.run(**after)
    assert ('on_change="keep"' in str(stop.value)) == helps


def test_older_json_answers_are_not_kept_as_text(notebook):
    notebook.run(output=output("A ticket."))
    with pytest.raises(BatchError, match="no longer has an output"):
        notebook.run(on_change="keep")
    notebook.run(on_change="rebuy")
    assert not notebook.run(on_change="keep").table["answer"].str.startswith("{").any()
    assert notebook.billed == 0


def test_a_misspelt_acceptance_is_told_the_right_names(notebook):
    with pytest.raises(BatchError, match=r"no option 'accept_rebuys'.* accept_rebuy,"):
        notebook.run({"accept_rebuys": True})
