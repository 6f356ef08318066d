import datetime as dt
import io
import json
import uuid
from typing import Literal

import dagster as dg
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel

from perf_dagster import CommitPolicy, RetryBudget, llm_batch
from perf_dagster.results.parquet import write_parquet
from perf_dagster.testing import Answer, Error, Raw, default_answer
from tests.support.pipeline import QUIET, number_of, tickets

ANY_FAILURES = CommitPolicy(max_failure_rate=1)


class Part(BaseModel):
    name: str
    count: int | None


class Triage(BaseModel):
    label: Literal["bug", "billing"]
    stars: int
    note: str | None
    count: int | None
    score: float | None
    urgent: bool | None
    due: dt.date | None
    seen: dt.datetime | None
    tags: list[str]
    part: Part | None
    parts: list[Part] | None


BARE = dict.fromkeys(Triage.model_fields) | {"label": "bug", "stars": 1, "tags": []}
FULL = BARE | {"note": "n", "count": 2**60 + 1, "score": 0.5, "urgent": True, "tags": ["a"]}
FULL |= {"due": "9999-12-31", "seen": "0001-01-01T00:00:00Z", "part": {"name": "a", "count": None}}
FULL |= {"parts": [{"name": "b", "count": 1}]}
MOODS = {
    "all null": lambda call: BARE,
    "no failures": lambda call: FULL,
    "mixed": lambda call: [FULL, BARE, "nonsense", Error(400, "prompt is too long")][number_of(call) % 4],
    "only failures": lambda call: Answer("No.", finish="refusal"),
}


def through_parquet(frame):
    return pd.read_parquet(io.BytesIO(frame.to_parquet()))


def run_in_mood(pipeline, mood, **options):
    pipeline.provider.configure(respond=MOODS[mood])
    run = pipeline.run(output=Triage, system=mood, commit=ANY_FAILURES, **options)
    assert run.result.get_asset_check_evaluations(), run.error
    return run


@pytest.mark.slow
def test_the_tables_have_one_schema_whatever_the_rows(pipeline):
    def shape(frame):
        stored = pq.read_schema(io.BytesIO(frame.to_parquet())).remove_metadata()
        return list(frame.dtypes.items()), stored, list(through_parquet(frame).dtypes.items())

    shapes = []
    for mood in MOODS:
        run_in_mood(pipeline, mood)
        shapes.append((shape(pipeline.table), shape(pipeline.failures)))
        if mood != "only failures":
            assert sorted([*pipeline.table["id"], *pipeline.failures["id"]]) == list(range(20))
    assert shapes == [shapes[0]] * len(MOODS)


def test_values_survive_parquet_after_ordinary_pandas_work(pipeline):
    run_in_mood(pipeline, "mixed")
    table = pipeline.table
    back = through_parquet(pd.concat([table[table["id"] < 1], table.iloc[1:].copy()], ignore_index=True))
    assert back["count"].tolist()[:2] == [2**60 + 1, pd.NA]
    assert [list(tags) for tags in back["tags"][:2]] == [["a"], []]
    assert back["due"][0] == dt.date(9999, 12, 31)
    assert table["tags"][0] == ["a"]
    assert table["tags"].list.len().tolist()[:2] == [1, 0]
    assert table["part"].struct.field("name")[0] == "a"
    assert table.explode("tags")["tags"].dropna().tolist() == ["a"] * 5


def varied_source():
    return tickets(4).assign(
        small=pd.array([1, 2, 3, 4], "int8"),
        maybe=pd.array([2**60 + 1, None, 3, 4], "Int64"),
        flag=pd.array([True, None, False, True], "boolean"),
        name=pd.array(["007", None, "b", "c"], "string"),
        tier=pd.Categorical(["low", "high", None, "low"], ["low", "mid", "high"], ordered=True),
        at=pd.date_range("2024-01-01", periods=4, tz="Europe/Paris"),
        month=pd.period_range("2024-01", periods=4, freq="M"),
        ratio=pd.array([0.1, None, 1, 2], "float32"),
        exact=pd.array([1, 2, None, 4], "int32[pyarrow]"),
    )


