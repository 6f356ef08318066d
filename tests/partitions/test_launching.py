"""Launches as the UI and the command line make them."""

import pandas as pd
import pytest

from perf_dagster.testing import Error
from tests.component.project import Project
from tests.partitions.deployment import DAYS, four, tickets_of
from tests.support.dagster_dev import DagsterDev, wait_for

pytestmark = pytest.mark.slow

DEFINITIONS = """
from pathlib import Path

import dagster as dg

from perf_dagster import BatchResource, OpenAIProvider, llm_batch

triage = llm_batch("triage", key="id", prompt="{{text}}", model="model", buckets=4, {options})
defs = dg.Definitions(
    assets=triage.assets,
    jobs=[triage.job],
    resources={{"batch": BatchResource(), "llm": OpenAIProvider(base_url="{url}")}},
    executor=dg.in_process_executor,
)
"""
DAILY = 'source=Path("{partition}.csv"), partitions_def=dg.DailyPartitionsDefinition("2025-01-01")'
LAUNCH = """mutation ($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) {
    ... on LaunchBackfillSuccess { backfillId }
    ... on Error { message }
  }
}"""
STATUS = """query ($id: String!) {
  partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } }
}"""


def test_dg_launches_a_sample_of_buckets_and_then_all(tmp_path, provider):
    project = Project(tmp_path)
    (project.defs / "triage.py").write_text(
        DEFINITIONS.format(options='source=Path("in.csv")', url=provider.base_url)
    )
    tickets_of("").to_csv(project.root / "in.csv", index=False)

    project.dg("launch", "--assets", "triage_plan,triage_buckets", "--partition-range", "000...001")
    assert 0 < provider.stats.billed < 10
    project.dg("launch", "--job", "triage_job", "--partition-range", "000...003")

    assert len(project.table("triage")) == provider.stats.billed == 10


@pytest.mark.timeout(900)
def test_a_backfill_of_three_days_holds_only_the_bad_one(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")  # Dagster then visits the buckets between the two tables
    failing = f"{DAYS[1]} ticket 3"
    provider.configure(respond=lambda call: Error(400) if call.prompt == failing else None)
    (tmp_path / "daily.py").write_text(DEFINITIONS.format(options=DAILY, url=provider.base_url))
    (tmp_path / "workspace.yaml").write_text("load_from: [{python_file: daily.py}]")
    for day in DAYS:
        tickets_of(day).to_csv(tmp_path / f"{day}.csv", index=False)

    with DagsterDev(tmp_path / "workspace.yaml", tmp_path) as dev:
        params = {"assetSelection": [{"path": [name]} for name in four("triage")], "partitionNames": DAYS}
        launched = dev.query(LAUNCH, params=params)["launchPartitionBackfill"]
        assert "backfillId" in launched, launched

        def has_ended():
            return (
                dev.query(STATUS, id=launched["backfillId"])["partitionBackfillOrError"]["status"]
                != "REQUESTED"
            )

        wait_for(has_ended, "the backfill to end")

    tables = dev.home / "storage"
    assert sorted(path.name for path in (tables / "triage").iterdir()) == [DAYS[0], DAYS[2]]
    assert list(pd.read_pickle(tables / "triage_failures" / DAYS[1])["id"]) == ["3"]
    assert (provider.stats.billed, provider.stats.rebilled) == (29, 0)
