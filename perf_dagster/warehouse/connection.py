"""One transaction on a warehouse. SQLAlchemy writes the statements; a driver moves Arrow in and out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.types import UserDefinedType

LOCK_TIMEOUT_S = 300
Statement = sa.ClauseElement | str


class StreamError(Exception):
    """A query failed after its first rows."""


class ColumnInfo(NamedTuple):
    type: str  # as the database's own catalog spells it
    has_default: bool


class CatalogType(UserDefinedType[Any]):
    """A type by the name that the database gave it."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name


def quoted(name: str) -> sa.quoted_name:
    """Always, since the databases reserve different words."""
    return sa.quoted_name(name, quote=True)


def columns_named(names: Iterable[str]) -> list[sa.ColumnClause[Any]]:
    return [sa.column(quoted(name)) for name in names]


class Connection(ABC):
    """Nothing is kept without `commit`."""

    error: type[Exception]  # the driver's
    max_name_bytes: float = float("inf")

    def __init__(self) -> None:
        from sqlalchemy.dialects import postgresql

        self.dialect = postgresql.dialect(paramstyle="named")  # type: ignore[no-untyped-call]  # DuckDB's too
        self._numbers = count()

    def sql(self, statement: Statement) -> str:
        return statement if isinstance(statement, str) else str(statement.compile(dialect=self.dialect))

    def bind(self, value: str | Sequence[str], type: str) -> sa.ColumnElement[Any]:
        """Send a value as a bound parameter, and give the expression that later statements read it by."""
        return sa.cast(self._set_variable(f"value_{next(self._numbers)}", value), CatalogType(type))

    def stage(self, chunks: Iterable[pa.Table]) -> tuple[sa.TableClause, dict[str, str]]:
        """Copy the rows to a temporary table. Returns it, and the type for each column."""
        chunks = iter(chunks)
        first = next(chunks)
        name, names = f"perf_dagster_staged_{next(self._numbers)}", first.column_names
        types = self._load(name, (chunk.replace_schema_metadata() for chunk in chain([first], chunks)))
        return sa.table(name, *columns_named(names)), dict(zip(names, types, strict=True))

    def value(self, statement: Statement, *parameters: object) -> Any:
        return self.rows(statement, *parameters)[0][0]

    def _reader(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatchReader:
        def checked() -> Iterator[pa.RecordBatch]:
            try:
                yield from batches
            except (OSError, pa.ArrowException) as error:
                raise StreamError(str(error)) from error

        return pa.RecordBatchReader.from_batches(schema, checked())

    @abstractmethod
    def execute(self, statement: Statement) -> None: ...

    @abstractmethod
    def rows(self, statement: Statement, *parameters: object) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def query_types(self, query: str) -> list[tuple[str, str]]:
        """The name and type of each column, without running the query."""

    @abstractmethod
    def stream(self, query: str) -> pa.RecordBatchReader:
        """The rows, a batch at a time, in types that mean the same outside this database."""

    @abstractmethod
    def columns(self, schema: str, table: str) -> dict[str, ColumnInfo]:
        """Empty if there is no such table."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Wait for any other transaction that took this lock. Readers are not held up."""

    @abstractmethod
    def needs_index(self, schema: str, table: str) -> bool:
        """Whether finding a few rows by key would be slow as the table is."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _set_variable(self, name: str, value: str | Sequence[str]) -> sa.ColumnElement[Any]: ...

    @abstractmethod
    def _load(self, name: str, chunks: Iterable[pa.Table]) -> list[str]: ...
