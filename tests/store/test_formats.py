"""What a release stored opens in every later one. `formats/write.py` made the stores, with that release."""

import hashlib
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import dagster as dg
import httpx
import pandas as pd
import psycopg
import pytest
from click.testing import CliRunner

from perf_dagster import BatchError
from perf_dagster.cli import main
from perf_dagster.store import Store
from perf_dagster.testing import default_answer
from tests.store.formats.write import PUBLISHED, ROWS, records, run

FORMATS = sorted(path.parent for path in Path(__file__).parent.glob("formats/*/sqlite.sql"))


def execute(url, sql):
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(sql)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(sql)


def submit_again(provider, batch):
    """Give this simulated provider the batch that the release submitted to its own. Returns the new ids."""
    upload = {"data": {"purpose": "batch"}, "files": {"file": ("in.jsonl", batch["lines"].encode())}}
    file = httpx.post(f"{provider.base_url}/files", **upload).json()["id"]
    order = {"endpoint": batch["endpoint"], "metadata": batch["metadata"], "completion_window": "24h"}
    created = httpx.post(f"{provider.base_url}/batches", json=order | {"input_file_id": file}).json()
    return {batch["input_file_id"]: file, batch["id"]: created["id"]}


@pytest.fixture(params=FORMATS, ids=lambda folder: f"format {folder.name}")
def released(request, pipeline, store_url):
    """A pipeline on the release's store. `tables` are those that the release published."""
    dump = request.param / f"{store_url.partition(':')[0]}.sql"
    beside, sql = json.loads(dump.with_suffix(".json").read_text()), dump.read_text()
    pipeline.provider.configure(batch_hold=True)
    for old, new in submit_again(pipeline.provider, beside["provider_batch"]).items():
        sql = sql.replace(old, new)
    execute(store_url, sql)
    pipeline.store_url, pipeline.tables = store_url, beside["tables"]
    return pipeline


@pytest.mark.slow
def test_every_batch_is_published_as_before_and_buys_nothing(released):
    for name in PUBLISHED:
        again = run(released, name)
        assert (name, again.sent, again.plan["reused"], again.check["ok"]) == (name, 0, ROWS, ROWS)
        assert records(released.table) == released.tables[name]


def test_a_stored_plan_is_published_as_it_is(released):
    assert run(released, "text", "gate").check["mode"] == "all"
    assert records(released.table) == released.tables["text"]


@pytest.mark.slow
def test_a_stored_plan_goes_to_the_deployment_whose_event_log_has_it(released, tmp_path):
    with Store(released.store_url) as store:
        made = dg.AssetMaterialization(
            "triage_plan", metadata={"plan_id": store.batch("text").plans().all()[0].digest}
        )
    for name, mode in (("staging", "hold"), ("production", "all")):
        (tmp_path / name).mkdir()
        with dg.DagsterInstance.local_temp(
            str(tmp_path / name), {"telemetry": {"enabled": False}}
        ) as instance:
            released.instance = instance
            if name == "production":
                instance.report_runless_asset_event(made)
            assert run(released, "text", "gate").check["mode"] == mode


@pytest.mark.slow
def test_keeping_older_answers_asks_for_one_run_of_the_old_definition(released):
    edit = {"batch_id": "text", "prompt": "Label {text}", "on_change": "keep"}
    run(released, "text", "gate")
    assert "Run the old definition once" in released.run(**edit).error
    run(released, "text")
    kept = released.run(**edit)
    assert (kept.sent, kept.check["ok"]) == (0, ROWS)


def test_a_held_job_is_still_held_and_its_repair_buys_only_the_failed_row(released):
    assert run(released, "held", "gate").check["mode"] == "hold"
    assert list(released.failures["id"]) == [1]
    repaired = run(released, "held")
    assert (repaired.check["ok"], repaired.billed) == (ROWS, 1)


def test_a_provider_batch_that_was_out_is_collected(released):
    released.provider.configure(batch_hold=False)
    collected, stats = run(released, "out"), released.provider.stats
    assert (collected.check["ok"], collected.sent) == (ROWS, 0)
    assert (stats.batches_created, stats.billed) == (1, ROWS - 1)
    assert list(released.table["answer"]) == [default_answer(f"Submit ticket {id}") for id in range(ROWS)]


def test_the_command_line_reads_exports_prunes_and_forgets(released, tmp_path):
    def cli(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--store-url", released.store_url])
        assert result.exit_code == 0, result.output
        return result.output

    def exported(name):
        cli("export", name, tmp_path / "out.parquet")
        return records(pd.read_parquet(tmp_path / "out.parquet"))

    bills = {bill["batch"]: bill for bill in json.loads(cli("spend", "--json"))}
    for name, table in released.tables.items():
        assert exported(name) == table
        assert bills[name]["cost_usd"] == pytest.approx(sum(row["_cost_usd"] for row in table))
    assert (bills["text"]["billed"], bills["text"]["model"], bills["duplicates"]["billed"]) == (3, "model", 2)
    assert "1 permanent" in cli("failures", "held")
    assert "2 rows, submitted" in cli("status", "out")

    cli("forget", "text", "--key", 1)
    assert exported("text") == released.tables["text"][::2]

    execute(released.store_url, "DELETE FROM perf_dagster_plans")
    assert "3 in a published table" in cli("prune", "structured", "--older-than", "36500d", "--yes")


def test_a_users_own_results_are_kept(released):
    with Store(released.store_url) as store:
        assert store.idempotency_store("emails").peek("a@example.com").result == "sent"


def test_a_store_is_not_upgraded_under_a_run_of_the_earlier_release(released):
    execute(released.store_url, f"INSERT INTO perf_dagster_owners VALUES ('sending', {time.time() + 600})")
    with pytest.raises(BatchError, match="earlier release"):
        Store(released.store_url)
    execute(released.store_url, "UPDATE perf_dagster_owners SET expires_at = 0")
    Store(released.store_url).close()


def test_an_answers_id_is_what_the_manual_says(pipeline):
    run(pipeline, "text")
    request = (
        b'[{"endpoint":"somewhere","model":"model","params":{},"schema":null},'
        b'{"role":"user","content":"Classify ticket 1"}]'
    )
    stripe = (0x811C9DC5 ^ ord("1")) * 0x01000193 % 256
    id = bytes([stripe]) + hashlib.sha256(b"1").digest()[:15] + hashlib.sha256(request).digest()[:16]
    with Store(pipeline.store_url) as store:
        assert store.batch("text").answers.existing([id]) == {id}
