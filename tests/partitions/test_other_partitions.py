"""Static and dynamic partitions: a verdict and a rerun for each country."""

import dagster as dg
import pandas as pd
import pytest

from perf_dagster import OpenAIProvider
from perf_dagster.testing import Error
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

COUNTRIES = ["de", "fr", "uk"]


@pytest.fixture(params=["static", "dynamic"])
def countries(request, deployment, tmp_path):
    if request.param == "static":
        yield dg.StaticPartitionsDefinition(COUNTRIES)
        return
    with dg.DagsterInstance.local_temp(
        str(tmp_path), {"telemetry": {"enabled": False}}
    ) as deployment.instance:
        deployment.instance.add_dynamic_partitions("countries", COUNTRIES)
        yield dg.DynamicPartitionsDefinition(name="countries")


@pytest.fixture
def dear(deployment, provider):
    """Ten rows cost over $10."""
    prices = {"model": {"input_mtok": 400_000, "output_mtok": 1}}
    deployment.resources["llm"] = OpenAIProvider(base_url=provider.base_url, prices=prices)


@pytest.mark.slow
@pytest.mark.usefixtures("dear")
def test_a_tick_runs_each_country_and_a_held_one_is_repaired_alone(deployment, provider, countries):
    provider.configure(respond=lambda call: Error(400) if call.prompt == "Classify fr ticket 3" else None)
    tickets = source_asset(countries)
    triage = batch_of(tickets, partitions_def=countries, partition_column="country")
    report = report_asset(partitions_def=countries)
    deployment.define([tickets, report], triage, schedules=[triage.schedule("0 2 * * *")])

    ticks = [deployment.requests(at) for at in ("2025-01-02T02:00Z", "2025-01-03T02:00Z")]
    assert [[request.partition_key for request in tick] for tick in ticks] == [COUNTRIES, COUNTRIES]
    results = [deployment.run("triage_schedule_job", country) for country in COUNTRIES]
    assert [result.success for result in results] == [True, False, True]
    assert materialized(results[0]) == {"tickets", *four("triage"), "report"}
    assert list(deployment.table("triage_failures", "fr")["id"]) == [3]

    provider.configure(respond=None)
    provider.reset_stats()
    assert deployment.run("triage_job", "fr").success
    assert (provider.stats.billed, set(deployment.table("triage", "fr")["country"])) == (1, {"fr"})


@pytest.mark.slow
def test_a_country_runs_asset_by_asset_on_two_workers(deployment, provider, countries, tmp_path):
    tickets_of("de").to_csv(tmp_path / "de.csv", index=False)
    files = {"source": tmp_path / "{partition}.csv", "destination": tmp_path / "out" / "{partition}.parquet"}
    deployment.define([], batch_of(**files, partitions_def=countries, workers=2))
    buckets = {"dagster/asset_partition_range_start": "000|de", "dagster/asset_partition_range_end": "003|de"}

    deployment.materialize("triage_plan", partition="de")
    deployment.materialize("triage_buckets", tags=buckets)
    deployment.materialize("triage", "triage_failures", partition="de")

    assert provider.stats.billed == len(pd.read_parquet(tmp_path / "out" / "de.parquet")) == 10


def test_a_key_cannot_lead_a_path_out_of_its_folder(deployment, tmp_path):
    keys = dg.StaticPartitionsDefinition(["../up"])
    deployment.define([], batch_of(tmp_path / "in" / "{partition}.csv", partitions_def=keys))

    error = deployment.run("triage_job", "../up").failure_data_for_node("triage_plan").error

    assert "out of the folder" in error.message


@pytest.mark.slow
@pytest.mark.usefixtures("dear")
def test_daily_snapshots_are_guarded_against_buying_again(deployment, provider, tmp_path):
    deployment.define([], batch_of(tmp_path / "{partition}.csv", partitions_def=DAILY))
    for day, rows in zip(DAYS, ["same", "same", "spoilt"], strict=True):
        tickets_of(rows).to_csv(tmp_path / f"{day}.csv", index=False)

    assert [deployment.run("triage_job", day).success for day in DAYS] == [True, True, False]
    assert provider.stats.billed == 10
