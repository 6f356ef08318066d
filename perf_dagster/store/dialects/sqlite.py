"""A store in a SQLite file."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from perf_dagster.records import BatchError
from perf_dagster.store.dialects.base import ENGINE_OPTIONS, Dialect, Rows, StoreError


class SQLite(Dialect):
    now = sa.literal_column("((julianday('now') - 2440587.5) * 86400.0)", sa.Double)
    one_writer = True
    between = "BETWEEN ? AND ?"
    beyond_scrubbing = "Backups and copies of the store, and disk blocks that the file system has freed."

    _OLDEST = (3, 32)  # the first to take 32,766 parameters
    _TRANSIENT = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL", "SQLITE_IOERR", "SQLITE_FULL")
    _REFUSED = ("SQLITE_CANTOPEN", "SQLITE_READONLY")
    _PAGE_BYTES = 16_384  # plans and embeddings take a quarter of the writes that the default would need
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
        # A cached statement holds on to its last values, which may be megabytes of replies.
        # Five are those of one write.
        options = {"timeout": 2, "cached_statements": 5}
        self.engine = sa.create_engine(url, **ENGINE_OPTIONS, connect_args=options)

        @sa.event.listens_for(self.engine, "do_connect")
        def never_create_anew(*_: object) -> None:
            self.check_still_there(at_once=True)

        @sa.event.listens_for(self.engine, "connect")
        def configure(connection: Any, _record: object) -> None:
            connection.execute(f"PRAGMA page_size={self._PAGE_BYTES}")  # only a new file takes it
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
