"""Chromium against `dagster dev` on workspace.yaml."""

import re

import dagster as dg
import pandas as pd
import pytest
from playwright.sync_api import expect

from perf_dagster import CommitPolicy
from perf_dagster.testing import Answer
from tests.support.dagster_dev import wait_for
from tests.support.pipeline import Pipeline

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

BACKFILLS = """{ partitionBackfillsOrError { ... on PartitionBackfills { results { id } } } }"""
BACKFILL = """query($id: String!) { partitionBackfillOrError(backfillId: $id) {
    ... on PartitionBackfill { status runs { status } } } }"""
MATERIALIZATIONS = """query($name: String!) { assetNodeOrError(assetKey: {path: [$name]}) {
    ... on AssetNode { assetMaterializations { runId } } } }"""
LAUNCH = """mutation($assets: [AssetKeyInput!]) {
    launchPartitionBackfill(backfillParams: {assetSelection: $assets, partitionNames: ["000", "001"]}) {
    ... on LaunchBackfillSuccess { backfillId } } }"""
RETRY = """mutation($id: String!) {
    reexecutePartitionBackfill(reexecutionParams: {parentRunId: $id, strategy: FROM_FAILURE}) {
    ... on LaunchBackfillSuccess { backfillId } } }"""

HOSTILE = [
    "<img src=/x onerror=alert(1)><b>bold</b>",
    "[link](/a) ![image](/b.png) <http://127.0.0.1/c>",
    "a | b \\| **c** `d` ~~e~~ &amp; $f$ \\",
    "WWW.example.invalid `http://127.0.0.1/a_b?c=d` me@example.invalid|x",
]


def backfill_ids(dev):
    return {found["id"] for found in dev.query(BACKFILLS)["partitionBackfillsOrError"]["results"]}


def materializations(dev, name):
    return dev.query(MATERIALIZATIONS, name=name)["assetNodeOrError"]["assetMaterializations"]


def run_statuses(dev, backfill_id):
    """Once the backfill has ended."""

    def ended():
        backfill = dev.query(BACKFILL, id=backfill_id)["partitionBackfillOrError"]
        return backfill["status"] not in ("REQUESTED", "FAILING") and backfill

    return sorted(run["status"] for run in wait_for(ended, "the backfill to end")["runs"])


def backfill_all_buckets(dev, page, job):
    before = backfill_ids(dev)
    page.goto(f"/locations/example/jobs/{job}")
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name="Launch backfill").click()
    [launched] = wait_for(lambda: backfill_ids(dev) - before, "the backfill to be launched")
    return run_statuses(dev, launched)


def test_a_backfill_publishes_and_a_held_one_leaves_downstream_as_it_was(dev, page):
    assert backfill_all_buckets(dev, page, "triage_tickets") == ["SUCCESS"]
    page.goto("/assets/triage?view=checks")
    expect(page.get_by_text("Every row succeeded.").first).to_be_visible()
    page.goto("/assets/triage_report?view=events")
    expect(page.get_by_text("Materialized in run")).to_be_visible()
    [published] = materializations(dev, "triage_report")
    table = (dev.home / "storage" / "triage").read_bytes()

    assert backfill_all_buckets(dev, page, "see_a_held_batch") == ["FAILURE"]
    page.goto("/assets/triage?view=checks")
    expect(page.get_by_text("60 of 1,060 rows failed").first).to_be_visible()
    expect(page.get_by_text("retry_quarantined").first).to_be_visible()

    # A backfill of assets gives downstream a run of its own, which no check in an earlier run can stop.
    assets = [{"path": [name]} for name in ("triage_buckets", "triage", "triage_failures", "triage_report")]
    held = dev.query(LAUNCH, assets=assets)["launchPartitionBackfill"]["backfillId"]
    assert run_statuses(dev, held) == ["FAILURE", "SUCCESS"]
    retried = dev.query(RETRY, id=held)["reexecutePartitionBackfill"]["backfillId"]
    assert "SUCCESS" not in run_statuses(dev, retried)

    assert materializations(dev, "triage_report") == [published]
    assert materializations(dev, "triage") == [published]
    assert (dev.home / "storage" / "triage").read_bytes() == table


def test_a_failed_accuracy_check_says_by_how_much_and_shows_the_wrong_rows(dev, page):
    assert backfill_all_buckets(dev, page, "see_a_bad_prompt") == ["FAILURE"]
    page.goto("/assets/draft_triage?view=checks&checkDetail=accuracy")
    expect(page.get_by_text("of 200 labelled rows are right").first).to_be_visible()
    expect(page.get_by_text("The 90% required takes 188 right").first).to_be_visible()
    expect(page.get_by_text("accuracy_low").first).to_be_visible()
    page.get_by_role("row", name="wrong_rows").get_by_text("Show Markdown").click()
    late_parcel = page.get_by_role("dialog").get_by_role("row").filter(has_text="The parcel for order").first
    expect(late_parcel).to_contain_text(re.compile("shipping.*billing", re.DOTALL))
    assert materializations(dev, "draft_triage") == []


def test_markup_in_rows_and_replies_stays_text(dev, page, provider, sqlite_url, tmp_path):
    def echo(call):
        return Answer(call.prompt, finish="refusal" if call.prompt.startswith("No") else "stop")

    provider.configure(respond=echo)
    with dg.DagsterInstance.from_config(str(dev.home)) as instance:
        pipeline = Pipeline(tmp_path, provider, sqlite_url, instance)
        pipeline.source = pd.DataFrame({"id": [*HOSTILE, *(f"No {text}" for text in HOSTILE)]})
        pipeline.run(prompt="{id}", key_prefix="hostile", commit=CommitPolicy(max_failure_rate=0.5))

    for asset, examples in (("triage", len(HOSTILE)), ("triage_failures", 3)):
        page.goto(f"/assets/hostile/{asset}?view=events")
        shown = page.locator(".dagster-markdown")
        expect(shown.locator("td").first).to_be_attached()
        cells = "\n".join(shown.locator("td").all_text_contents())
        assert sum(text in cells for text in HOSTILE) == examples
        expect(shown.locator("td :is(a, img, b, strong, em, del)")).to_have_count(0)
