"""All that differs between SQLite and PostgreSQL."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from perf_dagster.records import BatchError

Rows = Sequence[Sequence[Any]]


class Dialect(ABC):
    now: sa.ColumnElement[float]
    """Seconds since the epoch on the database's clock, which every machine agrees on."""

    one_writer: bool

    @abstractmethod
    def create_engine(self, url: sa.URL) -> sa.Engine: ...

    @abstractmethod
    def begin(self, connection: sa.Connection, lock: str | None) -> None:
        """Start a write. Writes that name the same lock run one at a time."""

    @abstractmethod
    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert: ...

    @abstractmethod
    def among(self, values: Sequence[bytes]) -> tuple[str, tuple[Any, ...]]:
        """The SQL that follows a column to say that it is one of the values, and its parameters."""

    @abstractmethod
    def relation(self, columns: Sequence[sa.Column[Any]], rows: Rows) -> tuple[str, tuple[Any, ...]]:
        """Many rows as one SQL relation `given (column1, ...)`, and its parameters.

        One statement for many rows matters beyond round trips: the drivers give up the GIL for each
        statement, and winning it back from a busy event loop costs more than the write.
        """


class SQLite(Dialect):
    now = sa.literal_column("((julianday('now') - 2440587.5) * 86400.0)", sa.Double)
    one_writer = True

    def create_engine(self, url: sa.URL) -> sa.Engine:
        if url.database in (None, "", ":memory:"):
            raise BatchError("store_url names no file, so answers would be lost. Use sqlite:///path/to.db.")
        _create_privately(Path(str(url.database)))
        engine = sa.create_engine(
            url, isolation_level="AUTOCOMMIT", hide_parameters=True, connect_args={"timeout": 2}
        )

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _record: object) -> None:
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON"):
                connection.execute(f"PRAGMA {pragma}")
            # Some builds zero every freed page, which would write each deleted plan a second time.
            connection.execute("PRAGMA secure_delete=FAST")

        return engine

    def begin(self, connection: sa.Connection, lock: str | None) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def among(self, values: Sequence[bytes]) -> tuple[str, tuple[Any, ...]]:
        return f"IN ({','.join('?' * len(values))})", tuple(values)

    def relation(self, columns: Sequence[sa.Column[Any]], rows: Rows) -> tuple[str, tuple[Any, ...]]:
        row = f"({','.join('?' * len(columns))})"
        return f"(VALUES {','.join([row] * len(rows))}) AS given", tuple(chain.from_iterable(rows))


class PostgreSQL(Dialect):
    now = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
    one_writer = False

    def create_engine(self, url: sa.URL) -> sa.Engine:
        # Without these, a server that vanishes in silence would block a write for a quarter of an hour.
        timeouts = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
        url = url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query})
        try:
            return sa.create_engine(url, isolation_level="AUTOCOMMIT", hide_parameters=True)
        except ImportError:
            raise BatchError("A PostgreSQL store needs its driver: install perf-dagster[postgres].") from None

    def begin(self, connection: sa.Connection, lock: str | None) -> None:
        # The timeout frees the locks of a worker that froze in the middle of a write.
        sql = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'"
        if lock is not None:
            sql += f"; SELECT pg_advisory_xact_lock({zlib.crc32(lock.encode())})"
        connection.exec_driver_sql(sql)

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def among(self, values: Sequence[bytes]) -> tuple[str, tuple[Any, ...]]:
        return "= ANY(%b::bytea[])", (list(values),)

    def relation(self, columns: Sequence[sa.Column[Any]], rows: Rows) -> tuple[str, tuple[Any, ...]]:
        arrays = ", ".join(f"%b::{_POSTGRES_TYPES[column.type.python_type]}[]" for column in columns)
        names = ", ".join(f"column{number}" for number in range(1, len(columns) + 1))
        return f"unnest({arrays}) AS given ({names})", tuple(map(list, zip(*rows, strict=True)))


_POSTGRES_TYPES = {int: "int8", float: "float8", bool: "bool", str: "text", bytes: "bytea"}

DIALECTS: dict[str, Dialect] = {"sqlite": SQLite(), "postgresql": PostgreSQL(), "postgres": PostgreSQL()}


def _create_privately(path: Path) -> None:
    """The store holds the user's data, so only they may read it, and git must not pick it up."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (path.parent / ".gitignore").write_text("*\n")
        # Opening and closing a file that exists would drop this process's SQLite locks on it.
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise BatchError(f"Cannot create the store at {path}: {error.strerror}. Set store_url.") from None
