"""The scenarios that read and write PostgreSQL: its tickets, its answers, and a long past made by SQL."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_postgresql import dbapi

from benchmarks import inputs

# Spread evenly over the store's ids, as hashes are, and in their order, which is quick to index.
_ROW = "substr(int8send((n - 1) * {step}), 2) || int8send(n) || '-'::bytea"


def add_tickets(url: str, ids: range, row_bytes: int) -> None:
    """Each a second later than the one before."""
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        for table in inputs.blocks(ids, row_bytes):
            seconds = pc.add(table["id"], 1_700_000_000).cast(pa.timestamp("s", "UTC"))
            cursor.adbc_ingest("tickets", table.append_column("updated_at", seconds), "create_append")
        cursor.execute("CREATE UNIQUE INDEX IF NOT EXISTS by_id ON tickets (id)")
        cursor.execute("CREATE INDEX IF NOT EXISTS by_time ON tickets (updated_at)")
        cursor.execute("ANALYZE tickets")


def add_past(url: str, rows: int) -> None:
    """Older rows in the source, the published table and the store, as copies of one that a run made.

    Texts and replies are cut short: a night reads none of them, and the indexes are as deep.
    """
    row = _ROW.format(step=2**56 // rows)
    changes = {
        "tickets": {
            "id": f"n - {rows + 1}",
            "text": "'ticket ' || n",
            "updated_at": "to_timestamp(1600000000 + n)",
        },
        "triage": {"id": f"n - {rows + 1}"},
        "perf_dagster_answers": {"id": f"{row} || substr(id, 17)", "reply": "substr(reply, 1, 16)"},
        "perf_dagster_upserted": {"row_id": row},
    }
    with ThreadPoolExecutor() as threads:
        list(threads.map(partial(_copy_first_row, url, rows), changes, changes.values()))
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute("CHECKPOINT")


def _copy_first_row(url: str, rows: int, table: str, changed: Mapping[str, str]) -> None:
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        names = cursor.adbc_execute_schema(f"SELECT * FROM {table}").names
        values = ", ".join(changed.get(name, f'"{name}"') for name in names)
        cursor.execute(
            f"INSERT INTO {table} SELECT {values} FROM (SELECT * FROM {table} LIMIT 1) AS first, "
            f"(SELECT generate_series(1::bigint, {rows}) AS n) AS numbers"
        )
        cursor.execute(f"VACUUM ANALYZE {table}")  # as autovacuum would have, long before tonight


def answers(url: str, column: str) -> Iterator[object]:
    """Of the rows that runs have published, in order."""
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT {column} FROM triage WHERE id >= 0 ORDER BY id")
        for batch in cursor.fetch_record_batch():
            yield from batch[column].to_pylist()
