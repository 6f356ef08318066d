from datetime import datetime

import dagster as dg
import pandas as pd
import pytest

from perf_dagster.testing import Error, default_answer
from tests.partitions.deployment import (
    DAILY,
    DAYS,
    batch_of,
    four,
    materialized,
    report_asset,
    source_asset,
    tickets_of,
)


def answers_of(period):
    return [default_answer(f"Classify {text}") for text in tickets_of(period)["text"]]


def scheduled(deployment, periods=DAILY, others=(), **options):
    tickets = source_asset(periods)
    triage = batch_of(tickets, partitions_def=periods, **options)
    assets = [tickets, report_asset(partitions_def=periods), *others]
    deployment.define(assets, triage, schedules=[triage.schedule("0 * * * *")])


@pytest.mark.slow
def test_a_held_day_stops_no_other_and_its_repair_buys_only_its_failed_rows(deployment, provider):
    failing = [f"Classify {DAYS[1]} ticket {id}" for id in (3, 4)]
    provider.configure(respond=lambda call: Error(400) if call.prompt in failing else None)
    scheduled(deployment)

    results = [deployment.run("triage_schedule_job", day) for day in DAYS]

    assert ["report" in materialized(result) for result in results] == [True, False, True]
    assert deployment.table("triage", DAYS[1]) is None
    assert list(deployment.table("triage_failures", DAYS[1])["id"]) == [3, 4]

    provider.configure(respond=None)
    provider.reset_stats()
    assert deployment.run("triage_job", DAYS[1]).success
    assert sorted(call.prompt for call in provider.calls) == failing
    for day in DAYS:
        assert list(deployment.table("triage", day)["answer"]) == answers_of(day)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_schedule_takes_a_day_through_all_four_assets(deployment, provider, workers):
    scheduled(deployment, workers=workers)

    result = deployment.tick("2025-01-03T02:00Z")

    assert materialized(result) == {"tickets", *four("triage"), "report"}
    buckets = deployment.instance.get_materialized_partitions(dg.AssetKey("triage_buckets"))
    assert buckets == {f"00{bucket}|2025-01-02" for bucket in range(4)}
    assert list(deployment.table("triage", "2025-01-02")["answer"]) == answers_of("2025-01-02")
    assert provider.stats.billed == 10


@pytest.mark.parametrize("workers", [1, 2])
def test_a_day_runs_asset_by_asset(deployment, provider, workers):
    scheduled(deployment, workers=workers)
    day = DAYS[1]
    buckets = {
        "dagster/asset_partition_range_start": f"000|{day}",
        "dagster/asset_partition_range_end": f"003|{day}",
    }

    deployment.materialize("tickets", "triage_plan", partition=day)
    assert provider.stats.requests == 0
    deployment.materialize("triage_buckets", tags=buckets)
    assert provider.stats.billed == 10
    deployment.materialize("triage", "triage_failures", partition=day)

    assert list(deployment.table("triage", day)["answer"]) == answers_of(day)


@pytest.mark.slow
def test_an_eager_batch_does_not_ask_for_its_held_day_again(deployment, provider):
    provider.configure(respond=lambda call: Error(400) if call.prompt.endswith("ticket 3") else None)
    scheduled(deployment, automation_condition=dg.AutomationCondition.eager())
    day, now = DAYS[0], datetime.fromisoformat("2025-01-02T02:00Z")
    cursor = None

    def requested():
        nonlocal cursor
        result = dg.evaluate_automation_conditions(
            deployment.definitions, deployment.instance, evaluation_time=now, cursor=cursor
        )
        cursor = result.cursor
        return {name for name in four("triage") if result.get_num_requested(dg.AssetKey(name))}

    assert requested() == set()
    deployment.materialize("tickets", partition=day)
    assert "triage_plan" in requested()
    assert not deployment.run("triage_job", day).success
    assert requested() == {"triage", "triage_failures"}  # they follow the buckets
    with pytest.raises(dg.DagsterError, match="commit"):
        deployment.materialize("triage", "triage_failures", partition=day)
    assert requested() == set()


@pytest.mark.slow
def test_a_schedule_leaves_a_source_that_another_daily_batch_makes(deployment):
    tickets = source_asset(DAILY)
    triage = batch_of(tickets, partitions_def=DAILY)
    second = batch_of(triage, "second", prompt="Check {answer}", partitions_def=DAILY)
    deployment.define([tickets], triage, second, schedules=[second.schedule("0 2 * * *")])
    deployment.materialize("tickets", partition=DAYS[0])
    deployment.run("triage_job", DAYS[0])

    assert materialized(deployment.tick(name="second_schedule")) == four("second")


def test_the_schedule_skips_until_a_day_has_ended(deployment):
    scheduled(deployment)

    assert deployment.requests("2025-01-01T02:00Z") == []


def test_an_hour_ends_by_the_partitions_own_clock(deployment):
    scheduled(deployment, dg.HourlyPartitionsDefinition("2025-01-01-00:00", timezone="Europe/Paris"))

    assert deployment.tick("2025-01-01T05:00Z").success
    assert list(deployment.table("triage", "2025-01-01-05:00")["answer"]) == answers_of("2025-01-01-05:00")


