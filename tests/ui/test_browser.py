"""Chromium against one `dagster dev`, which is slow to start, and so is shared by this file's tests."""

import re
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
from playwright.sync_api import expect

from perf_dagster import CommitPolicy
from perf_dagster.testing import Answer
from tests.support.dagster_dev import wait_for
from tests.support.pipeline import Pipeline
from tests.support.records import everything_in
from tests.ui.clicks import follow, numbered_steps

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

ROOT = Path(__file__).parents[2]
RUNS = "{ runsOrError { ... on Runs { results { id status runConfigYaml } } } }"
BACKFILLS = """{ partitionBackfillsOrError { ... on PartitionBackfills { results { id } } } }"""
BACKFILL = """query($id: String!) { partitionBackfillOrError(backfillId: $id) {
    ... on PartitionBackfill { status runs { status } } } }"""
MATERIALIZATIONS = """query($path: [String!]!) { assetNodeOrError(assetKey: {path: $path}) {
    ... on AssetNode { assetMaterializations { runId partition } } } }"""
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
    return dev.query(MATERIALIZATIONS, path=name.split("/"))["assetNodeOrError"]["assetMaterializations"]


def run_statuses(dev, backfill_id):
    """Once the backfill has ended."""

    def ended():
        backfill = dev.query(BACKFILL, id=backfill_id)["partitionBackfillOrError"]
        return backfill["status"] not in ("REQUESTED", "FAILING") and backfill

    return sorted(run["status"] for run in wait_for(ended, "the backfill to end")["runs"])


def backfill_by(dev, page, text):
    """Follow the text, which launches a backfill, and give the statuses of its runs."""
    before = backfill_ids(dev)
    follow(page, text)
    [launched] = wait_for(lambda: backfill_ids(dev) - before, "the backfill to be launched")
    return run_statuses(dev, launched)


def run_by(dev, page, text):
    """Follow the text, which launches one run, and give that run once it has ended."""
    before = {run["id"] for run in dev.query(RUNS)["runsOrError"]["results"]}
    follow(page, text)

    def ended():
        runs = dev.query(RUNS)["runsOrError"]["results"]
        return [run for run in runs if run["id"] not in before and run["status"] in ("SUCCESS", "FAILURE")]

    [run] = wait_for(ended, "the run to end")
    return run


def clicks_for_a_job(file, job):
    return re.search(rf"\*\*Jobs\*\*, \*\*{job}\*\*[^.]+", (ROOT / file).read_text())[0]


def backfill_all_buckets(dev, page, job):
    page.goto("/")
    return backfill_by(
        dev, page, clicks_for_a_job("README.md", "triage_tickets").replace("triage_tickets", job)
    )


def test_the_manuals_clicks_try_a_sample_and_publish(dev, page, tmp_path):
    quickstart = (ROOT / "docs/quickstart.md").read_text().partition("## See the cost, and a sample")[2]
    dry_run, sample = re.split(r"\n\d\. ", quickstart)[1:3]
    page.goto("/")
    assert run_by(dev, page, dry_run)["status"] == "SUCCESS"
    assert backfill_by(dev, page, sample) == ["SUCCESS"]
    page.goto("/assets/triage_buckets?view=partitions&partition=001")
    follow(page, "**[Show Markdown]**")
    answer = page.get_by_role("dialog").locator("tbody tr").first
    expect(answer).to_contain_text(re.compile(r"order \d+.*(billing|bug|shipping|account)"))
    page.screenshot(path=tmp_path / "bucket.png")

    assert backfill_all_buckets(dev, page, "triage_tickets") == ["SUCCESS"]
    page.goto("/assets/triage?view=checks")
    expect(page.get_by_text("Every row succeeded.").first).to_be_visible()
    page.goto("/assets/triage_report?view=events")
    expect(page.get_by_text("Materialized in run")).to_be_visible()
    in_quickstart = clicks_for_a_job("docs/quickstart.md", "triage_schedule_job")
    assert in_quickstart.replace("schedule_job", "tickets") == clicks_for_a_job("README.md", "triage_tickets")


