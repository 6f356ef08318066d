import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from perf_dagster.inputs import Image, RowSpec, chunks, read_rows
from perf_dagster.records import BatchError
from tests.inputs.reading import PNG, Read


def objects(*values):
    return pd.Series(values, dtype=object)


DAYS = pd.to_datetime(["2024-01-02", None, "2024-07-02"])
COLUMNS = {
    "int8": pd.Series([1, 2, 3], dtype="int8"),
    "uint64": pd.Series([1, 2, 2**64 - 1], dtype="uint64"),
    "Int64": pd.Series([2**53 + 1, None, 3], dtype="Int64"),
    "float32": pd.Series([0.1, None, 3], dtype="float32"),
    "Float64": pd.Series([0.1, None, 3], dtype="Float64"),
    "bool": pd.Series([True, False, True]),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "text": pd.Series(["a", None, ""]),
    "string": pd.Series(["a", None, ""], dtype="string[python]"),
    "string[pyarrow]": pd.Series(["a", None, ""], dtype="string[pyarrow]"),
    "category": pd.Series(pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True)),
    "category of ints": pd.Series(pd.Categorical([2**53 + 1, None, 1], [2**53 + 1, 1])),
    "category of dates": pd.Series(DAYS).astype("category"),
    "cut": pd.cut(pd.Series([1, None, 9]), [0, 5, 10]),
    "naive": pd.Series(DAYS.as_unit("s")),
    "aware": pd.Series(DAYS.tz_localize("Europe/Berlin")),
    "timedelta": pd.Series(DAYS - DAYS[0]),
    "period": pd.Series(DAYS.to_period("M")),
    "sparse": pd.Series([0, 0, 1], dtype="Sparse[int]"),
    "arrow ints": pd.Series([1, None, 3], dtype="int32[pyarrow]"),
    "arrow lists": pd.Series([[1], None, []], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
    "object text": objects("a", None, "\ud83d"),
    "object ints": objects(1, None, 3),
    "object numbers": objects(1, 2.5, 3.0),
    "all null": objects(None, None, None),
    "dates": objects(dt.date(2024, 1, 2), None, dt.date(1, 1, 1)),
    "decimals": objects(Decimal("1.50"), None, Decimal("2.25")),
    "lists": objects([1, None], None, []),
    "empty lists": objects([], [], None),
    "dicts": objects({"a": 1}, {"b": [2]}, {"$type": "date", 1: 2}),
    "empty dicts": objects({}, {}, None),
    "mixed": objects(1, "1", 10**30),
    "odd": objects((1, b"\xff"), uuid.UUID(int=1), dt.datetime(2024, 1, 2, tzinfo=dt.UTC)),
    "images": objects(Image(PNG), Image("a.png"), None),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_kept_columns_come_back_as_they_were(name, monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 1)
    frame = pd.DataFrame({"id": [1, 2, 3], "v": COLUMNS[name]})
    read = Read(frame.set_axis([5, 5, 0]), "{id}", key="id", keep=True)
    pd.testing.assert_frame_equal(read.frame, frame, check_exact=True)
    assert list(map(type, read.frame["v"])) == list(map(type, frame["v"]))
    schema = read.chunks[0].carried.schema
    assert all(chunk.carried.schema.equals(schema, check_metadata=True) for chunk in read.chunks)
    assert "null" not in str(schema.field("v").type)
    pq.write_table(read.chunks[0].carried, tmp_path / "kept.parquet")


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame])
def test_other_sources_have_dtypes_that_a_null_does_not_change(convert):
    row = {"n": 2**53 + 1, "flag": True, "x": 0.5, "text": "a", "tags": ["a"], "day": dt.date(2024, 1, 2)}
    full = Read(convert({name: [value] for name, value in row.items()}), keep=True).frame
    gappy = Read(convert({name: [value, None] for name, value in row.items()}), keep=True).frame
    pd.testing.assert_frame_equal(gappy[:1], full)
    assert gappy.drop(columns="_key").iloc[0].to_dict() == row


def test_an_object_that_cannot_be_stored_names_its_column():
    with pytest.raises(BatchError, match=r"'v' cannot be carried.*type object"):
        Read(pd.DataFrame({"text": ["a"], "v": [object()]}), keep="v")


def test_a_mixed_column_is_key_field_and_result():
    read = Read(pd.DataFrame({"id": [1, "a", 2.5]}), "{id}", key="id")
    assert read.keys == read.contents == ["1", "a", "2.5"]
    assert read.frame["id"].tolist() == [1, "a", 2.5]


def test_a_named_index_counts_as_columns():
    frame = pd.DataFrame({"a": [1], "b": ["x"], "text": ["t"]})
    read = Read(frame.set_index(["a", "b"]), "{b}{text}", key="a", keep=True)
    pd.testing.assert_frame_equal(read.frame, frame)
    assert Read(frame.set_index("a", drop=False), key="a").keys == ["1"]


def test_the_result_spells_columns_as_the_batch_does():
    frame = pd.DataFrame({"Other": [1], " ID": [1], "TEXT\xa0": ["a"]})
    assert list(Read(frame, key="id", keep=True).frame) == ["id", "Other", "text"]
    assert list(Read(frame, key="id", keep=["other", "id"]).frame) == ["id", "other"]