@pytest.mark.slow
def test_a_destination_gives_the_sources_dtypes_whatever_the_rows(pipeline, tmp_path):
    pipeline.source, path = varied_source(), tmp_path / "out" / "triage.parquet"
    expected = through_parquet(pipeline.source)
    run_in_mood(pipeline, "no failures", keep=True)
    dtypes = through_parquet(pipeline.table).dtypes
    for mood in ("all null", "no failures"):
        run_in_mood(pipeline, mood, keep=True, destination=path)
        written = pd.read_parquet(path)
        pd.testing.assert_frame_equal(written[expected.columns], expected)
        pd.testing.assert_series_equal(written.dtypes, dtypes)


def test_a_destination_opens_with_columns_that_parquet_has_no_type_for(pipeline, tmp_path):
    lists = pd.array([[1], [], None], pd.ArrowDtype(pa.list_(pa.int64())))
    pipeline.source = tickets(3).assign(id=["7", 8, uuid.UUID(int=1)], lists=lists)
    assert pipeline.run(keep=True, destination=tmp_path / "a.parquet").success
    written = pd.read_parquet(tmp_path / "a.parquet")
    assert written["id"].tolist() == ["7", "8", str(uuid.UUID(int=1))]
    assert list(written["lists"][0]) == [1]


def test_a_hold_leaves_the_destination_as_it_was(pipeline, tmp_path):
    path = tmp_path / "out" / "triage.parquet"
    assert pipeline.run(destination=path).success
    before = path.read_bytes()
    pipeline.source = tickets(21)
    pipeline.provider.configure(respond=MOODS["only failures"])
    assert pipeline.run(destination=path).check["mode"] == "hold"
    assert path.read_bytes() == before
    assert pipeline.failures["id"].tolist() == [20]


def test_a_write_that_breaks_off_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "a.parquet"
    write_parquet([pa.table({"a": [1]})], path)

    def chunks():
        yield pa.table({"a": [2]})
        assert pd.read_parquet(path)["a"].tolist() == [1]
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_parquet(chunks(), path)
    assert pd.read_parquet(path)["a"].tolist() == [1]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("to_file", [False, True])
def test_a_result_is_the_next_batchs_source(pipeline, tmp_path, to_file):
    pipeline.provider.configure(respond=lambda call: FULL if "Classify" in call.prompt else None)
    destination = tmp_path / "triage.parquet" if to_file else None
    assets, resources = pipeline.definitions(output=Triage, destination=destination)
    prompt = "{id} {label} {tags} {part} {due}"
    second = llm_batch(
        "second", source=pipeline.batch, key="id", prompt=prompt, model="model", keep=True, buckets=4
    )
    result = dg.materialize([*assets, *second.assets], resources=resources, run_config=QUIET)
    table = result.output_for_node("second")
    assert table["answer"][3] == default_answer('3 bug ["a"] {"name": "a"} 9999-12-31')
    assert list(table)[:-4] == ["id", *Triage.model_fields, "answer"]
    assert list(through_parquet(table)["tags"][3]) == ["a"]


def completion(content=b'"fine"', rest=b""):
    return Raw(200, b'{"choices":[{"message":{"content":%s},"finish_reason":"stop"}]%s}' % (content, rest))


def test_no_odd_reply_harms_another_row(pipeline, store_url):
    replies = [
        "a\0b",
        completion(rb'"half \ud83d"'),
        completion(b'"bad \xff byte"'),
        completion(rest=b',"usage":null'),
        completion(rest=b',"usage":{"prompt_tokens":%d,"completion_tokens":-1}' % 10**30),
        completion(rest=rb',"model":"\u0000","service_tier":"\u0000"'),
        Answer("No\0", finish="refusal"),
        Raw(200, {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}),
        Raw(200, rb'{"error": {"message": "\u0000 \ud800", "code": "context_length_exceeded"}}'),
        Raw(200, {"choices": []}),
        Raw(200, {"choices": None}),
    ]
    pipeline.store_url, pipeline.source = store_url, tickets(len(replies))
    pipeline.provider.configure(respond=lambda call: replies[number_of(call)])
    retries = RetryBudget(max_attempts=1)
    run = pipeline.run(commit=ANY_FAILURES, max_output_tokens=50, retries=retries)
    assert run.success, run.error
    assert pipeline.table["answer"].tolist() == ["a\0b", "half \ufffd", "bad \ufffd byte", *["fine"] * 3]
    assert pipeline.table["_cost_usd"].isna().tolist() == [False, *[True] * 5]
    causes = ["refused", "cut_off", "context_length", "unreadable_reply", "unreadable_reply"]
    assert pipeline.failures["cause"].tolist() == causes
    assert "max_output_tokens=50" in pipeline.failures["message"][1]


