"""A green run never publishes a wrong table, and a write never damages what was there."""

import threading
from typing import Literal

import dagster as dg
import pandas as pd
import pytest
from pydantic import BaseModel, create_model, field_validator

from perf_dagster import BatchError, CommitPolicy, llm_batch
from perf_dagster.store import Store
from perf_dagster.testing import Error
from tests.support.ageing import expire_leases
from tests.support.pipeline import Pipeline, number_of, tickets


@pytest.mark.slow
def test_a_source_that_arrives_cut_short_is_held_until_that_plan_is_accepted(pipeline):
    pipeline.source = tickets(200)
    pipeline.run()
    pipeline.source = tickets(10)
    held = pipeline.run()
    assert (held.success, held.check["mode"], len(pipeline.table)) == (False, "hold", 200)
    assert "from 200 rows to 10" in held.check["reason"]
    assert "accept_shrink" in held.check["reason"]

    pipeline.run("plan", config={"accept_shrink": True})
    pipeline.source = tickets(9)
    assert pipeline.run().check["mode"] == "hold"
    pipeline.source = tickets(10)
    assert (pipeline.run().check["mode"], len(pipeline.table)) == ("all", 10)


@pytest.mark.parametrize(
    ("before", "after", "options", "mode"),
    [
        (tickets(100), tickets(49), {"prompt": "Label {text}"}, "hold"),
        (tickets(100), tickets(50), {}, "all"),
        (tickets(99), tickets(1), {}, "all"),
        (tickets(100), tickets(5, start=98), {}, "all"),
        (tickets(100), tickets(5), {"commit": {"max_shrink": 1}}, "all"),
    ],
    ids=["with a new prompt", "half", "small", "a quiet day", "allowed"],
)
def test_which_shrinking_is_held(pipeline, before, after, options, mode):
    pipeline.source = before
    pipeline.run()
    pipeline.source = after
    options = options | {"commit": CommitPolicy(**options.get("commit", {}))}
    assert pipeline.run(**options).check["mode"] == mode


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"key": None, "dedupe": True}, {"text": "{text}"}], ids=str)
def test_an_empty_source_is_held_unless_it_is_allowed(pipeline, options):
    pipeline.source = tickets(120)
    pipeline.run(**options)
    columns = list(pipeline.table)
    pipeline.source = tickets(0)
    assert "allow_empty" in pipeline.run(**options).check["reason"]
    assert len(pipeline.table) == 120
    assert pipeline.run(commit=CommitPolicy(allow_empty=True), **options).success
    assert (len(pipeline.table), list(pipeline.table)) == (0, columns)


@pytest.fixture
def deployments(tmp_path, provider, store_url):
    def deployment(name):
        (tmp_path / name).mkdir()
        instance = dg.DagsterInstance.local_temp(str(tmp_path / name), {"telemetry": {"enabled": False}})
        return Pipeline(tmp_path / name, provider, store_url, instance)

    production, staging = deployment("production"), deployment("staging")
    with production.instance, staging.instance:
        yield production, staging


@pytest.mark.slow
def test_deployments_share_answers_and_not_plans(deployments):
    production, staging = deployments
    production.source = tickets(120)
    production.run()
    assert "no plan" in staging.run("gate").check["reason"]
    staging.source = pd.concat([tickets(3), tickets(2, start=900)])
    run = staging.run()
    assert (run.billed, run.check["mode"]) == (2, "all")

    run = production.run("gate")
    assert (run.check["new"], list(production.table["id"])) == (0, list(range(120)))


def test_embeddings_of_two_lengths_are_held(pipeline, provider):
    pipeline.run(text="{text}")
    provider.configure(embedding_dimensions=32)
    pipeline.source = tickets(23)
    check = pipeline.run(text="{text}").check
    assert (check["mode"], len(pipeline.table)) == ("hold", 20)
    assert "64 numbers in 20 rows" in check["reason"]
    assert "32 numbers in 3 rows" in check["reason"]


def test_a_key_that_becomes_text_is_published_as_text(pipeline):
    pipeline.run()
    pipeline.source = tickets(20).astype({"id": str})
    assert pipeline.run().sent == 0
    assert list(pipeline.table["id"]) == [str(id) for id in range(20)]


