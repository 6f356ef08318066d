"""What the store needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from perf_dagster.records import BatchError

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

type Rows = Sequence[Sequence[Any]]

# A thread that waited for a pooled connection during an outage would give up before the store is back.
ENGINE_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
    "max_overflow": -1,
    "pool_use_lifo": True,  # the connection that wrote last still has the pages that the next write needs
}


class StoreError(BatchError):
    """The store cannot be used, or did not answer in time."""


class Dialect(ABC):
    """The connections to one database, and its way of saying things."""

    engine: sa.Engine

    now: sa.ColumnElement[float]
    """Seconds since the epoch on the database's clock, which every machine agrees on."""

    one_writer: bool

    between: str
    """The SQL that follows a column of bytes to say that it lies between two parameters."""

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