def test_odd_values_in_fields_fail_only_their_rows(pipeline, store_url):
    odd = [{"note": "a\0b"}, {"stars": 10**30}, {"label": "\0"}, {"label": "BUG"}]
    pipeline.store_url, pipeline.source = store_url, tickets(len(odd))
    pipeline.provider.configure(respond=lambda call: json.dumps(FULL | odd[number_of(call)]))
    assert pipeline.run(output=Triage, commit=ANY_FAILURES).success
    assert pipeline.table[["id", "label", "note"]].to_numpy().tolist() == [
        [0, "bug", "a\0b"],
        [3, "bug", "n"],
    ]
    assert "stars: is too large" in pipeline.failures["message"][0]


class Warehouse:
    """The pipeline with its source, its tables and their readers all in DuckDB."""

    def __init__(self, pipeline):
        from dagster_duckdb_pandas import DuckDBPandasIOManager

        self.pipeline = pipeline
        self.path = str(pipeline.folder / "warehouse.duckdb")
        pipeline.io_manager = DuckDBPandasIOManager(database=self.path)

    def run(self, mood, read="triage", **options):
        @dg.asset
        def stored_tickets() -> pd.DataFrame:
            return varied_source().drop(columns="month")

        @dg.asset(ins={"table": dg.AssetIn(read)})
        def reader(table: pd.DataFrame) -> None:
            self.loaded = table

        self.pipeline.provider.configure(respond=MOODS[mood])
        config = {"ops": {"triage_plan": {"config": options.pop("config", {})}}}
        options = {"output": Triage, "system": mood, "commit": ANY_FAILURES, "keep": True, **options}
        [_, *assets], resources = self.pipeline.definitions(source=stored_tickets, **options)
        dg.materialize([stored_tickets, *assets, reader], resources=resources, run_config=QUIET | config)
        return self.loaded

    def query(self, sql):
        import duckdb

        with duckdb.connect(self.path) as connection:
            return connection.execute(sql).fetchall()


@pytest.mark.slow
@pytest.mark.duckdb_io
def test_a_round_trip_through_duckdb(pipeline):
    warehouse = Warehouse(pipeline)
    assert warehouse.run("all null")["id"].tolist() == [0, 1, 2, 3]
    types = {name: kind for name, kind, *_ in warehouse.query("describe public.triage")}
    part = 'STRUCT("name" VARCHAR, count BIGINT)'
    assert [types[name] for name in Triage.model_fields] == [
        *("VARCHAR", "BIGINT", "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "DATE", "TIMESTAMP WITH TIME ZONE"),
        *("VARCHAR[]", part, f"{part}[]"),
    ]
    assert warehouse.run("mixed", read="triage_failures")["cause"].tolist() == ["invalid", "context_length"]
    assert warehouse.query("select id, count, tags from public.triage") == [
        (0, 2**60 + 1, ["a"]),
        (1, None, []),
    ]

    sent = pipeline.provider.stats.requests
    assert warehouse.run("all null", read="triage_failures").empty
    assert warehouse.query("select count(*) from public.triage") == [(4,)]
    assert pipeline.provider.stats.requests == sent


@pytest.mark.slow
@pytest.mark.duckdb_io
def test_changed_columns_stop_the_plan_until_they_are_accepted(pipeline):
    warehouse = Warehouse(pipeline)
    warehouse.run("no failures")
    with pytest.raises(Exception, match="accept_new_columns"):
        warehouse.run("no failures", keep=["name"])
    assert warehouse.query("select count(*) from public.triage") == [(4,)]
    warehouse.query("drop table public.triage")
    table = warehouse.run("no failures", keep=["name"], config={"accept_new_columns": True})
    assert list(table)[:3] == ["id", "name", "label"]
    assert pipeline.provider.stats.billed == 4
