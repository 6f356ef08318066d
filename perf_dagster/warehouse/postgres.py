"""PostgreSQL, through ADBC, which moves Arrow by binary COPY."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_postgresql import StatementOptions, dbapi

from perf_dagster.warehouse.connection import LOCK_TIMEOUT_S, ColumnInfo, Connection, Statement, quoted
from perf_dagster.warehouse.postgres_types import for_postgres, read_as, sent_as_text

CONNECT_TIMEOUT_S = 30
BATCH_BYTES = 2**21
_TABLE = "to_regclass(quote_ident($1) || '.' || quote_ident($2))"


class PostgresConnection(Connection):
    error = dbapi.Error
    max_name_bytes = 63

    def __init__(self, url: sa.URL, read_only: bool) -> None:
        super().__init__()
        options = url.translate_connect_args(username="user", database="dbname")
        options |= {"connect_timeout": CONNECT_TIMEOUT_S, **url.query}
        self._connection = dbapi.connect(f"postgresql://?{urlencode(options, doseq=True, quote_via=quote)}")
        self._cursor = self._connection.cursor()
        self._staged: list[str] = []
        if read_only:
            self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_S}s'")

    def execute(self, statement: Statement) -> None:
        self._cursor.execute(self.sql(statement))

    def rows(self, statement: Statement, *parameters: object) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            return list(cursor.execute(self.sql(statement), parameters or None).fetchall())

    def query_types(self, query: str) -> list[tuple[str, str]]:
        names = self._cursor.adbc_execute_schema(query).names
        aliases = [f"c{number}" for number in range(len(names))]
        types = ", ".join(f"format_type(pg_typeof({alias}), -1)" for alias in aliases)
        no_rows = f"(SELECT * FROM ({query}) AS query LIMIT 0) AS query ({', '.join(aliases)})"
        [row] = self.rows(f"SELECT {types} FROM (SELECT) AS one LEFT JOIN {no_rows} ON true")
        return list(zip(names, row, strict=True))

    def stream(self, query: str) -> pa.RecordBatchReader:
        fields = list(self._cursor.adbc_execute_schema(query))
        columns: list[sa.ColumnClause[Any]] = [sa.column(quoted(field.name)) for field in fields]
        selected = sa.select(
            *(
                sa.cast(column, sa.Text).label(column.name) if sent_as_text(field) else column
                for field, column in zip(fields, columns, strict=True)
            )
        )
        self._cursor.adbc_statement.set_options(**{StatementOptions.BATCH_SIZE_HINT_BYTES.value: BATCH_BYTES})
        reader = self._cursor.execute(f"{self.sql(selected)} FROM ({query}) AS query").fetch_record_batch()
        schema = pa.schema([(field.name, read_as(field)) for field in fields])
        return self._reader(schema, (batch.cast(schema) for batch in reader))

    def columns(self, schema: str, table: str) -> dict[str, ColumnInfo]:
        found = self.rows(
            "SELECT attname::text, format_type(atttypid, atttypmod), atthasdef OR attidentity <> '', "
            f"NOT attnotnull FROM pg_attribute WHERE attrelid = {_TABLE} AND attnum > 0 AND NOT attisdropped "
            "ORDER BY attnum",
            schema,
            table,
        )
        return {name: ColumnInfo(*rest) for name, *rest in found}

    def lock(self, name: str) -> None:
        self.rows("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))::text", name)

    def needs_index(self, schema: str, table: str) -> bool:
        return not self.rows(
            f"SELECT 1 FROM pg_index WHERE indrelid = {_TABLE} AND indisunique", schema, table
        )

    def commit(self) -> None:
        # Behind a pooler, the session outlives us.
        self.execute(f"DROP TABLE {', '.join(self._staged)}")
        self._connection.commit()

    def close(self) -> None:
        for opened in (self._cursor, self._connection):
            with suppress(dbapi.Error):
                opened.close()

    def _set_variable(self, name: str, value: str | Sequence[str]) -> sa.ColumnElement[Any]:
        # ADBC holds the whole result of a query that has parameters of its own, and streams any other.
        self.rows("SELECT set_config($1, $2::text, true) IS NULL", f"perf_dagster.{name}", value)
        return sa.literal_column(f"current_setting('perf_dagster.{name}')")

    def _load(self, name: str, chunks: Iterable[pa.Table]) -> list[str]:
        for number, chunk in enumerate(chunks):
            self._cursor.adbc_ingest(
                name, for_postgres(chunk), "append" if number else "create", temporary=True
            )
        self._staged.append(name)
        self.execute(f"ANALYZE {name}")  # or the planner would not know that a night's rows are few
        types = [column.type for column in self.columns("pg_temp", name).values()]
        return ["jsonb" if type == "json" else type for type in types]