def test_an_exact_name_wins():
    assert Read(pd.DataFrame({"Text": ["a"], "text": ["b"]})).contents == ["b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"texts": ["a"]}), "no column 'text' in the source. Did you mean 'texts'"),
        (pl.LazyFrame({"texts": ["a"], "b": [1]}), "Its columns are 'texts', 'b'"),
        (pd.DataFrame({"Text": ["a"], "TEXT": ["b"]}), "ambiguous.*'Text', 'TEXT'"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "ambiguous"),
        (pd.DataFrame({"texts": []}), "no column 'text'"),
        (pa.chunked_array([["a"]]), "as a stream of Arrow rows"),
        (pd.DataFrame(), "empty"),
        ({}, "empty"),
        ({"a": pa.table({"text": ["a"]}), "b": pa.table({"x": [1]})}, "no column 'text' in partition 'b'"),
        ([{"text": "a"}], "of type list"),
        ("tickets.csv", "pathlib.Path"),
        (None, "NoneType"),
    ],
)
def test_a_bad_source_names_the_cause(source, message):
    with pytest.raises(BatchError, match=message):
        Read(source)


def test_a_kept_key_column_does_not_replace_the_made_key():
    frame = pd.DataFrame({"_key": ["k"], "text": ["a"]})
    assert Read(frame, key="_key", keep=True).keys == ["k"]
    with pytest.raises(BatchError, match="clashes"):
        Read(frame, keep=True)


def test_partitions_are_read_in_key_order_under_one_schema():
    partitions = {
        "2024-01-03": pd.DataFrame({"id": ["c"], "TEXT": ["3"], "n": [0.5], "note": ["x"], "m": [np.nan]}),
        "2024-01-02": pd.DataFrame(),
        "2024-01-01": pd.DataFrame({"text": ["1"], "id": [1], "n": [1], "note": [None], "m": ["y"]}),
    }
    read = Read(partitions, key="id", keep=["n", "note", "m"])
    assert read.contents == ["1", "3"]
    assert read.frame["id"].tolist() == [1, "c"]
    assert read.frame["n"].tolist() == [1.0, 0.5]
    assert read.frame["note"][1] == "x"
    assert [str(kind) for kind in read.chunks[0].carried.schema.types[1:]] == [
        "double",
        *["large_string"] * 2,
    ]
    assert read.chunks[0].carried["m"].to_pylist() == ["y", None]


def test_a_lazy_frame_computes_only_the_needed_columns():
    lazy = pl.LazyFrame({"text": ["a"]}).with_columns(broken=pl.col("text").cast(pl.Int64))
    assert Read(lazy).contents == ["a"]


def test_chunk_boundaries_depend_only_on_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 3000)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 200_000)
    texts = [None if n % 1000 == 999 else "x" * (1 if n < 4000 else 100) for n in range(7000)]
    table = pa.table({"n": range(7000), "text": texts})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=777)
    sources = [table, table.to_pandas(), tmp_path / "a.parquet", {"a": table[:10], "b": table[10:]}]
    first, *others = [Read(source, keep="n") for source in sources]
    assert [len(chunk.keys) for chunk in first.chunks] == [3000, 2050, 1371, 579]
    assert len(set(first.keys)) == 7000
    assert [chunk.carried["n"][i].as_py() for chunk in first.chunks for i in chunk.problems] == [
        *range(999, 7000, 1000)
    ]
    assert all(other.chunks == first.chunks for other in others)


def test_files_count_toward_a_chunk_once(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 10_000)
    frame = pd.DataFrame({"n": range(4)})
    distinct = Read(frame, lambda row: Image(PNG + bytes([row["n"]]) * 6000))
    assert [list(chunk.files) for chunk in distinct.chunks] == [[0, 1], [0, 1]]
    assert len(Read(frame, lambda row: Image(PNG + bytes(6000))).chunks) == 1


@pytest.mark.parametrize("convert", [lambda t: t, pa.Table.to_pandas, pl.from_arrow, pa.Table.to_reader])
@pytest.mark.parametrize("key", ["id", None])
def test_a_source_with_no_rows_gives_the_columns_of_one_with_rows(convert, key):
    table = pa.table({"id": [1], "text": ["a"], "score": [0.5]})
    (empty,) = Read(convert(table[:0]), key=key, keep=True).chunks
    assert (empty.keys, empty.prompts, empty.inputs, len(empty.carried)) == ([], [], [], 0)
    assert empty.carried.schema == Read(convert(table), key=key, keep=True).chunks[0].carried.schema


def test_an_arrow_stream_is_read_once_and_a_batch_at_a_time(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 10)
    table = pa.table({"id": range(100), "text": list(map(str, range(100)))})
    batches = [table.to_batches()[0][:0], *table.to_batches(10)]

    class Stream:
        def __arrow_c_stream__(self, requested_schema=None):
            taken = (batches.pop(0) for _ in range(11))
            return pa.RecordBatchReader.from_batches(table.schema, taken).__arrow_c_stream__()

    read = read_rows(Stream(), RowSpec(key="id", prompt="{text}"))
    first = next(read)
    assert len(batches) == 9
    assert [first, *read] == Read(table, key="id").chunks


@pytest.mark.parametrize("cell", ["x" * 1000, ["x" * 500] * 2, {"a": {"b": [b"x" * 1000]}}, [0.5] * 125])
def test_kept_columns_count_toward_a_chunk(cell, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 10_000)
    read = Read(pa.table({"text": ["a"] * 30, "wide": [cell] * 30}), keep="wide")
    assert [len(chunk.keys) for chunk in read.chunks] == [10, 10, 10]
