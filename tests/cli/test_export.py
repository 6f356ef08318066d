import csv
import json
from datetime import date
from enum import StrEnum
from typing import Literal

import dagster as dg
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel, Field, field_validator

from perf_dagster import CommitPolicy
from perf_dagster.testing import Error
from tests.support.pipeline import QUIET, number_of, tickets

LENIENT = CommitPolicy(max_failure_rate=0.5)


@pytest.fixture
def export(cli, tmp_path):
    def rows(*options):
        cli("export", "triage", tmp_path / "out.jsonl", *options)
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]

    return rows


def ids(rows):
    return [row["id"] for row in rows]


class Mood(StrEnum):
    CALM = "calm"
    ANGRY = "angry"


class Part(BaseModel):
    mood: Mood
    weight: float = 1.5


class Rich(BaseModel):
    label: Literal["a", "b"]
    due: date
    parts: list[Part]
    tags: set[str]
    note: str | None = None
    either: int | str


@pytest.mark.through_dagster
def test_parquet_equals_the_published_table(cli, pipeline, provider, store_url, tmp_path):
    reply = {"label": "A", "due": "2027-01-02", "parts": [{"mood": "CALM"}], "tags": ["y", "x"], "either": 7}
    provider.configure(respond=lambda call: f"```json\n{json.dumps(reply)}\n```")
    pipeline.store_url = store_url
    pipeline.source = tickets(50).sample(frac=1, random_state=0)
    assert pipeline.run(output=Rich, keep=True, destination=tmp_path / "published.parquet").success

    assert "Wrote 50 of" in cli("export", "triage", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(pq.read_table(tmp_path / "published.parquet"))


@pytest.mark.through_dagster
def test_failed_rows_are_left_out_of_a_source_of_several_chunks(export, pipeline, provider, tmp_path):
    class Even(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def only_the_users_code_knows(cls, number):
            assert number % 7 != 3
            return number

    provider.configure(respond=lambda call: {"number": number_of(call)})
    (tmp_path / "source").mkdir()
    for start in (0, 20, 40):
        tickets(20, start)[::-1].to_parquet(tmp_path / "source" / f"{start:02}.parquet")
    pipeline.run(source=tmp_path / "source" / "*.parquet", output=Even, commit=LENIENT)

    assert len(pipeline.table) == 51
    assert ids(export()) == ids(export("--latest")) == list(pipeline.table["id"])


def test_held_rows_are_exported_only_when_asked_for(cli, export, pipeline, provider, tmp_path):
    provider.configure(respond=lambda call: Error(400, "No.") if number_of(call) == 21 else None)
    pipeline.source = tickets(23)
    pipeline.run()
    assert "has not been published" in cli("export", "triage", tmp_path / "out.csv", fails=True)

    pipeline.source = tickets(20)
    pipeline.run()
    pipeline.source = tickets(23)
    assert pipeline.run().check["mode"] == "hold"
    assert ids(export()) == list(range(20))
    assert ids(export("--latest")) == [*range(21), 22]


def test_a_row_answered_after_a_partial_publish_is_not_published(export, pipeline, provider):
    provider.configure(respond=lambda call: Error(400, "No.") if number_of(call) == 3 else None)
    pipeline.run(commit=LENIENT)
    provider.configure(respond=lambda call: None)
    pipeline.run(["plan", "buckets"], commit=LENIENT)

    assert 3 not in ids(export())
    assert ids(export("--latest")) == list(range(20))


@pytest.mark.slow
def test_replaced_answers_are_not_passed_off_as_published(cli, export, pipeline, provider, tmp_path):
    pipeline.run()
    provider.configure(respond=lambda call: "new")
    pipeline.run(["plan", "buckets"], config={"redo": [3]})

    (tmp_path / "out.csv").write_text("as it was")
    refusal = cli("export", "triage", tmp_path / "out.csv", "--raw", fails=True)
    assert "bought again since the publish" in refusal
    assert [row["answer"] for row in export()] == list(pipeline.table["answer"])
    assert [path.read_text() for path in tmp_path.glob("*out.csv*")] == ["as it was"]
    assert export("--latest")[3]["answer"] == "new"

    pipeline.run("gate")
    assert export()[3]["answer"] == "new"


class Shouted(BaseModel):
    label: str

    @field_validator("label")
    @classmethod
    def shout(cls, label):
        return label.upper()


def test_values_are_as_the_validators_left_them(cli, export, pipeline, provider, tmp_path):
    provider.configure(respond=lambda call: Error(400) if number_of(call) == 20 else {"label": "a"})
    pipeline.run(output=Shouted)
    assert {row["label"] for row in export() + export("--latest")} == set(pipeline.table["label"]) == {"A"}

    pipeline.source = tickets(21)
    assert pipeline.run(output=Shouted).check["mode"] == "hold"
    assert {row["label"] for row in export() + export("--latest")} == {"A"}

    provider.configure(respond=lambda call: {"label": "a"})
    pipeline.run(["plan", "buckets"], output=Shouted)
    output = cli("export", "triage", tmp_path / "out.csv", "--latest")
    assert "Wrote 21 of" in output
    assert "validators and computed fields were not run" in output


def test_aliased_fields_have_the_tables_values(export, pipeline, provider):
    class Aliased(BaseModel):
        label: str = Field("none", alias="Label")

    provider.configure(respond=lambda call: '{"Label": "a"}')
    pipeline.run(output=Aliased)
    assert export()[0]["label"] == "a"
    assert export("--raw")[0]["answer"] == '{"Label": "a"}'


def test_embeddings_that_were_bought_again_are_not_passed_off_as_published(cli, pipeline, tmp_path):
    pipeline.run(text="{text}")
    pipeline.run(["plan", "buckets"], text="{text}", config={"redo": [3]})
    assert "bought again since the publish" in cli("export", "triage", tmp_path / "out.csv", fails=True)


def test_text_stays_text_in_a_spreadsheet(cli, export, pipeline, provider, tmp_path):
    formulas = ["=1+1", "+1", "-1", "@A1", " =1", "\t1"]
    texts = [*formulas, 'say "hi",\nthen =1', "naïve"]
    provider.configure(respond=lambda call: texts[number_of(call)])
    pipeline.source = tickets(len(texts)).assign(**{"=balance": -5})
    pipeline.run(keep=["=balance"])

    cli("export", "triage", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["answer"] for row in rows] == [f"'{text}" if text in formulas else text for text in texts]
    assert rows[0]["'=balance"] == "-5"
    assert [row["answer"] for row in export()] == texts


def test_kept_values_and_embeddings_are_plain_json(export, pipeline):
    pipeline.source = tickets(2).assign(mixed=[1, "a"], at=[pd.Timestamp("2027-01-02 03:04"), pd.NaT])
    pipeline.run(text="{text}", keep=["mixed", "at"])
    rows = export()
    assert [(row["mixed"], row["at"]) for row in rows] == [(1, "2027-01-02T03:04:00"), ("a", None)]
    assert rows[1]["embedding"] == pytest.approx(list(pipeline.table["embedding"][1]))


@pytest.mark.through_dagster
def test_each_time_partition_is_its_own_table_and_keeps_its_answers(cli, export, pipeline, tmp_path):
    for day, start in (("2026-01-01", 0), ("2026-01-02", 10)):
        pipeline.source = tickets(3, start)
        assets, resources = pipeline.definitions(partitions_def=dg.DailyPartitionsDefinition("2026-01-01"))
        job = dg.Definitions(assets, jobs=[pipeline.batch.schedule("0 2 * * *").job], resources=resources)
        job.resolve_job_def("triage_schedule_job").execute_in_process(QUIET, partition_key=day)

    assert "2026-01-02, 2026-01-01" in cli("export", "triage", tmp_path / "out.csv", fails=True)
    assert ids(export("--partition", "2026-01-02")) == [10, 11, 12]
    assert "Partition 2026-01-01: 3 rows, 3 answered; published" in cli("status")
    assert "6 used by a plan" in cli("prune", "triage", "--older-than", "0")


def test_a_text_answer_keeps_the_name_of_its_column(export, pipeline):
    pipeline.run(["plan", "buckets"], answer_column="summary")
    assert [list(export(*options)[0])[1] for options in (["--latest"], ["--latest", "--raw"])] == [
        "summary"
    ] * 2


def test_an_unknown_suffix_is_refused(cli, pipeline, tmp_path):
    pipeline.run()
    assert ".csv, .jsonl or .parquet" in cli("export", "triage", tmp_path / "out.xlsx", fails=True)


def test_the_export_of_a_script_is_the_table_that_it_got(notebook, provider, export):
    class Scored(BaseModel):
        score: int = Field(alias="Score")

        @field_validator("score")
        @classmethod
        def in_percent(cls, score):
            return score * 10

    provider.configure(respond=lambda call: {"Score": number_of(call)})
    for _ in range(2):
        table = notebook.run(output=Scored).table
        assert [row["score"] for row in export("--latest")] == list(table["score"]) == list(range(0, 200, 10))
