import datetime as dt
import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from perf_dagster.inputs import RowSpec, for_parquet, read_rows, tables
from perf_dagster.records import BatchError
from tests.inputs.reading import Read

MONTHS = pd.period_range("2024-01", periods=2, freq="M")
PANDAS = pd.DataFrame({"month": MONTHS, "band": pd.interval_range(0, 2)}, pd.RangeIndex(10, 14, 2, name="id"))
ROWS = pd.DataFrame({"id": [1, 2, 3], "lang": ["de", "en/US", None], "year": [2024] * 3, "text": list("abc")})


def test_what_pandas_wrote_reads_as_its_dataframe(tmp_path):
    PANDAS.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    for source in (PANDAS, tmp_path / "a.parquet", pa.Table.from_pandas(PANDAS)):
        read = Read(source, "{month} {band}", key="id", keep=True)
        assert (read.keys, read.contents) == (["10", "12"], ["2024-01 (0, 1]", "2024-02 (1, 2]"])
        pd.testing.assert_frame_equal(read.frame.astype({"id": "int64"}), PANDAS.reset_index())
    assert Read(tmp_path / "a.parquet", "{id}", key="id").contents == ["10", "12"]


@pytest.mark.slow
def test_periods_are_read_by_a_process_that_has_not_met_one(tmp_path):
    PANDAS.to_parquet(tmp_path / "a.parquet")
    script = (
        "import pathlib, sys; from tests.inputs.reading import Read\n"
        "print(*Read(pathlib.Path(sys.argv[1]), '{month}').contents)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.parquet"], text=True)
    assert output.split() == ["2024-01", "2024-02"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("interval 90 minute", "1:30:00"),
        ("interval '14 months 2 days'", "14 months, 2 days, 0:00:00"),
        ("{'waits': [interval 1 day]}", '{"waits": ["1 day, 0:00:00"]}'),
        ("'infinity'::date", "infinity"),
        ("'-infinity'::timestamp", "-infinity"),
        ("uuid '00000000-0000-0000-0000-000000000001'", "00000000-0000-0000-0000-000000000001"),
        ("['a'::enum('a', 'b')]", '["a"]'),
        ("map {'a': 1.50}", '{"a": 1.5}'),
    ],
)
def test_duckdbs_types_are_spelt_as_their_values(value, text, tmp_path):
    duckdb.sql(f"select {value} as text").write_parquet(str(tmp_path / "a.parquet"))
    for source in (tmp_path / "a.parquet", duckdb.sql(f"select {value} as text")):
        read = Read(source, keep=True)
        assert read.contents == [text]
        assert len(read.frame) == 1
        pq.write_table(for_parquet(read.chunks[0].carried), tmp_path / "kept.parquet")


def test_a_variant_fails_its_row():
    variant = pa.table({"text": [{"metadata": b"\x01\x00\x00", "value": b"\x0c\x01"}]})
    assert "Cast its column to JSON" in Read(variant).problems[0].message


def test_sparks_last_day_and_half_floats(tmp_path):
    table = pa.table({"until": [dt.datetime(9999, 12, 31)], "x": pa.array([0.1]).cast(pa.float16())})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert Read(tmp_path / "a.parquet", "{until} {x}").contents == ["9999-12-31 0.1"]


def test_kept_bands_can_be_written_to_parquet():
    read = Read(pd.DataFrame({"text": ["a"], "band": pd.cut([1], [0, 5])}), keep="band")
    assert for_parquet(read.chunks[0].carried)["band"].to_pylist() == ["(0, 5]"]


def test_a_wide_value_that_repeats_is_read_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_BYTES", 100_000)
    pq.write_table(pa.table({"text": ["x" * 10_000] * 200}), tmp_path / "a.parquet")
    blocks = []
    spec = RowSpec(key=None, prompt="{text}")
    list(read_rows(tmp_path / "a.parquet", spec, lambda first, rows, columns: blocks.append(rows)))
    assert sum(blocks) == 200
    assert max(blocks) <= 10


WRITERS = {
    "pandas": lambda path: ROWS.to_parquet(path, partition_cols=["lang", "year"], index=False),
    "polars": lambda path: pl.from_pandas(ROWS).write_parquet(path, partition_by=["lang", "year"]),
    "duckdb": lambda path: duckdb.from_df(ROWS).write_parquet(str(path), partition_by=["lang", "year"]),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_a_partitioned_folder_is_read_as_a_dataset(writer, pattern, tmp_path):
    folder = tmp_path / "run=7" / "rows.parquet"
    folder.parent.mkdir()
    WRITERS[writer](folder)
    (folder / "_temporary" / "0").mkdir(parents=True)
    ROWS.to_parquet(folder / "_temporary" / "0" / "part-0.parquet")
    (folder / "_SUCCESS").touch()
    read = Read(folder / pattern, "{text} {lang} {year}", key="id", keep=True)
    assert sorted(read.contents) == ["a de 2024", "b en/US 2024", "c  2024"]
    assert sorted(read.frame) == sorted(ROWS)
    assert read.frame["year"].tolist() == [2024] * 3
    assert Read(folder / pattern, "{run}").contents == ["7"] * 3


def test_a_folders_value_keeps_its_zeros(tmp_path):
    for code in ("007", "8"):
        (tmp_path / f"code={code}").mkdir()
        (tmp_path / f"code={code}" / "a.csv").write_text("text\na\n")
    assert Read(tmp_path / "*" / "*.csv", keep="code").frame["code"].tolist() == ["007", "8"]


def test_a_delta_table_is_not_read_as_its_files(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    ROWS.to_parquet(tmp_path / "part-0.parquet")
    for source in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(BatchError, match="Delta Lake table"):
            Read(source)


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"text": ["a", "my card has not come", "z"]})
    pq.write_table(table, path, compression="none", write_page_checksum=True)
    assert len(Read(path).keys) == 3
    path.write_bytes(path.read_bytes().replace(b"has not", b"has now"))
    with pytest.raises(BatchError, match=r"Cannot read .*a\.parquet.*checksum"):
        Read(path)
