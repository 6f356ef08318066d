"""`SqlTable`: a destination that is a table, published with its failures in one transaction."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa
import sqlalchemy as sa

from perf_dagster.records import BatchError
from perf_dagster.warehouse.columns import conflicts
from perf_dagster.warehouse.connecting import check_url, connect, name_of
from perf_dagster.warehouse.connection import Connection, quoted
from perf_dagster.warehouse.target import Partition, Target

FAILURES_SUFFIX = "_failures"


@dataclass(frozen=True, kw_only=True)
class Write:
    keys: Sequence[str]
    upserts: bool = False
    has_all_failures: bool = True  # or else the failures of other keys stay
    partition: Partition | None = None
    published_columns: Collection[str] = ()


@dataclass(frozen=True)
class SqlTable:
    """A destination in PostgreSQL or DuckDB. The failures go to `<table>_failures`.

    Args:
        url: As SQLAlchemy writes it, or a `dagster.EnvVar` that holds one.
        table: "table" or "schema.table", in the letter case that it has. Both are made if they are missing.
    """

    url: str = field(repr=False)
    table: str

    def __post_init__(self) -> None:
        check_url(self.url)
        parts = self.table.split(".")
        if len(parts) > 2 or not all(parts):
            raise BatchError(
                f'The table must be named "table" or "schema.table", not {self.table!r}. The database '
                "goes in the URL."
            )

    @property
    def address(self) -> str:
        """Without the password."""
        return f"{self.table} at {name_of(self.url)}"

    def check(self, results: pa.Schema, failures: pa.Schema, write: Write) -> None:
        """Rehearse a publish of no rows and undo it, so that what would stop the real one shows now."""
        with self._connect() as connection:
            tables = _Tables(self, connection, write)
            tables.write([results.empty_table()], [failures.empty_table()], rehearsal=True)

    def publish(
        self,
        results: Iterable[pa.Table] | None,
        failures: Iterable[pa.Table],
        write: Write,
        fence: Callable[[], None] = lambda: None,
    ) -> None:
        """Without `results`, as after a hold, only the failures are written. `fence` may raise to undo."""
        with self._connect() as connection:
            _Tables(self, connection, write).write(results, failures)
            fence()
            connection.commit()

    @contextmanager
    def published(self, partition: Partition | None) -> Iterator[Target]:
        with connect(self.url, f"read the table {self.table}") as connection:
            yield Target(connection, *self.place(connection), partition)

    def place(self, connection: Connection) -> tuple[str, str]:
        schema, _, name = self.table.rpartition(".")
        return schema or connection.value("SELECT coalesce(CAST(current_schema() AS text), 'public')"), name

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        with connect(self.url, f"write the table {self.table}") as connection:
            yield connection


class _Tables:
    def __init__(self, destination: SqlTable, connection: Connection, write: Write) -> None:
        self._connection = connection
        self._write = write
        self._schema, self._name = destination.place(connection)
        self._check_lengths([self._schema, self._name + FAILURES_SUFFIX])

    def write(
        self, results: Iterable[pa.Table] | None, failures: Iterable[pa.Table], *, rehearsal: bool = False
    ) -> None:
        write, keys = self._write, self._write.keys
        # Staged first, so that no lock is held while rows travel.
        failed, failed_types = self._stage(failures)
        good, good_types = (None, {}) if results is None else self._stage(results)
        self._make_schema()
        self._connection.lock(f"perf_dagster:{self._schema}.{self._name}")

        if good is not None:
            table = self._ready(self._name, good_types, "_model", replaces=not write.upserts)
            if write.upserts:
                table.delete(failed, keys)
                table.upsert(good, keys)
                table.index(keys)
            else:
                self._clear(table, failed, rehearsal)
                table.insert(good)

        table = self._ready(self._name + FAILURES_SUFFIX, failed_types, "raw_reply", replaces=False)
        if write.has_all_failures:
            self._clear(table, failed, rehearsal)
        else:
            for staged in (failed, good):
                if staged is not None:
                    table.delete(staged, keys)
        table.insert(failed)

    def _make_schema(self) -> None:
        # Looked up first, since even IF NOT EXISTS needs the right to create one.
        if not self._connection.rows("SELECT 1 FROM pg_namespace WHERE nspname = $1", self._schema):
            self._connection.lock(f"perf_dagster:{self._schema}")
            self._connection.execute(sa.schema.CreateSchema(quoted(self._schema), if_not_exists=True))

    def _clear(self, table: Target, no_rows: sa.TableClause, rehearsal: bool) -> None:
        if rehearsal:
            table.delete(no_rows, self._write.keys)
        else:
            table.clear()

    def _stage(self, chunks: Iterable[pa.Table]) -> tuple[sa.TableClause, dict[str, str]]:
        chunks = iter(chunks)
        first = next(chunks)
        self._check_lengths(first.column_names)
        return self._connection.stage(chain([first], chunks))

    def _ready(self, name: str, types: dict[str, str], marker: str, *, replaces: bool) -> Target:
        """`marker` is a column that only a table of ours would have."""
        write = self._write
        whole = Target(self._connection, self._schema, name, None)
        needed = [marker, *(write.keys if write.upserts else ()), *(write.partition or ())[:1]]
        if (missing := [column for column in needed if column not in whole.existing]) and whole.has_rows():
            raise BatchError(
                f"The table {whole.name} has rows, but no column {missing[0]!r}, so this batch did not write "
                "them as it is now defined. Name another table, or drop this one. Nothing was changed."
            )
        if found := conflicts(whole.existing, types, write.published_columns, replaces=replaces):
            raise BatchError(
                f"The table {whole.name} cannot take the result: {'; '.join(found)}. Alter or drop those "
                "columns, or drop the table, which stored answers refill for free. A column that has a "
                "default is left to it. Nothing was changed."
            )
        table = Target(self._connection, self._schema, name, write.partition)
        table.make_room_for(types)
        return table

    def _check_lengths(self, names: Iterable[str]) -> None:
        for name in names:
            if len(name.encode()) > self._connection.max_name_bytes:
                raise BatchError(
                    f"The name {name!r} is longer than the {self._connection.max_name_bytes} bytes that the "
                    "database allows. Shorten it."
                )
