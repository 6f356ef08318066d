"""Jobs and schedules of batches with no time partitions."""

import dagster as dg
import pytest

from perf_dagster import OpenAIProvider
from tests.partitions.deployment import (
    DAILY,
    batch_of,
    four,
    materialized,
    report_asset,
    source_asset,
    tickets_of,
)

CRON = "0 2 * * *"


def test_the_job_holds_the_four_assets(deployment):
    tickets = source_asset()
    deployment.define([tickets, report_asset()], batch_of(tickets))
    deployment.materialize("tickets")

    assert materialized(deployment.run("triage_job")) == four("triage")
    assert len(deployment.table("triage")) == 10


@pytest.mark.parametrize("by_key", [False, True])
@pytest.mark.parametrize("workers", [1, 2])
def test_the_schedule_takes_the_source_every_bucket_and_what_is_downstream(deployment, by_key, workers):
    tickets = source_asset(deps=["raw"])
    triage = batch_of("tickets" if by_key else tickets, workers=workers)
    others = [
        report_asset("raw", after="outside"),
        report_asset(),
        report_asset("alerts", after="triage_failures"),
    ]
    deployment.define([tickets, *others], triage, schedules=[triage.schedule(CRON)])

    assert materialized(deployment.tick()) == {"tickets", *four("triage"), "report", "alerts"}
    assert deployment.instance.get_materialized_partitions(dg.AssetKey("triage_buckets")) == {
        "000",
        "001",
        "002",
        "003",
    }


def test_a_selection_replaces_the_default(deployment):
    tickets = source_asset()
    triage = batch_of(tickets)
    deployment.define(
        [tickets, report_asset()], triage, schedules=[triage.schedule(CRON, selection=[tickets])]
    )

    assert materialized(deployment.tick()) == {"tickets", *four("triage")}


@pytest.mark.parametrize("kind", ["external", "external by key", "partitioned by key", "file"])
def test_a_source_that_the_job_cannot_make_is_only_read(deployment, tmp_path, kind):
    external = dg.AssetSpec("tickets").with_io_manager_key("io_manager")
    daily = source_asset(dg.DailyPartitionsDefinition("2025-01-01", end_date="2025-01-02"))
    source, assets = {
        "external": (external, [external]),
        "external by key": ("tickets", [external]),
        "partitioned by key": ("tickets", [daily]),
        "file": (tmp_path / "tickets.csv", []),
    }[kind]
    stored = deployment.tables / ("tickets/2025-01-01" if "partitioned" in kind else "tickets")
    stored.parent.mkdir(parents=True)
    tickets_of("").to_pickle(stored)
    tickets_of("").to_csv(tmp_path / "tickets.csv", index=False)
    triage = batch_of(source)
    deployment.define(assets, triage, schedules=[triage.schedule(CRON)])

    assert materialized(deployment.tick()) == four("triage")
    assert len(deployment.table("triage")) == 10


def test_the_schedule_stops_at_an_asset_with_other_partitions(deployment):
    tickets = source_asset()
    triage = batch_of(tickets)
    others = [
        report_asset(),
        report_asset("daily", partitions_def=DAILY),
        report_asset("beyond", after="daily"),
    ]
    deployment.define([tickets, *others], triage, schedules=[triage.schedule(CRON)])

    assert materialized(deployment.tick()) == {"tickets", *four("triage"), "report"}


@pytest.mark.slow
@pytest.mark.parametrize("by_key", [False, True])
@pytest.mark.parametrize(("buckets", "reached"), [(4, four("second")), (2, set())])
def test_a_chained_batch_joins_the_run_if_its_buckets_match(deployment, provider, by_key, buckets, reached):
    tickets = source_asset()
    triage = batch_of(tickets)
    second = batch_of("triage" if by_key else triage, "second", prompt="Check {answer}", buckets=buckets)
    deployment.define([tickets], triage, second, schedules=[triage.schedule(CRON), second.schedule(CRON)])

    assert materialized(deployment.tick()) == {"tickets", *four("triage"), *reached}
    assert materialized(deployment.tick(name="second_schedule")) == four("second")
    assert provider.stats.billed == 20


@pytest.mark.slow
def test_two_batches_of_one_name_are_kept_apart_by_their_prefixes(deployment, provider):
    tickets = source_asset()
    deployment.resources["other"] = OpenAIProvider(base_url=provider.base_url, api="responses")
    batches = [
        batch_of(tickets, key_prefix="eu"),
        batch_of(tickets, key_prefix=["us", "west-2"], provider_key="other", buckets=2),
    ]
    deployment.define([tickets], *batches, schedules=[batch.schedule(CRON) for batch in batches])

    assert materialized(deployment.tick(name="eu__triage_schedule")) == {"tickets", *four("eu/triage")}
    assert materialized(deployment.tick(name="us__west_2__triage_schedule")) == {
        "tickets",
        *four("us/west-2/triage"),
    }
    assert [call.api for call in provider.calls] == ["chat"] * 10 + ["responses"] * 10


@pytest.mark.parametrize("workers", [1, 2])
def test_dagsters_options_reach_all_four_assets(workers):
    eager = dg.AutomationCondition.eager()
    options = {
        "group_name": "support",
        "tags": {"tier": "1"},
        "owners": ["team:data"],
        "automation_condition": eager,
    }

    triage = batch_of("tickets", pool="llm", workers=workers, **options)

    specs = [spec for asset in triage.assets for spec in asset.specs]
    found = [(spec.group_name, spec.tags["tier"], spec.owners, spec.automation_condition) for spec in specs]
    assert found == [("support", "1", ["team:data"], eager)] * 4
    pools = [op.pool for asset in triage.assets for op in asset.node_def.iterate_op_defs()]
    assert [pool for pool in pools if pool] == ["llm"] * workers


def test_eager_automation_follows_the_source_to_the_table(deployment):
    tickets = source_asset()
    deployment.define([tickets], batch_of(tickets, automation_condition=dg.AutomationCondition.eager()))
    first = dg.evaluate_automation_conditions(deployment.definitions, deployment.instance)
    deployment.materialize("tickets")
    all_buckets = {"dagster/asset_partition_range_start": "000", "dagster/asset_partition_range_end": "003"}

    cursor, done = first.cursor, []
    for _ in range(4):
        tick = dg.evaluate_automation_conditions(deployment.definitions, deployment.instance, cursor=cursor)
        cursor = tick.cursor
        if names := [name for name in four("triage") if tick.get_num_requested(dg.AssetKey(name))]:
            deployment.materialize(*names, tags=all_buckets if "triage_buckets" in names else None)
            done += names

    assert sorted(done) == sorted(four("triage"))
    assert len(deployment.table("triage")) == 10
