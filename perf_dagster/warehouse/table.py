"""`SqlTable`: a destination that is a table, published with its failures in one transaction."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from perf_dagster.records import BatchError
from perf_dagster.warehouse.connecting import check_url, connect, name_of
from perf_dagster.warehouse.connection import Connection, quote
from perf_dagster.warehouse.publish import Publish, Write
from perf_dagster.warehouse.query import SqlQuery
from perf_dagster.warehouse.target import Partition, Target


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
        parts = self.table.split(".") if isinstance(self.table, str) else [""]
        if len(parts) > 2 or not all(parts):
            raise BatchError(
                f'The table must be named "table" or "schema.table", not {self.table!r}. The database '
                "goes in the URL."
            )

    @property
    def address(self) -> str:
        """Without the password."""
        return f"{self.table} at {name_of(self.url)}"

    def as_query(self) -> SqlQuery:
        return SqlQuery(self.url, f"SELECT * FROM {'.'.join(map(quote, self.table.split('.')))}")

    def check(self, results: pa.Schema, failures: pa.Schema, write: Write) -> None:
        """Rehearse a publish of no rows and undo it, so that what would stop the real one shows now."""
        with self._connect() as connection:
            Publish(connection, *self._place(connection), write).rehearse(results, failures)

    def publish(
        self,
        results: Iterable[pa.Table] | None,
        failures: Iterable[pa.Table],
        write: Write,
        fence: Callable[[], None] = lambda: None,
    ) -> None:
        """Without `results`, as after a hold, only the failures are written. `fence` may raise to undo."""
        with self._connect() as connection:
            Publish(connection, *self._place(connection), write).run(results, failures)
            fence()
            connection.commit()

    @contextmanager
    def published(self, partition: Partition | None) -> Iterator[Target]:
        with connect(self.url, f"read the table {self.table}") as connection:
            yield Target(connection, *self._place(connection), partition)

    def _place(self, connection: Connection) -> tuple[str, str]:
        schema, _, name = self.table.rpartition(".")
        return schema or connection.value("SELECT coalesce(CAST(current_schema() AS text), 'public')"), name

    def _connect(self) -> AbstractContextManager[Connection]:
        return connect(self.url, f"write the table {self.table}")