def test_a_held_batch_leaves_downstream_as_it_was_until_its_advice_is_followed(dev, page, tmp_path):
    def published():
        table = dev.home / "storage" / "triage"
        events = [materializations(dev, name) for name in ("triage", "triage_report")]
        return events, table.exists() and table.read_bytes()

    before = published()
    assert backfill_all_buckets(dev, page, "see_a_held_batch") == ["FAILURE"]
    page.goto("/assets/triage?view=checks")
    expect(page.get_by_text("60 of 1,060 rows failed").first).to_be_visible()
    advice = numbered_steps(page)
    page.screenshot(path=tmp_path / "held.png")

    # A backfill of assets gives downstream a run of its own, which no check in an earlier run can stop.
    assets = [{"path": [name]} for name in ("triage_buckets", "triage", "triage_failures", "triage_report")]
    held = dev.query(LAUNCH, assets=assets)["launchPartitionBackfill"]["backfillId"]
    assert run_statuses(dev, held) == ["FAILURE", "SUCCESS"]
    retried = dev.query(RETRY, id=held)["reexecutePartitionBackfill"]["backfillId"]
    assert "SUCCESS" not in run_statuses(dev, retried)

    assert published() == before

    assert backfill_by(dev, page, advice) == ["SUCCESS"] * 3
    assert len(pd.read_pickle(dev.home / "storage" / "triage")) == 1040
    page.goto("/assets/triage?view=checks")
    expect(page.get_by_text("Published. 40 bought, 1,000 reused").first).to_be_visible()


def test_a_held_day_is_repaired_by_its_advice(dev, page, team_provider, tmp_path):
    team_provider.configure(respond=lambda _: Answer("No.", finish="refusal"))
    page.goto("/locations/team/jobs/one_day")
    # Dagster asks first, as the job leaves out the buckets and they have never run.
    launch = "**Materialize all**, **Confirm**, the partition `2024-01-02`, **Launch 1 run**"
    assert run_by(dev, page, launch)["status"] == "FAILURE"

    team_provider.configure(respond=None)
    page.goto("/assets/team/daily?view=checks")
    advice = numbered_steps(page)
    page.screenshot(path=tmp_path / "held.png")
    assert backfill_by(dev, page, advice) == ["SUCCESS"] * 3
    assert [event["partition"] for event in materializations(dev, "team/daily")] == ["2024-01-02"]


def test_the_launchpads_own_config_runs_unchanged_and_shows_no_secret(dev, page, tmp_path):
    replies = []
    page.on(
        "requestfinished",
        lambda request: "/graphql" in request.url and replies.append(request.response().text()),
    )

    page.goto("/locations/team/jobs/plan")
    page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
    expect(page.get_by_role("dialog").get_by_text("store_url").first).to_be_visible()
    page.screenshot(path=tmp_path / "launchpad.png")
    run = run_by(dev, page, "**Materialize**")
    assert run["status"] == "SUCCESS"
    assert "********" in run["runConfigYaml"]

    page.goto("/locations/team/resources/own")
    expect(page.get_by_text("********").first).to_be_visible()
    assert any("store_url" in reply for reply in replies)
    assert dev.variables["TEAM_KEY"] not in "".join([*replies, everything_in(dev.home)])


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
        if asset == "triage_failures":  # Dagster puts a long entry behind a link
            page.get_by_role("row").filter(has_text="failures_by_cause").get_by_text(
                "[Show Markdown]"
            ).click()
        shown = page.locator(".dagster-markdown")
        expect(shown.locator("td").first).to_be_attached()
        cells = "\n".join(shown.locator("td").all_text_contents())
        assert sum(text in cells for text in HOSTILE) == examples
        expect(shown.locator("td :is(a, img, b, strong, em, del)")).to_have_count(0)
