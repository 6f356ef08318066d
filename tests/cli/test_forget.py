import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Literal

import dagster as dg
import pandas as pd
import pytest
from pydantic import BaseModel

from perf_dagster import Accuracy, BatchResource, CommitPolicy, Escalate, Image, OpenAIProvider
from perf_dagster.policy import bucket_of
from perf_dagster.store import Store, schema
from perf_dagster.store.answers import answer_id
from perf_dagster.store.plan_contents import pack, unpack
from perf_dagster.testing import Error
from tests.batch_api.steering import leave_out
from tests.support.pipeline import QUIET

LENIENT = CommitPolicy(max_failure_rate=0.9)
KEY = "Zelda-key"
OTHER_BUCKET = f"{(bucket_of(KEY, 4) + 1) % 4:03}"
SECRET = b"Zelda"


def customers(count=12, zelda=5):
    names = ["Zelda" if number == zelda else f"person{number}" for number in range(count)]
    return pd.DataFrame({"id": [f"{name}-key" for name in names], "text": names})


def without_zelda(table):
    return table[table["id"] != KEY].reset_index(drop=True)


@pytest.fixture
def pipeline(pipeline, provider):
    """Each reply quotes its prompt."""
    provider.configure(respond=lambda call: f"About {call.prompt}")
    pipeline.source = customers()
    pipeline.options |= {"keep": True, "commit": LENIENT}
    return pipeline


def traces(url, key=KEY):
    """The tables and files that hold the name, or the hash of the key. Compressed parts are opened."""
    marks, found = (SECRET, answer_id(key, b"")), set()
    with Store(url) as store:
        for table in schema.metadata.sorted_tables:
            for row in store.db.rows(table.select()):
                cells = [cell if isinstance(cell, bytes) else str(cell).encode() for cell in row]
                if table is schema.plan_parts:
                    cells.append(pack(unpack(row.data), None))
                if any(mark in cell for cell in cells for mark in marks):
                    found.add(getattr(row, "kind", table.name.removeprefix(schema.PREFIX)))
    if url.startswith("sqlite"):
        files = Path(url.removeprefix("sqlite:///")).parent.iterdir()
        found.update(file.name for file in files if any(mark in file.read_bytes() for mark in marks))
    return found


