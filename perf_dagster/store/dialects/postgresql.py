"""A store in PostgreSQL. It keeps no session state, so it works behind a pool such as PgBouncer."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from perf_dagster.records import BatchError
from perf_dagster.store.dialects.base import ENGINE_OPTIONS, Dialect, Rows
from perf_dagster.store.schema import metadata


class PostgreSQL(Dialect):
    now = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
    one_writer = False
    between = "BETWEEN %b AND %b"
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
        # From a SQL_ASCII database, which is what a machine with no locale makes, text would come as bytes.
        options = {**timeouts, "client_encoding": "utf8", **url.query}
        url = url.set(drivername="postgresql+psycopg", query=options)
        try:
            # Behind PgBouncer, a prepared statement would stay on a connection that others get next.
            self.engine = sa.create_engine(url, **ENGINE_OPTIONS, connect_args={"prepare_threshold": None})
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
        # Under a stricter isolation, a write would not see what the lock's last holder did.
        # The timeout frees the locks of a worker that froze in the middle of a write.
        sql = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'"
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