@pytest.mark.parametrize("to_file", [False, True])
def test_a_gate_that_stalls_while_a_newer_run_publishes_writes_nothing(pipeline, provider, tmp_path, to_file):
    stall = []

    class Answer(BaseModel):
        label: str

        @field_validator("label")
        @classmethod
        def stalls_once(cls, label):
            if stall:
                newer = threading.Thread(target=stall.pop())
                newer.start()
                newer.join()
            return label

    def publish_newer():
        with Store(pipeline.store_url) as store:
            expire_leases(store)
        with dg.DagsterInstance.ephemeral() as instance:
            other = Pipeline(tmp_path, provider, pipeline.store_url, instance)
            other.source, other.options = tickets(25), pipeline.options
            assert other.run().success

    pipeline.options |= {"output": Answer, "destination": tmp_path / "t.parquet" if to_file else None}
    pipeline.run(["plan", "buckets"])
    stall.append(publish_newer)
    assert not pipeline.run("gate").success
    assert len(pd.read_parquet(tmp_path / "t.parquet") if to_file else pipeline.table) == 25


@pytest.mark.slow
def test_a_dry_run_counts_in_flight_only_what_another_run_is_sending(pipeline, provider, tmp_path):
    counts = []

    def dry_runs():
        with dg.DagsterInstance.ephemeral() as instance:
            other = Pipeline(tmp_path, provider, pipeline.store_url, instance)
            counts.extend(
                other.run("plan", **options).plan["in_flight"] for options in ({}, {"prompt": "Sort {text}"})
            )

    release = threading.Event()
    provider.configure(respond=lambda _: None if release.is_set() else Error(429, "Slow down."))
    watcher = threading.Thread(
        target=lambda: (provider.wait_until(lambda stats: stats.requests), dry_runs(), release.set())
    )
    watcher.start()
    assert pipeline.run().success
    watcher.join()
    assert counts == [20, 0]


class Inner(BaseModel):
    a: int


class Wider(Inner):
    b: int


@pytest.fixture
def query(pipeline, tmp_path):
    """Puts the pipeline's tables in DuckDB."""
    import duckdb
    from dagster_duckdb_pandas import DuckDBPandasIOManager

    pipeline.io_manager = DuckDBPandasIOManager(database=str(tmp_path / "tables.duckdb"))

    def run(sql):
        with duckdb.connect(tmp_path / "tables.duckdb") as connection:
            return connection.execute(sql).fetchall()

    return run


@pytest.mark.slow
@pytest.mark.duckdb_io
@pytest.mark.parametrize(
    ("before", "after"), [(int, float), (Inner, Wider), (int, Literal["low", "high"]), (list[int], list[str])]
)
def test_a_field_that_changes_type_stops_the_plan_until_it_is_accepted(pipeline, query, before, after):
    pipeline.run(output=create_model("Out", score=(before, ...)))
    rows = query("select * from public.triage")
    changed = create_model("Out", score=(after, ...))
    run = pipeline.run(output=changed)
    assert (run.sent, query("select * from public.triage")) == (0, rows)
    assert "'score' goes from" in run.error
    query("drop table public.triage")
    assert pipeline.run(output=changed, config={"accept_new_columns": True}).success
    assert pipeline.run(output=changed).success


@pytest.mark.duckdb_io
def test_the_failures_table_is_guarded_when_the_result_goes_to_a_file(pipeline, provider, query, tmp_path):
    provider.configure(
        respond=lambda call: Error(400, "prompt is too long") if number_of(call) == 3 else None
    )
    pipeline.options["destination"] = tmp_path / "t.parquet"
    pipeline.run()
    run = pipeline.run(key="text")
    assert (run.sent, "failures table" in run.error) == (0, True)
    assert query("select id from public.triage_failures") == [(3,)]


def hourly(timezone, **options):
    hours = dg.HourlyPartitionsDefinition("2025-11-01-00:00", timezone=timezone)
    return llm_batch("triage", source="tickets", prompt="{text}", partitions_def=hours, **options)


def test_hours_that_come_twice_cannot_have_a_partition_column():
    with pytest.raises(BatchError, match="comes twice"):
        hourly("America/New_York", partition_column="hour")
    assert hourly("America/New_York").assets
    assert hourly("Asia/Tokyo", partition_column="hour").assets


@pytest.mark.slow
@pytest.mark.duckdb_io
def test_a_new_deployment_does_not_scramble_the_table_that_another_wrote(
    deployments, provider, query, pipeline
):
    provider.configure(respond=lambda call: {"team": "billing", "mood": "calm"})
    production, staging = deployments
    production.io_manager = staging.io_manager = pipeline.io_manager
    pipeline.store_url = staging.store_url
    written = create_model("Out", team=(str, ...), mood=(str, ...))
    swapped = create_model("Out", mood=(str, ...), team=(str, ...))
    assert pipeline.run(output=written).success
    run = staging.run(output=swapped)
    assert (run.sent, query("select distinct team from public.triage")) == (0, [("billing",)])
    assert "another Dagster deployment" in run.error
    assert staging.run("plan", output=swapped, config={"accept_new_columns": True}).success
    assert staging.run("plan", output=swapped).success
    assert production.run("plan", output=written).success
