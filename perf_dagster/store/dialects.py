"""All that differs between SQLite and PostgreSQL."""

import re
import sqlite3
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from perf_dagster.records import BatchError
from perf_dagster.store.schema import metadata

Rows = Sequence[Sequence[Any]]

# A thread that waited for a pooled connection during an outage would give up before the store is back.
_ENGINE: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "max_overflow": -1}


class StoreError(BatchError):
    """The store cannot be used, or did not answer in time."""


class Dialect(ABC):
    """The connections to one database, and its way of saying things."""

    engine: sa.Engine

    now: sa.ColumnElement[float]
    """Seconds since the epoch on the database's clock, which every machine agrees on."""

    one_writer: bool

    beyond_scrubbing: str
    """Where deleted rows may remain, in words for the user."""

    @abstractmethod
    def is_transient(self, error: Any, *, was_writable: bool) -> bool:
        """Whether the driver's error may pass.

        A refusal of access may, if the store has taken our writes before. Otherwise the URL is wrong.
        """

    @abstractmethod
    def check_still_there(self, *, at_once: bool = False) -> None:
        """Raise if the database would take writes and not keep them."""

    @abstractmethod
    def begin(self, connection: sa.Connection, lock: str | None) -> None:
        """Start a write. Writes that name the same lock run one at a time."""

    @abstractmethod
    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert: ...

    @abstractmethod
    def continue_numbering(self, connection: sa.Connection, table: sa.Table) -> None:
        """After rows were inserted with ids of their own, make new ids follow them."""

    @abstractmethod
    def vacuum(self, connection: sa.Connection) -> None: ...

    @abstractmethod
    def empty_log(self, connection: sa.Connection) -> bool:
        """Empty the write-ahead log, where a client can. False if a reader still needs it."""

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
    beyond_scrubbing = "Backups and copies of the store, and disk blocks that the file system has freed."

    _OLDEST = (3, 32)  # the first to take 32,766 parameters
    _TRANSIENT = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL", "SQLITE_IOERR", "SQLITE_FULL")
    _REFUSED = ("SQLITE_CANTOPEN", "SQLITE_READONLY")
    _CHECK_FILE_EVERY_S = 0.05

    def __init__(self, url: sa.URL) -> None:
        if sqlite3.sqlite_version_info < self._OLDEST:
            raise BatchError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.32 or later. "
                "Use another Python, or a PostgreSQL store_url."
            )
        self._path = sqlite_file(url)
        _create_privately(self._path)
        self._inode = self._path.stat().st_ino
        self._checked_at = 0.0
        url = url.set(drivername="sqlite", database=str(self._path))
        self.engine = sa.create_engine(url, **_ENGINE, connect_args={"timeout": 2})

        @sa.event.listens_for(self.engine, "do_connect")
        def never_create_anew(*_: object) -> None:
            self.check_still_there(at_once=True)

        @sa.event.listens_for(self.engine, "connect")
        def configure(connection: Any, _record: object) -> None:
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON"):
                connection.execute(f"PRAGMA {pragma}")
            # Some builds zero every freed page, which would write each deleted plan a second time.
            connection.execute("PRAGMA secure_delete=FAST")

    def is_transient(self, error: Any, *, was_writable: bool) -> bool:
        name: str = getattr(error, "sqlite_errorname", "")
        return name.startswith(self._TRANSIENT) or (was_writable and name.startswith(self._REFUSED))

    def check_still_there(self, *, at_once: bool = False) -> None:
        # SQLite goes on writing to a file that has been deleted, and reports success.
        if not at_once and time.monotonic() < self._checked_at + self._CHECK_FILE_EVERY_S:
            return
        with suppress(FileNotFoundError, NotADirectoryError):
            if self._path.stat().st_ino == self._inode:
                self._checked_at = time.monotonic()
                return
        self._checked_at = 0.0
        raise StoreError(
            f"The store at {self._path} was deleted, moved or replaced while in use, so answers cannot be "
            "kept. Put it back if you can, or give store_url a place that nothing cleans, and run again."
        )

    def begin(self, connection: sa.Connection, lock: str | None) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def continue_numbering(self, connection: sa.Connection, table: sa.Table) -> None:
        """SQLite takes the highest id plus one."""

    def vacuum(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("VACUUM")

    def empty_log(self, connection: sa.Connection) -> bool:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy

    def among(self, values: Sequence[bytes]) -> tuple[str, tuple[Any, ...]]:
        return f"IN ({','.join('?' * len(values))})", tuple(values)

    def relation(self, columns: Sequence[sa.Column[Any]], rows: Rows) -> tuple[str, tuple[Any, ...]]:
        row = f"({','.join('?' * len(columns))})"
        return f"(VALUES {','.join([row] * len(rows))}) AS given", tuple(chain.from_iterable(rows))


class PostgreSQL(Dialect):
    now = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
    one_writer = False
    beyond_scrubbing = (
        "Backups and copies of the store, PostgreSQL's write-ahead log, and the free space in its data "
        "files, which VACUUM FULL clears."
    )

    # SQLSTATEs: connection; read-only, as in a failover; idle too long; deadlock; out of resources;
    # locked; shutting down or cancelled; I/O.
    _TRANSIENT = ("08", "25006", "25P03", "25P04", "40", "53", "55P03", "57", "58")
    # A failure to connect has no SQLSTATE.
    _GONE = re.compile(r'database ".*" does not exist')
    _REFUSED = re.compile(
        r"authentication failed|no password supplied|pg_hba\.conf|does not exist|no such (database|user)"
        r"|permission denied|invalid \w+ value"
    )

    def __init__(self, url: sa.URL) -> None:
        # Without these, a server that vanishes in silence would block a write for a quarter of an hour.
        timeouts = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
        url = url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query})
        try:
            # Behind PgBouncer, a prepared statement would stay on a connection that others get next.
            self.engine = sa.create_engine(url, **_ENGINE, connect_args={"prepare_threshold": None})
        except ImportError:
            raise BatchError("A PostgreSQL store needs its driver: install perf-dagster[postgres].") from None

    def is_transient(self, error: Any, *, was_writable: bool) -> bool:
        from psycopg import InterfaceError, OperationalError

        if error.sqlstate:
            return bool(error.sqlstate.startswith(self._TRANSIENT))
        lasting = self._GONE if was_writable else self._REFUSED
        return isinstance(error, OperationalError | InterfaceError) and not lasting.search(str(error))

    def check_still_there(self, *, at_once: bool = False) -> None:
        """A server refuses a write that it cannot keep."""

    def begin(self, connection: sa.Connection, lock: str | None) -> None:
        # The timeout frees the locks of a worker that froze in the middle of a write.
        sql = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'"
        if lock is not None:
            sql += f"; SELECT pg_advisory_xact_lock({zlib.crc32(lock.encode())})"
        connection.exec_driver_sql(sql)

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def continue_numbering(self, connection: sa.Connection, table: sa.Table) -> None:
        if (id := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(str(table.name), str(id.name))
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(id))))

    def vacuum(self, connection: sa.Connection) -> None:
        # The planner's statistics hold samples of the values, and ANALYZE replaces them.
        connection.exec_driver_sql(f"VACUUM (ANALYZE) {', '.join(metadata.tables)}")

    def empty_log(self, connection: sa.Connection) -> bool:
        return True

    def among(self, values: Sequence[bytes]) -> tuple[str, tuple[Any, ...]]:
        return "= ANY(%b::bytea[])", (list(values),)

    def relation(self, columns: Sequence[sa.Column[Any]], rows: Rows) -> tuple[str, tuple[Any, ...]]:
        arrays = ", ".join(f"%b::{_postgres_type(column)}[]" for column in columns)
        names = ", ".join(f"column{number}" for number in range(1, len(columns) + 1))
        return f"unnest({arrays}) AS given ({names})", tuple(map(list, zip(*rows, strict=True)))


_POSTGRES_TYPES = {int: "int8", float: "float8", bool: "bool", str: "text", bytes: "bytea"}


def _postgres_type(column: sa.Column[Any]) -> str:
    """JSON is given as text."""
    return "json" if isinstance(column.type, sa.JSON) else _POSTGRES_TYPES[column.type.python_type]


def connect(url: sa.URL) -> Dialect:
    return SQLite(url) if url.get_backend_name() == "sqlite" else PostgreSQL(url)


def sqlite_file(url: sa.URL) -> Path:
    if url.database in (None, "", ":memory:") or url.host or "uri" in url.query:
        raise BatchError("store_url names no file, so answers would be lost. Use sqlite:///path/to.db.")
    path = Path(str(url.database))
    # A store that is already in a folder named "~" stays in use.
    return (path if path.exists() else path.expanduser()).absolute()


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
