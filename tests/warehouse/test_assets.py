"""Through Dagster's own runs."""

import datetime as dt
from pathlib import Path

import dagster as dg
import pytest
from pydantic import BaseModel

from perf_dagster import BatchError, LLMBatchComponent, SqlQuery, SqlTable, embedding_batch, llm_batch
from perf_dagster.testing import Error, default_answer
from tests.support.pipeline import QUIET, number_of
from tests.warehouse.databases import Warehouse

URL = "duckdb:///warehouse.duckdb"
QUERY, TABLE = SqlQuery(URL, "select * from tickets", cursor="at"), SqlTable(URL, "triage")
DAYS, COUNTRIES = dg.DailyPartitionsDefinition("2020-01-01"), dg.StaticPartitionsDefinition(["de", "fr"])


@pytest.fixture
def shop(warehouse, pipeline):
    warehouse("create table tickets (id int, text text, country text, updated_at timestamptz)")
    warehouse(
        "insert into tickets values (1, 'ticket 1', 'de', '2020-01-01 10:00Z'), "
        "(2, 'ticket 2', 'de', '2020-01-01 11:00Z'), (3, 'ticket 3', 'fr', '2020-01-02 10:00Z')"
    )
    pipeline.options |= {
        "source": SqlQuery(warehouse.url, "select * from tickets", cursor="updated_at"),
        "destination": SqlTable(warehouse.url, "sales.triage"),
        "write": "upsert",
    }
    return warehouse


@pytest.mark.slow
def test_nights_run_as_assets_and_a_hold_stops_what_follows(shop, pipeline):
    first = pipeline.run()
    assert (first.plan["read"], first.billed, pipeline.failures) == ("the whole source", 3, None)
    assert shop("select count(*) from sales.triage_failures") == [(0,)]

    shop("insert into tickets values (4, 'ticket 4', 'fr', '2020-01-03')")
    pipeline.provider.configure(respond=lambda call: Error(400, "too long") if number_of(call) == 4 else None)
    held = pipeline.run()
    assert (held.plan["read"], held.plan["rows"], held.check["mode"]) == ("from the cursor", 2, "hold")
    assert (held.materializations("triage"), held.materializations("report")) == ([], [])
    assert shop("select id from sales.triage_failures") == [(4,)]

    pipeline.provider.configure(respond=None)
    shop("delete from tickets where id = 1")
    refreshed = pipeline.run(config={"full_refresh": True})
    assert refreshed.materializations("triage")[0].metadata["dagster/row_count"].value == 3
    assert shop("select id from sales.triage order by id") == [(2,), (3,), (4,)]


