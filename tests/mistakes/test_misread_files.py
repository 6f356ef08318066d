"""Files as users really have them give the right prompts, or a message that names the cause."""

import gzip
import json
import re

import dagster as dg
import openpyxl
import pandas as pd
import pytest

from perf_dagster import llm_batch
from perf_dagster.testing import default_answer
from tests.support.pipeline import QUIET


@pytest.fixture
def store_url(tmp_path):
    """Reading a file is the same with either database."""
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def run_on(pipeline):
    def run_on(name, content=None, **options):
        path = pipeline.folder / name
        if content is not None:
            path.write_bytes(content)
        return pipeline.run(source=path, **{"prompt": "{text}", **options})

    return run_on


def assert_asked(pipeline, *prompts):
    assert pipeline.table["answer"].tolist() == list(map(default_answer, prompts))


def assert_refused(run, *words):
    assert (run.success, run.sent) == (False, 0)
    assert [word for word in words if word not in run.error] == []


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "Привет"), ("gbk", "你好"), ("cp1250", "Žluťoučký"), ("mac_roman", "café")],
)
def test_another_encoding_is_refused_until_it_is_named(encoding, text, run_on, pipeline):
    assert_refused(run_on("a.csv", f"id,text\n1,a\n2,{text}\n".encode(encoding)), "Line 3", "encoding=")
    assert run_on("a.csv", encoding=encoding).success
    assert_asked(pipeline, "a", text)


def test_a_cut_off_character_buys_nothing_again(run_on):
    content = "id,text\n1,café\n".encode()
    assert run_on("a.csv", content).billed == 1
    assert_refused(run_on("a.csv", content + b"2,caf\xc3"), "Line 3", "encoding=")


@pytest.mark.parametrize("prompt", ["{text}", lambda row: row.get("text") or "blank"])
def test_a_broken_cell_fails_its_row(prompt, run_on, pipeline):
    book = openpyxl.Workbook()
    rows = [
        ["id", "text", "note", "unused"],
        [1, "a", None, "#N/A"],
        [2, "#REF!"],
        [3, "c", "#DIV/0!"],
        [4, "=B2"],
    ]
    for row in [[], *([None, *row] for row in [*rows, ["Total", None, "=SUM(D3:D6)"]])]:
        book.active.append(row)
    book.save(pipeline.folder / "a.xlsx")
    assert run_on("a.xlsx", prompt=prompt, keep="note").billed == 1
    assert pipeline.failures["id"].tolist() == [2, 3, 4]
    for message, words in zip(
        pipeline.failures["message"], ["C4.*#REF!", "D5.*#DIV/0!", "C6.*no saved"], strict=True
    ):
        assert re.search(words, message)


def test_a_row_of_formulas_with_no_saved_values_does_not_vanish(run_on, pipeline):
    pd.DataFrame({"text": ["a", "=A2"]}).to_excel(pipeline.folder / "a.xlsx", index=False, engine="openpyxl")
    run_on("a.xlsx", key=None)
    assert "Cell A3" in pipeline.failures["message"].item()
    assert_refused(run_on("a.xlsx", key="text"), "Cell A3")


def test_two_stray_quotes_do_not_merge_rows(run_on):
    content = b'id\ttext\n1\t"Open quote\n2\tb\n3\tsize 5"\n4\td\n'
    assert_refused(run_on("a.tsv", content), "line 2", "line 4")


def test_parquet_from_pandas_reads_as_its_dataframe(run_on, pipeline):
    months = pd.period_range("2024-01", periods=2, freq="M")
    pd.DataFrame({"text": months}).rename_axis("id").to_parquet(pipeline.folder / "a.parquet")
    assert run_on("a.parquet").success
    assert_asked(pipeline, "2024-01", "2024-02")


def test_a_parquet_folder_is_a_dataset(run_on, pipeline):
    frame, folder = pd.DataFrame({"id": [1, 2], "lang": ["de", "fr"]}), pipeline.folder / "rows"
    frame.to_parquet(folder, partition_cols=["lang"], index=False)
    (folder / "_temporary").mkdir()
    frame.to_parquet(folder / "_temporary" / "part-0.parquet")
    assert run_on("rows", prompt="{lang}").success
    assert_asked(pipeline, "de", "fr")


FILES = {
    "array.json": json.dumps([{"id": 1, "text": "a"}, {"id": 2, "text": "b"}], indent=2).encode(),
    "joined.csv.gz": gzip.compress(b"id,text\n1,a\n") + gzip.compress(b"\xef\xbb\xbfid,text\r\n2,b"),
    "joined.jsonl.gz": gzip.compress(b'{"id": 1, "text": "a"}\xef\xbb\xbf{"id": 2, "text": "b"}\r\n'),
    "totals.csv": b"text,id,price\na,1,1.10\nb,2,2.20\nTotal,,3.30\n",
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_as_its_rows(name, run_on, pipeline):
    assert run_on(name, FILES[name]).success
    assert_asked(pipeline, "a", "b")


def test_a_template_can_name_a_surveys_columns(run_on, pipeline):
    assert run_on("a.csv", b"id,Q1: why?,Wow!\n1,a,b\n", prompt="{Q1: why?} {Wow!}").success
    assert_asked(pipeline, "a b")


def test_system_is_no_template(run_on):
    assert_refused(
        run_on("a.csv", b"id,text,lang\n1,a,de\n", system="Answer in {lang}"), "no template", "{lang}"
    )
    assert run_on("a.csv", system='Answer as {"lang": "..."} or {other}').success


def test_a_text_batch_can_feed_another(pipeline):
    assets, resources = pipeline.definitions()
    options = {"key": "id", "prompt": "Shorten {answer}", "model": "model", "keep": True, "buckets": 4}
    second = llm_batch("second", source=pipeline.batch, answer_column="summary", **options)
    table = dg.materialize([*assets, *second.assets], resources=resources, run_config=QUIET).output_for_node(
        "second"
    )
    assert list(table)[:3] == ["id", "answer", "summary"]
    assert table["summary"][0] == default_answer(f"Shorten {table['answer'][0]}")


def test_naming_the_answers_column_buys_nothing(pipeline):
    pipeline.run()
    assert pipeline.run(answer_column="label").billed == 0
    assert list(pipeline.table)[:2] == ["id", "label"]


@pytest.mark.slow
def test_a_url_is_a_source(pipeline, s3):
    pipeline.source.to_csv(f"{s3}/in/a.csv.gz", index=False)
    assert pipeline.run(source=f"{s3}/in/*.csv.gz").billed == 20