def test_a_run_must_name_its_day(deployment, provider, tmp_path):
    deployment.define([], batch_of(tmp_path / "in.csv", partitions_def=DAILY))

    result = deployment.run("triage_job")

    assert "must name one" in result.failure_data_for_node("triage_plan").error.message
    assert provider.stats.requests == 0


def test_each_day_has_its_own_files(deployment, tmp_path):
    triage = batch_of(
        tmp_path / "{partition}.csv", partitions_def=DAILY, destination=tmp_path / "out/{partition}.parquet"
    )
    deployment.define([], triage, schedules=[triage.schedule("0 2 * * *")])
    for day in DAYS[:2]:
        tickets_of(day).to_csv(tmp_path / f"{day}.csv", index=False)
        assert deployment.run("triage_schedule_job", day).success

    for day in DAYS[:2]:
        assert list(pd.read_parquet(tmp_path / "out" / f"{day}.parquet")["answer"]) == answers_of(day)


@pytest.mark.slow
def test_a_day_goes_through_a_chained_batch_with_other_buckets(deployment, provider):
    tickets = source_asset(DAILY)
    triage = batch_of(tickets, partitions_def=DAILY)
    second = batch_of(triage, "second", prompt="Check {answer}", partitions_def=DAILY, buckets=2)
    whole = batch_of(triage, "whole", key=None, prompt="Sum {answer}")
    deployment.define([tickets], triage, second, whole, schedules=[triage.schedule("0 2 * * *")])

    result = deployment.tick()

    assert result.success, [e.step_failure_data.error.to_string() for e in result.get_step_failure_events()]
    assert materialized(result) == {"tickets", *four("triage"), *four("second")}
    assert provider.stats.billed == 20


def test_an_unpartitioned_batch_reads_a_partitioned_source_whole(deployment):
    tickets = source_asset(dg.DailyPartitionsDefinition(DAYS[0], end_date=DAYS[2]))
    triage = batch_of(tickets, key="text")
    deployment.define([tickets], triage, schedules=[triage.schedule("0 2 * * *")])
    for day in DAYS[:2]:
        deployment.materialize("tickets", partition=day)

    assert materialized(deployment.tick()) == four("triage")
    assert list(deployment.table("triage")["answer"]) == answers_of(DAYS[0]) + answers_of(DAYS[1])


@pytest.fixture
def warehouse(deployment, tmp_path):
    """Puts tables in DuckDB. Gives a daily source, and a function that runs a query."""
    import duckdb
    from dagster_duckdb_pandas import DuckDBPandasIOManager

    database = str(tmp_path / "warehouse.duckdb")
    deployment.resources["io_manager"] = DuckDBPandasIOManager(database=database)

    @dg.asset(partitions_def=DAILY, metadata={"partition_expr": "created"})
    def tickets(context) -> pd.DataFrame:
        return tickets_of(context.partition_key).assign(created=pd.Timestamp(context.partition_key))

    def query(sql):
        with duckdb.connect(database) as connection:
            return connection.sql(sql).fetchall()

    return tickets, query


@pytest.mark.slow
@pytest.mark.duckdb_io
def test_a_database_replaces_only_the_day_that_ran(deployment, provider, warehouse):
    tickets, query = warehouse
    provider.configure(respond=lambda call: Error(400) if call.prompt.endswith("02 ticket 3") else None)
    triage = batch_of(tickets, partitions_def=DAILY, partition_column="day")
    deployment.define([tickets], triage, schedules=[triage.schedule("0 2 * * *")])
    by_day = "select day::date::text, count(*) from public.{} group by 1 order by 1"

    assert [deployment.run("triage_schedule_job", day).success for day in DAYS] == [True, False, True]
    assert query(by_day.format("triage_failures")) == [(DAYS[1], 1)]
    provider.configure(respond=None)
    assert all(deployment.run("triage_job", day).success for day in DAYS[:2])

    assert query(by_day.format("triage")) == [(day, 10) for day in DAYS]
    assert query(by_day.format("triage_failures")) == []
    assert provider.stats.billed == 30


@pytest.mark.duckdb_io
def test_a_database_needs_a_partition_column_before_anything_is_bought(deployment, provider, warehouse):
    tickets, _ = warehouse
    triage = batch_of(tickets, partitions_def=DAILY)
    deployment.define([tickets], triage, schedules=[triage.schedule("0 2 * * *")])

    result = deployment.tick()

    assert provider.stats.requests == 0
    assert "partition_column" in result.failure_data_for_node("triage_plan").error.message


@pytest.mark.slow
@pytest.mark.duckdb_io
def test_an_unpartitioned_batch_reads_a_partitioned_database_table_whole(deployment, warehouse):
    tickets, query = warehouse
    triage = batch_of(tickets, key="text")
    deployment.define([tickets], triage, schedules=[triage.schedule("0 2 * * *")])
    for day in DAYS:
        deployment.materialize("tickets", partition=day)

    assert deployment.tick().success
    assert query("select count(*) from public.triage") == [(30,)]
