"""One transaction on a warehouse. SQLAlchemy writes the statements; a driver moves Arrow in and out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, count
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.types import UserDefinedType

from perf_dagster.records import BatchError

LOCK_TIMEOUT_S = 300
type Statement = sa.ClauseElement | str


class StreamError(Exception):
    """A query failed after its first rows."""


class ColumnInfo(NamedTuple):
    type: str  # as the database's own catalog spells it
    has_default: bool
    is_nullable: bool


class Staged(NamedTuple):
    table: sa.TableClause
    types: dict[str, str]  # that each column should have in a table of its own
    blank: set[str]  # the columns with no values, which fit any type


class CatalogType(UserDefinedType[Any]):
    """A type by the name that the database gave it."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name


@cache
def dialect() -> sa.Dialect:
    """PostgreSQL's, which DuckDB follows."""
    return sa.make_url("postgresql+psycopg://").get_dialect()(paramstyle="named")  # type: ignore[call-arg]


def quote(name: str) -> str:
    return dialect().identifier_preparer.quote_identifier(name)


def quoted(name: str) -> sa.quoted_name:
    """Always, since the databases reserve different words."""
    return sa.quoted_name(name, quote=True)


class Connection(ABC):
    """Nothing is kept without `commit`."""

    error: type[Exception]  # the driver's
    max_name_bytes: float = float("inf")

    def __init__(self) -> None:
        self._numbers = count()

    def sql(self, statement: Statement) -> str:
        return statement if isinstance(statement, str) else str(statement.compile(dialect=dialect()))

    def bind(self, value: str | Sequence[str], type: str) -> sa.ColumnElement[Any]:
        """Send a value as a bound parameter, and give the expression that later statements read it by."""
        return sa.cast(self._set_variable(f"value_{next(self._numbers)}", value), CatalogType(type))

    def stage(self, chunks: Iterable[pa.Table]) -> Staged:
        """Copy the rows to a temporary table."""
        chunks = iter(chunks)
        first = next(chunks)
        self.check_names(first.column_names)
        blank = {field.name for field in first.schema if pa.types.is_null(field.type)}
        schema = pa.schema(
            [(field.name, pa.string() if field.name in blank else field.type) for field in first.schema]
        )
        name = f"perf_dagster_staged_{next(self._numbers)}"
        types = self._load(name, (chunk.cast(schema) for chunk in chain([first], chunks)))
        table = sa.table(name, *(sa.column(quoted(column)) for column in schema.names))
        return Staged(table, dict(zip(schema.names, types, strict=True)), blank)

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if len(name.encode()) > self.max_name_bytes:
                raise BatchError(
                    f"The name {name!r} is longer than the {self.max_name_bytes} bytes that the database "
                    "allows. Shorten it."
                )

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
