"""DuckDB, through its own client: only that shares a file safely with other connections in this process."""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any
from uuid import UUID

import duckdb
import pyarrow as pa
import sqlalchemy as sa

from perf_dagster.warehouse.connection import LOCK_TIMEOUT_S, ColumnInfo, Connection, Statement

BATCH_ROWS = 2048
_WRITING = threading.RLock()  # between threads, DuckDB fails the second writer where it could wait


class DuckDbConnection(Connection):
    error = duckdb.Error

    def __init__(self, url: sa.URL, read_only: bool) -> None:
        super().__init__()
        path = os.path.expanduser(url.database or "")
        if read_only and not path.startswith("md:") and not os.path.exists(path):
            raise FileNotFoundError(f"there is no file {os.path.abspath(path)}.")
        with ExitStack() as stack:
            if not read_only:
                stack.enter_context(_WRITING)
            self._connection = stack.enter_context(_connect_when_free(path, dict(url.query)))
            self.execute("BEGIN READ ONLY" if read_only else "BEGIN")
            self._held = stack.pop_all()

    def execute(self, statement: Statement) -> None:
        self._connection.execute(self.sql(statement))

    def rows(self, statement: Statement, *parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(self.sql(statement), parameters).fetchall()

    def query_types(self, query: str) -> list[tuple[str, str]]:
        relation = self._connection.sql(query)
        return list(zip(relation.columns, map(str, relation.types), strict=True))

    def stream(self, query: str) -> pa.RecordBatchReader:
        types = [type for _, type in self.query_types(query)]
        reader = self._connection.sql(query).to_arrow_reader(BATCH_ROWS)

        def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
            return pa.record_batch(
                list(map(_portable, batch.columns, types, strict=True)), batch.schema.names
            )

        schema = converted(pa.RecordBatch.from_pylist([], reader.schema)).schema
        return self._reader(schema, map(converted, reader))

    def columns(self, schema: str, table: str) -> dict[str, ColumnInfo]:
        found = self.rows(
            "SELECT column_name, data_type, column_default IS NOT NULL, is_nullable FROM duckdb_columns() "
            "WHERE database_name = current_database() AND lower(schema_name) = lower($1) "
            "AND lower(table_name) = lower($2) ORDER BY column_index",
            schema,
            table,
        )
        return {name: ColumnInfo(*rest) for name, *rest in found}

    def lock(self, name: str) -> None:
        """A writer has the whole file."""

    def needs_index(self, schema: str, table: str) -> bool:
        return False

    def commit(self) -> None:
        self._connection.commit()

    def close(self) -> None:
        self._held.close()

    def _set_variable(self, name: str, value: str | Sequence[str]) -> sa.ColumnElement[Any]:
        self.rows(f"SET VARIABLE {name} = $1", value)
        return sa.literal_column(f"getvariable('{name}')")

    def _load(self, name: str, chunks: Iterable[pa.Table]) -> list[str]:
        for number, chunk in enumerate(chunks):
            self._connection.register("perf_dagster_chunk", chunk)
            start = f"INSERT INTO {name}" if number else f"CREATE TEMPORARY TABLE {name} AS"
            self.execute(f"{start} FROM perf_dagster_chunk")
        return [type for _, type in self.query_types(f"FROM {name}")]


def _connect_when_free(path: str, config: dict[str, Any]) -> duckdb.DuckDBPyConnection:
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    while True:
        try:
            return duckdb.connect(path, config=config)
        except duckdb.IOException as error:
            if "lock" not in str(error).replace(path, "") or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _portable(column: pa.Array, type: str) -> pa.Array:
    if type == "UUID":
        return pa.array([text and UUID(text).bytes for text in column.to_pylist()], pa.uuid())
    if type == "JSON":
        return column.cast(pa.json_())
    if type == "TIMESTAMP WITH TIME ZONE":  # not the machine's zone, or a prompt would differ by machine
        return column.cast(pa.timestamp("us", "UTC"))
    return column