def exported(cli, path, *options):
    cli("export", "triage", path / "out.jsonl", *options)
    return [json.loads(line) for line in (path / "out.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_nothing_of_the_row_is_left_and_no_other_row_is_bought_again(cli, pipeline, provider, store_url):
    def with_photo(row):
        return [row["text"], Image(b"\x89PNG\r\n\x1a\n" + row["text"].encode())]

    def refuse_zelda(call):
        return Error(400, f"No {call.prompt}") if "Zelda" in call.prompt else "fine"

    pipeline.store_url = store_url
    pipeline.source["segment"] = pipeline.source["text"].astype("category")
    pipeline.run(prompt="First {text}")
    pipeline.run()
    pipeline.run(config={"redo": [KEY]})
    provider.configure(respond=refuse_zelda)
    pipeline.run(prompt="Held {text}", commit=CommitPolicy(max_failure_rate=0))
    pipeline.run("plan", prompt=with_photo)
    assert traces(store_url) >= {"answers", "failed_attempts", "plan_files", "carried", "rows", "requests"}
    spent = cli("spend", "--json")

    with Store(store_url):  # another process has the store open, so closing ours cleans nothing
        assert "Erased 1 row from 3 plans, with the replies to 3 requests" in cli(
            "forget", "triage", "--key", KEY
        )
        assert traces(store_url) == set()
    assert cli("spend", "--json") == spent

    assert pipeline.run(["buckets", "gate"], prompt=with_photo).check["ok"] == 11
    pipeline.source = without_zelda(customers())
    assert [pipeline.run(prompt=f"{word} {{text}}").sent for word in ("First", "Classify", "Held")] == [
        0,
        0,
        0,
    ]
    assert traces(store_url) == set()


@pytest.mark.parametrize("zelda", [0, 3, 4, 11])
def test_the_other_rows_keep_their_own_answers(cli, pipeline, provider, tmp_path, zelda):
    provider.configure(respond=lambda call: Error(400) if "person7" in call.prompt else call.prompt)
    (tmp_path / "source").mkdir()
    for start in (0, 4, 8):
        customers(zelda=zelda)[start : start + 4].to_parquet(tmp_path / "source" / f"{start}.parquet")
    pipeline.options["source"] = tmp_path / "source" / "*.parquet"
    pipeline.run()
    table, rows = pipeline.table, exported(cli, tmp_path)

    cli("forget", "triage", "--key", KEY, "--key", "person9-key")
    assert traces(pipeline.store_url) == set()
    rows = [row for row in rows if row["text"] not in ("Zelda", "person9")]
    assert exported(cli, tmp_path) == exported(cli, tmp_path, "--raw") == rows
    assert "person7-key" in cli("failures", "triage")
    assert pipeline.run("gate").check["total"] == 10
    assert pipeline.table.equals(without_zelda(table[table["text"] != "person9"]))

    assert (pipeline.run().sent, len(pipeline.table)) == (3, 11)  # the source still has both


def test_a_row_that_has_left_the_source_goes_from_categories_and_freed_pages(cli, pipeline):
    pipeline.source["segment"] = pipeline.source["text"].astype("category")
    pipeline.provider.configure(respond=lambda call: call.prompt * 2_000)
    pipeline.run()
    pipeline.source = without_zelda(pipeline.source)
    pipeline.run()
    assert "Deleted 1 answer." in cli("prune", "triage", "--older-than", "0", "--yes")
    assert traces(pipeline.store_url) >= {"carried", "store.db"}
    assert "has nothing under 1 key" in cli("forget", "triage", "--key", KEY)
    assert traces(pipeline.store_url) == set()


class Note(BaseModel):
    team: Literal["a", "b"]
    note: str


@pytest.mark.slow
@pytest.mark.through_dagster
def test_escalated_labelled_and_corrected_rows_go_too(cli, pipeline, provider):
    provider.configure(respond=lambda call: {"team": "a", "note": call.prompt})
    pipeline.options |= {
        "output": Note,
        "escalate": Escalate("spare", when=lambda answer: True),
        "checks": [Accuracy(customers().assign(right="a"), {"team": "right"}, at_least=0.5)],
        "corrections": pd.DataFrame({"id": [KEY], "note": ["Zelda called"]}),
    }
    assert pipeline.run().success
    assert traces(pipeline.store_url) >= {"answers", "rows", "inputs"}
    cli("forget", "triage", "--key", KEY)
    assert traces(pipeline.store_url) == set()
    assert "Nothing to prune" in cli("prune", "triage", "--older-than", "0", "--yes")
    again = pipeline.run(["buckets", "gate"])
    assert (again.success, again.sent, set(pipeline.table["_model"])) == (True, 0, {"spare"})
    assert list(pipeline.table["note"]) == [f"Classify {text}" for text in without_zelda(customers())["text"]]


def test_kept_answers_are_still_kept(cli, pipeline):
    pipeline.run(on_change="keep")
    pipeline.run(on_change="keep", prompt="Second {text}")
    cli("forget", "triage", "--key", KEY)
    pipeline.source = without_zelda(pipeline.source)
    assert pipeline.run(on_change="keep", prompt="Third {text}").sent == 0
    assert traces(pipeline.store_url) == set()


@pytest.mark.parametrize("key", ["a", "b"])
def test_a_duplicate_and_its_source_are_rows_of_their_own(cli, pipeline, key):
    pipeline.source = pd.DataFrame({"id": ["a", "b"], "text": ["the same"] * 2})
    pipeline.run(dedupe=True)
    assert "same requests under other keys or batches, in: triage" in cli("forget", "triage", "--key", key)
    assert traces(pipeline.store_url, key) == set()
    assert pipeline.run("gate", dedupe=True).check["ok"] == 1


@pytest.mark.through_dagster
@pytest.mark.parametrize(("still_in_source", "pack"), [(False, None), (True, None), (False, 4)])
def test_a_reply_from_a_provider_batch_that_is_out_is_billed_and_dropped(
    cli, pipeline, provider, still_in_source, pack
):
    pipeline.options |= {"delivery": "batch_api", "pack": pack}
    if pack:
        provider.configure(respond=None)
        pipeline.source = customers(400)
        assert pipeline.run(["plan", "buckets"], buckets=(OTHER_BUCKET,) * 2).success  # and the packs' sample
    leave_out(pipeline)
    assert "submissions" in traces(pipeline.store_url)
    assert "Provider batch batch_" in cli("forget", "triage", "--key", KEY)
    assert SECRET not in Path(pipeline.store_url.removeprefix("sqlite:///")).read_bytes()
    provider.configure(batch_hold=False)
    if not still_in_source:
        pipeline.source = without_zelda(pipeline.source)
    assert pipeline.run().check["ok"] == len(pipeline.source)
    assert bool(traces(pipeline.store_url) - {"store.db"}) == still_in_source
    [bill] = json.loads(cli("spend", "--json", "--by", "batch"))
    assert (bill["output_tokens"], bill["unknown_cost"]) == (provider.stats.output_tokens, 0)
    assert pack or provider.stats.billed == 12 + still_in_source


@pytest.mark.slow
def test_every_deployment_and_what_a_killed_planner_left_are_reached(cli, pipeline, elsewhere):
    pipeline.run()
    with elsewhere("staging"):
        pipeline.run(prompt="Staging {text}")
    pipeline.run("plan", prompt="Killed {text}")
    with Store(pipeline.store_url) as store:
        store.db.execute(schema.plans.update().where(~schema.plans.c.published).values(sequence=None))
    cli("forget", "triage", "--key", KEY)
    assert traces(pipeline.store_url) == set()


def test_other_batches_are_named_and_left_alone(cli, pipeline):
    pipeline.run()
    pipeline.run(batch_id="other", prompt="Other {text}")
    assert "same keys in other batches: other." in cli("forget", "triage", "--key", KEY)
    assert pipeline.run(batch_id="other", prompt="Other {text}").sent == 0


def test_a_key_of_several_columns_is_a_json_list(cli, pipeline):
    pipeline.source["part"] = 7
    pipeline.run(key=["id", "part"])
    assert '["id","part"]' in cli("forget", "triage", "--key", KEY, fails=True)
    assert "Erased 1 row" in cli("forget", "triage", "--key", f'["{KEY}", 7]')
    assert traces(pipeline.store_url, f'["{KEY}","7"]') == set()


def test_the_only_row_of_a_keyless_batch_can_be_forgotten_twice(cli, pipeline, tmp_path):
    pipeline.source = customers(1, zelda=0)
    pipeline.run(key=None)
    [key] = pipeline.table["_key"]
    assert "Earlier versions of the rows" in cli("forget", "triage", "--key", key)
    assert "has nothing under 1 key" in cli("forget", "triage", "--key", key)
    assert (traces(pipeline.store_url, key), exported(cli, tmp_path)) == (set(), [])
    assert pipeline.run(key=None).check["ok"] == 1


def test_it_refuses_while_a_run_is_going(cli, pipeline):
    pipeline.run()
    with Store(pipeline.store_url) as store, store.batch("triage").plans().draft():
        assert "Forget when it has ended" in cli("forget", "triage", "--key", KEY, fails=True)


@pytest.mark.slow
def test_it_says_so_if_a_reader_keeps_old_pages_alive(cli, pipeline, monkeypatch):
    pipeline.run()
    monkeypatch.setattr("perf_dagster.store.database.TIMEOUT_S", 0)
    with closing(sqlite3.connect(pipeline.store_url.removeprefix("sqlite:///"))) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM perf_dagster_answers")
        assert "is reading" in cli("forget", "triage", "--key", KEY, fails=True)
    cli("forget", "triage", "--key", KEY)
    assert traces(pipeline.store_url) == set()


@pytest.mark.slow
@pytest.mark.through_dagster
def test_the_recipe_for_erasing_a_customer(cli, pipeline, provider, tmp_path, monkeypatch):
    recipe = (Path(__file__).parents[2] / "docs/cli.md").read_text().partition("### Erasing a customer")[2]
    [code, *_], [command, *_] = (
        re.findall(rf"```{kind}\n(.*?)```", recipe, re.S) for kind in ("python", "sh")
    )
    rows = pd.DataFrame({"ticket_id": [1041, 1042, 1187], "text": ["Zelda here", "Hello", "Zelda again"]})

    @dg.asset
    def tickets():
        return rows

    monkeypatch.chdir(tmp_path)
    names = {"tickets": tickets}
    exec(code, names)
    llm, batch = OpenAIProvider(base_url=provider.base_url), BatchResource(store_url=pipeline.store_url)

    def materialize():
        resources = {"llm": llm, "batch": batch, "io_manager": dg.InMemoryIOManager()}
        assets = [tickets, *names["triage"].assets]
        return dg.materialize(assets, resources=resources, run_config=QUIET, instance=pipeline.instance)

    first = materialize()
    rows = rows[rows["ticket_id"] == 1042]
    second = materialize()
    assert "Erased 2 rows" in cli(*shlex.split(command)[1:])

    assert list(second.output_for_node("triage")["ticket_id"]) == [1042]
    assert (traces(pipeline.store_url, "1041"), provider.stats.billed) == (set(), 3)
    assert "Zelda" not in repr(pipeline.instance.all_logs(first.run_id))
