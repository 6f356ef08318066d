"""Golden spellings. A change here makes users buy their stored answers again."""

import datetime as dt
import enum
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf_dagster.inputs import canonical_key
from tests.inputs.reading import Read

BERLIN = ZoneInfo("Europe/Berlin")

# A value, a neighbour that changes its column's type or layout, and the value's spelling.
GOLDEN = [
    (" a\r\nb ", "x", " a\r\nb "),
    ("007", "x", "007"),
    (7, 0.5, "7"),
    (7.0, 0.5, "7"),
    (-0.0, 0.5, "0"),
    (0.1, 1e300, "0.1"),
    (1e-7, 1.0, "0.0000001"),
    (1e22, 1.0, "10000000000000000000000"),
    (1.5e300, 1.0, "1.5e+300"),
    (float("-inf"), 1.0, "-inf"),
    (10**18, 1, "1000000000000000000"),
    (True, False, "True"),
    (Decimal("1.50"), Decimal("0.125"), "1.5"),
    (Decimal("100"), Decimal("0.125"), "100"),
    (dt.date(2024, 1, 2), dt.date(1999, 1, 1), "2024-01-02"),
    (dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3), "2024-01-02"),
    (dt.datetime(2024, 1, 2, 3, 4), dt.datetime(2024, 1, 2, 3, 4, 5, 6), "2024-01-02 03:04:00"),
    (dt.datetime(2024, 1, 2, 3, 4, 5, 120000), dt.datetime(2024, 1, 2), "2024-01-02 03:04:05.12"),
    (
        dt.datetime(2024, 1, 2, tzinfo=BERLIN),
        dt.datetime(2024, 7, 2, tzinfo=BERLIN),
        "2024-01-02 00:00:00+01:00",
    ),
    (dt.time(3, 4), dt.time(3, 4, 5, 6), "03:04:00"),
    (dt.timedelta(days=1, minutes=5), dt.timedelta(microseconds=1), "1 day, 0:05:00"),
    (dt.timedelta(seconds=-1.5), dt.timedelta(0), "-0:00:01.5"),
    (b"bytes", b"\xff", "bytes"),
    (["é", 'a"b'], [None], '["é", "a\\"b"]'),
    ([1, 2], [None, 0.5], "[1, 2]"),
    ([1, None], [3], "[1, null]"),
    ([], [1], "[]"),
    ([[1], [2, 3]], [[None]], "[[1], [2, 3]]"),
    ([dt.date(2024, 1, 2)], [None], '["2024-01-02"]'),
    ({"b": 1, "a": [True]}, {"c": "x", "b": None}, '{"a": [true], "b": 1}'),
]


def holders(column, folder):
    """One Arrow column as each library would hold it."""
    table = pa.table({"v": column})
    pq.write_table(table, folder / "v.parquet")
    yield table
    yield folder / "v.parquet"
    yield pl.from_arrow(table)
    yield pl.scan_parquet(folder / "v.parquet")
    yield table.to_pandas()
    yield table.to_pandas(date_as_object=False)
    yield table.to_pandas(types_mapper=pd.ArrowDtype)
    if not pa.types.is_nested(column.type):
        yield table.to_pandas().astype("category")


def first_cell(source):
    return Read(source, "<{v}>").contents[0][1:-1]


@pytest.mark.parametrize(("value", "neighbour", "spelling"), GOLDEN, ids=repr)
def test_a_value_has_one_spelling(value, neighbour, spelling, tmp_path):
    for values in ([value], [value, None], [value, neighbour]):
        sources = [pd.DataFrame({"v": values}), pd.DataFrame({"v": pd.Series(values, dtype=object)})]
        for source in [*sources, *holders(pa.array(values), tmp_path)]:
            assert first_cell(source) == spelling, source


