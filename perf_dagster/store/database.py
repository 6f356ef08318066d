"""Reads and transactions that outlast a locked file, a full disk or a restarting server."""

import copy
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import sqlalchemy as sa

from perf_dagster.database_urls import safe_name
from perf_dagster.store.dialects import Rows, connect
from perf_dagster.store.dialects import StoreError as StoreError
from perf_dagster.store.url import parse_url

type Columns = Iterable[sa.Column[Any]]

ROWS_PER_STATEMENT = 3_000
PARAMETERS_PER_STATEMENT = 32_766  # SQLite's limit
WARN_EVERY_S = 30.0
TIMEOUT_S = 60.0


class Database:
    """Work that fails in passing is run again, so all work must be safe to repeat."""

    def __init__(self, url: str) -> None:
        parsed = parse_url(url)
        self.dialect = connect(parsed)
        self.name = safe_name(parsed)
        self.now = self.dialect.now
        self._timeout_s: Callable[[], float] = lambda: TIMEOUT_S
        self.warn: Callable[[str], None] = logging.getLogger("perf_dagster").warning
        self._was_writable = threading.Event()  # shared with every `with_timeout`
        # SQLite makes a second writer sleep and poll; within one process, a lock is quicker and fair.
        self._writer: AbstractContextManager[Any] = (
            threading.Lock() if self.dialect.one_writer else nullcontext()
        )
        self._warned_at = -WARN_EVERY_S

    def close(self) -> None:
        self.dialect.engine.dispose()

    def with_timeout(self, seconds: Callable[[], float]) -> Database:
        """The same connections, for a caller that waits for a failing store this long.

        `seconds` is asked after each failure, so a wait that is under way can be cut short.
        """
        view = copy.copy(self)
        view._timeout_s = seconds
        return view

    def read[T](self, work: Callable[[sa.Connection], T]) -> T:
        failing_since = None
        while True:
            try:
                with self.dialect.engine.connect() as connection:
                    result = work(connection)
                self.dialect.check_still_there()
                return result
            except sa.exc.DBAPIError as error:
                self.dialect.check_still_there(at_once=True)
                cause = str(error.orig).strip().partition("\n")[0]
                if not self.dialect.is_transient(error.orig, was_writable=self._was_writable.is_set()):
                    raise StoreError(f"The store at {self.name} cannot be used: {cause}") from error
                now = time.monotonic()
                failing_since = failing_since or now
                if now - failing_since >= self._timeout_s():
                    raise StoreError(f"The store at {self.name} is not available: {cause}") from None
                if now - failing_since > 1 and now - self._warned_at > WARN_EVERY_S:
                    self._warned_at = now
                    self.warn(f"Waiting for the store at {self.name}: {cause}")
                time.sleep(min(1.0, 0.02 + (now - failing_since) / 4))

    def write[T](self, work: Callable[[sa.Connection], T], *, lock: str | None = None) -> T:
        def transaction(connection: sa.Connection) -> T:
            with self._writer:
                try:
                    self.dialect.begin(connection, lock)
                    result = work(connection)
                    connection.exec_driver_sql("COMMIT")
                except BaseException:
                    connection.invalidate()  # closing rolls back, whatever state the failure left
                    raise
                self._was_writable.set()
                return result

        return self.read(transaction)

    def rows(self, query: sa.Executable) -> Sequence[Any]:
        return self.read(lambda connection: connection.execute(query).all())

    def value(self, query: sa.Executable) -> Any:
        return self.read(lambda connection: connection.execute(query).scalar())

    def clock(self) -> float:
        return float(self.value(sa.select(self.now)))

    def execute(self, *statements: sa.Executable) -> None:
        self.write(lambda connection: [connection.execute(statement) for statement in statements])

    def scrub(self) -> None:
        """Clear the space that deleted rows took up, as far as the database can."""
        began = time.monotonic()
        self.read(self.dialect.vacuum)
        while not self.read(self.dialect.empty_log):
            if time.monotonic() - began >= self._timeout_s():
                raise StoreError(
                    f"Another process is reading the store at {self.name}, so deleted rows' bytes are still "
                    "in its files. Run this again when that process has finished."
                )

    def sql_rows(self, sql: str, parameters: tuple[Any, ...]) -> Sequence[Any]:
        """For thousands of parameters: SQLAlchemy takes longer to bind them than the database to answer."""
        return self.read(lambda connection: connection.exec_driver_sql(sql, parameters).all())

    def insert_many(
        self, connection: sa.Connection, into: Columns, rows: Rows, on_conflict: str = "DO NOTHING"
    ) -> None:
        """Insert rows that hold a value for each of these columns of one table, in order."""
        columns = list(into)
        table = columns[0].table
        names = ", ".join(column.name for column in columns)
        key = ", ".join(column.name for column in table.primary_key)
        for piece in pieces(rows, min(ROWS_PER_STATEMENT, PARAMETERS_PER_STATEMENT // len(columns))):
            relation, parameters = self.dialect.relation(columns, piece)
            # "WHERE true" keeps SQLite from reading ON as the start of a join condition.
            connection.exec_driver_sql(
                f"INSERT INTO {table.name} AS old ({names}) SELECT * FROM {relation} WHERE true "
                f"ON CONFLICT ({key}) {on_conflict}",
                parameters,
            )


def replace_where(columns: Columns, condition: str = "true") -> str:
    """The `on_conflict` that replaces the `old` row with the `excluded` one."""
    values = ", ".join(f"{c.name} = excluded.{c.name}" for c in columns if not c.primary_key)
    return f"DO UPDATE SET {values} WHERE {condition}"


def pieces[T](items: Sequence[T], size: int = ROWS_PER_STATEMENT) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]
