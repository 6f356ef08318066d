"""A source's types and a prompt's constants change between runs, and the table stays right."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import pytest

from tests.support.pipeline import tickets

INSTRUCTION = "Classify"


@pytest.fixture
def store_url(tmp_path):
    """None of this depends on the store's database."""
    return f"sqlite:///{tmp_path}/store.db"


def ask(row):
    return f"{INSTRUCTION} {row['text']}"


def test_an_edited_constant_is_a_changed_definition(pipeline, monkeypatch):
    assert pipeline.run("plan", prompt=ask).success
    monkeypatch.setitem(globals(), "INSTRUCTION", "Summarize")
    run = pipeline.run(["buckets", "gate"], prompt=ask)
    assert (run.success, run.billed, pipeline.table) == (False, 0, None)
    assert pipeline.run(prompt=ask).billed == 20


def test_the_keys_type_follows_the_source(pipeline):
    pipeline.run()
    pipeline.source = pipeline.source.astype({"id": str})
    assert pipeline.run().billed == 0
    assert pipeline.table["id"].tolist() == pipeline.source["id"].tolist()


def objects(value):
    return pd.Series([value], dtype=object)


NOON = dt.datetime(2024, 1, 2, 12)
# For each kind of source, its kept columns on the first night and on the second.
NIGHTS = {
    "frame": (
        {
            "note": objects(None),
            "kind": pd.Categorical(["a"]),
            "n": objects(1),
            "tags": objects([]),
            "price": [Decimal("9.5")],
        },
        {
            "note": ["late"],
            "kind": pd.Categorical(["b"]),
            "n": objects(2**40),
            "tags": [["x"]],
            "price": [Decimal("10.49")],
        },
    ),
    "frame, going blank": (
        {"note": ["early"], "n": objects(1)},
        {"note": [float("nan")], "n": objects(None)},
    ),
    "csv": ({"note": [None]}, {"note": ["late"]}),
    "xlsx": (
        {"note": [None], "price": [10.0], "at": [NOON.date()]},
        {"note": ["late"], "price": [10.49], "at": [NOON]},
    ),
    "parquet": (
        {"day": pd.array([None], "date32[pyarrow]"), "note": [None]},
        {"day": [NOON.date()], "note": ["late"]},
    ),
}


@pytest.mark.slow
@pytest.mark.duckdb_io
@pytest.mark.parametrize("kind", NIGHTS)
def test_a_kept_columns_type_does_not_follow_its_values(kind, pipeline):
    import duckdb
    from dagster_duckdb_pandas import DuckDBPandasIOManager

    database, path = str(pipeline.folder / "warehouse.duckdb"), pipeline.folder / f"a.{kind}"
    pipeline.io_manager = DuckDBPandasIOManager(database=database)
    for columns in NIGHTS[kind]:
        pipeline.source = tickets(1).assign(**columns)
        if not kind.startswith("frame"):
            getattr(pipeline.source, f"to_{kind}".replace("xlsx", "excel"))(path, index=False)
            pipeline.options["source"] = path
        run = pipeline.run(keep=list(columns))
        assert run.success, run.error
    with duckdb.connect(database) as connection:
        (stored,) = connection.table("public.triage").to_arrow_table().select(list(columns)).to_pylist()
    assert stored == {name: None if pd.isna(values).all() else values[0] for name, values in columns.items()}