@pytest.mark.parametrize(
    ("column", "spelling"),
    [
        (pa.array([0.1, None], pa.float32()), "0.1"),
        (pa.array([[0.1, 2.0]], pa.list_(pa.float32())), "[0.1, 2]"),
        (pa.array([[0.1, 2.0]], pa.list_(pa.float32(), 2)), "[0.1, 2]"),
        (pa.array([2**53 + 1]), "9007199254740993"),
        (pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
        (pa.array([1], pa.timestamp("ns")), "1970-01-01 00:00:00.000000001"),
        (pa.array([86400], pa.timestamp("s")), "1970-01-02"),
        (pa.array(["a", None]).dictionary_encode(), "a"),
        (pa.array(["a", None], pa.large_string()), "a"),
    ],
    ids=str,
)
def test_narrow_and_wide_types(column, spelling, tmp_path):
    for source in holders(column, tmp_path):
        assert first_cell(source) == spelling, source


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("source", "spelling"),
    [
        (pd.DataFrame({"v": pd.array([2**53 + 1, None], "Int64")}), "9007199254740993"),
        (pd.DataFrame({"v": pd.array([0.1, None], "Float32")}), "0.1"),
        (pd.DataFrame({"v": [10**30, "x"]}), "1" + "0" * 30),
        (pd.DataFrame({"v": [np.float32(0.1), "x"]}), "0.1"),
        (pd.DataFrame({"v": [np.eye(2)]}), "[[1, 0], [0, 1]]"),
        (pd.DataFrame({"v": [{"b", "a"}]}), '["a", "b"]'),
        (pd.DataFrame({"v": [Colour.RED]}), "red"),
        (pd.DataFrame({"v": [uuid.UUID(int=1)]}), "00000000-0000-0000-0000-000000000001"),
        (pd.DataFrame({"v": pd.period_range("2024-01", periods=1, freq="M")}), "2024-01"),
        (pa.table({"v": pa.array([2**53 + 1, None])}), "9007199254740993"),
        (pa.table({"v": pa.array([[("k", 0.1)]], pa.map_(pa.string(), pa.float32()))}), '{"k": 0.1}'),
        (pa.table({"v": pa.array([{"k": 0.1}], pa.struct([("k", pa.float32())]))}), '{"k": 0.1}'),
        (pa.table({"v": pa.array(["a"], pa.string_view())}), "a"),
        (pl.DataFrame({"v": ["a"]}, schema={"v": pl.Enum(["b", "a"])}), "a"),
        (pl.DataFrame({"v": [2**100]}, schema={"v": pl.Int128}), str(2**100)),
    ],
)
def test_types_of_one_library(source, spelling):
    assert first_cell(source) == spelling


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")])
def test_a_missing_value_is_nothing(missing):
    frame = pd.DataFrame({"a": ["x"], "v": pd.Series([missing], dtype=object)})
    assert Read(frame, "{a}<{v}><{v:.2f}><{v!r}>").contents == ["x<><><>"]
    assert Read(frame, lambda row: repr(row["v"])).contents == ["None"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.floats(width=32, allow_nan=False))
def test_float32_is_spelt_alike_by_numpy_and_arrow(number):
    in_arrow = first_cell(pa.table({"v": pa.array([number], pa.float32())}))
    assert first_cell(pd.DataFrame({"v": pd.Series([np.float32(number)], dtype=object)})) == in_arrow
    assert np.float32(in_arrow) == np.float32(number)


@pytest.mark.parametrize(
    ("value", "key"),
    [
        (7, "7"),
        (7.0, "7"),
        ("7", "7"),
        (Decimal("7.00"), "7"),
        ([7], "7"),
        ("007", "007"),
        (" a ", " a "),
        (b"\xff\x01", "0xff01"),
        (pd.Timestamp("2024-01-02"), "2024-01-02"),
        (dt.datetime(2024, 1, 2, 1, tzinfo=BERLIN), "2024-01-02 00:00:00+00:00"),
        ([7.0, 'é","'], '["7","é\\",\\""]'),
    ],
)
def test_golden_keys(value, key):
    cells = value if isinstance(value, list) else [value]
    frame = pd.DataFrame({f"k{n}": [cell] for n, cell in enumerate(cells)})
    assert canonical_key(value) == key
    assert Read(frame.assign(text="x"), key=list(frame)).keys == [key]


def test_golden_made_keys_and_prompt_bytes():
    frame = pd.DataFrame({"text": ["é", "é"], "n": [1, 1]})
    read = Read(frame, "{text} {n}")
    assert read.chunks[0].prompts[0] == '[{"role":"user","content":"é 1"}]'.encode()
    assert read.keys == ["2be00d5415f0e677-1", "2be00d5415f0e677-2"]
    assert Read(frame, lambda row: row["text"]).keys == ["62bf034827be9c74-1", "62bf034827be9c74-2"]