@pytest.mark.slow
def test_a_new_field_is_added_and_a_changed_type_stops_the_plan_for_free(shop, pipeline):
    class First(BaseModel):
        stars: int

    class Second(First):
        tags: list[str]

    class Third(Second):
        stars: float

    assert pipeline.run(output=First).success
    assert pipeline.run(output=Second).success
    stopped = pipeline.run(output=Third)
    assert ("'stars' is bigint" in stopped.error.lower(), stopped.sent) == (True, 0)
    assert shop("select count(tags) from sales.triage") == [(3,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("periods", "where", "keys"),
    [
        (COUNTRIES, "country = {partition}", ["de", "fr"]),
        (
            DAYS,
            "updated_at >= {partition_start} and updated_at < {partition_end}",
            ["2020-01-01", "2020-01-02"],
        ),
    ],
)
def test_each_partition_has_its_own_rows_and_cursor(shop, pipeline, periods, where, keys):
    source = SqlQuery(shop.url, f"select * from tickets where {where}", cursor="updated_at")
    assets, resources = pipeline.definitions(source=source, partitions_def=periods, partition_column="part")
    job = dg.Definitions(assets, jobs=[pipeline.batch.job], resources=resources).resolve_job_def("triage_job")
    read = []
    for key in (keys[1], keys[0], keys[0]):
        result = job.execute_in_process(QUIET, pipeline.instance, partition_key=key)
        read.append(result.asset_materializations_for_node("triage_plan")[0].metadata["rows"].value)
    assert read == [1, 2, 1]
    found = shop("select id, part from sales.triage order by id")
    assert [(id, str(part)[:10]) for id, part in found] == [(1, keys[0]), (2, keys[0]), (3, keys[1])]


@pytest.mark.slow
def test_a_table_feeds_the_next_batch_with_workers_and_the_batch_api(shop, pipeline):
    assets, resources = pipeline.definitions(workers=2, delivery="batch_api")
    destination = SqlTable(shop.url, "vectors")
    vectors = embedding_batch(
        "vectors",
        source=pipeline.batch,
        key="id",
        text="{answer}",
        model="model",
        destination=destination,
        buckets=4,
    )
    assert dg.materialize([*assets, *vectors.assets], resources=resources, run_config=QUIET).success
    assert shop("select answer from sales.triage where id = 1") == [(default_answer("Classify ticket 1"),)]
    assert [type(vector[0]) for (vector,) in shop("select embedding from vectors")] == [float] * 3


def test_the_password_reaches_no_event_and_no_store(postgres_url, pipeline, tmp_path):
    Warehouse(postgres_url)("create role shop login superuser password 's3cr3t'")
    url = postgres_url.replace("test@", "shop:s3cr3t@")
    source = SqlQuery(url, "select 1 as id, 'ticket 1' as text", cursor="id")
    runs = [
        pipeline.run(source=query, destination=SqlTable(url, "triage"), write="upsert")
        for query in (source, SqlQuery(url, "select nothing"))
    ]
    assert [run.success for run in runs] == [True, False]
    logs = [pipeline.instance.all_logs(run.result.run_id) for run in runs]
    snapshot = pipeline.instance.get_job_snapshot(runs[0].result.dagster_run.job_snapshot_id)
    assert "s3cr3t" not in repr([logs, snapshot])
    assert not any(b"s3cr3t" in path.read_bytes() for path in (tmp_path / "store").iterdir())


def test_deps_come_before_the_plan_and_join_its_schedule(pipeline):
    @dg.asset
    def cleaned() -> None:
        pass

    assets, resources = pipeline.definitions(source=SqlQuery(URL, "select 1"), deps=[cleaned, "elsewhere"])
    defs = dg.Definitions(
        [cleaned, *assets], schedules=[pipeline.batch.schedule("@daily")], resources=resources
    )
    parents = {dep.asset_key.to_user_string() for dep in next(iter(pipeline.batch.assets[0].specs)).deps}
    assert parents == {"cleaned", "elsewhere"}
    assert cleaned.key in defs.resolve_job_def("triage_schedule_job").asset_layer.executable_asset_keys


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"destination": None}, "an IO manager can only be replaced"),
        ({"destination": Path("a.parquet")}, "a Parquet file can only be replaced"),
        ({"write": "append"}, 'write must be "replace" or "upsert"'),
        ({"write": "replace"}, 'A cursor needs write="upsert"'),
        ({"key": None}, "needs `key`"),
        ({"window": dt.timedelta(7)}, "window cannot be used with a cursor"),
        ({"partitions_def": DAYS}, "partition_column"),
        ({"source": SqlQuery(URL, "select {partition}")}, "needs a partitions_def"),
        (
            {
                "source": SqlQuery(URL, "select {partition_end}"),
                "partitions_def": COUNTRIES,
                "partition_column": "c",
            },
            "need time partitions",
        ),
    ],
)
def test_what_cannot_work_is_refused_when_the_batch_is_defined(options, message):
    usual = {"source": QUERY, "destination": TABLE, "write": "upsert", "key": "id", "prompt": "{text}"}
    with pytest.raises(BatchError, match=message):
        llm_batch("triage", **usual | options)


@pytest.mark.slow
def test_yaml_spells_it_all(shop, pipeline, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", shop.url)
    component = LLMBatchComponent.resolve_from_yaml(f"""
        name: triage
        source_query:
          url_env: WAREHOUSE_URL
          sql: select * from tickets where text <> '{{{{}}}}'
          cursor: updated_at
          lookback: {{hours: 23}}
        deps: [raw/tickets]
        destination_table: {{url_env: WAREHOUSE_URL, table: triage}}
        write: upsert
        key: id
        prompt: Classify {{text}}
        model: model
        buckets: 2
        provider: {{type: openai, base_url: "{pipeline.provider.base_url}"}}
        store: {{url: "{pipeline.store_url}"}}
    """)
    defs = component.build_defs(None)
    for rows in (3, 2):
        result = dg.materialize(defs.assets, resources=defs.resources, run_config=QUIET)
        assert result.asset_materializations_for_node("triage_plan")[0].metadata["rows"].value == rows
    assert dg.AssetKey(["raw", "tickets"]) in defs.assets[0].dependency_keys
    assert shop("select count(*) from triage") == [(3,)]
