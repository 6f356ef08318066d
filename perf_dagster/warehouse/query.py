"""`SqlQuery`: a source that is a query, read whole or from a cursor."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa
from msgspec import Struct

from perf_dagster.records import BatchError
from perf_dagster.warehouse.connecting import check_url, connect, name_of
from perf_dagster.warehouse.connection import CatalogType, Connection, quoted

_PLACEHOLDER = re.compile(r"('?)\{(partition|partition_start|partition_end)\}\1")
_TIME = re.compile(r"(timestamp|date)[^[]*", re.IGNORECASE)
_TEXT = re.compile(r"text|varchar|character|uuid", re.IGNORECASE)
_UNORDERED_TEXTS = {
    r"-?\d+(\.\d+)?": "As text, '10' comes before '9'. Cast it to a number in the query.",
    r"\d{1,2}[/.-]\w{1,3}[/.-]\d{2,4}\b.*": "Such dates do not sort as text. Make it a date in the query.",
    r"\w{8}-\w{4}-[1-5]\w{3}-\w{4}-\w{12}": "Such a UUID does not grow. Use a time or a serial number.",
}


class Position(Struct, frozen=True):
    """How far a query has been read."""

    query: str  # a digest of the query, its database and its columns: the value means nothing to another
    value: str | None  # the cursor's highest, as the database spells it


class Reading(NamedTuple):
    rows: pa.RecordBatchReader
    position: Position | None  # once these rows are published
    is_whole: bool


@dataclass(frozen=True)
class SqlQuery:
    """A source that is one SELECT, on PostgreSQL or DuckDB.

    Args:
        url: As SQLAlchemy writes it, or a `dagster.EnvVar` that holds one.
        sql: `{partition}`, `{partition_start}` and `{partition_end}` in it are bound parameters.
        cursor: A column that grows whenever a row is added or changed. Only rows at or past its last
            published value are read, with those that failed before. It needs `write="upsert"`.
        lookback: How far before that value to start, for rows that arrive late. Reading again is free.
    """

    url: str = field(repr=False)
    sql: str
    _: KW_ONLY
    cursor: str | None = None
    lookback: timedelta | float | None = None

    def __post_init__(self) -> None:
        check_url(self.url)
        if not isinstance(self.sql, str) or not self.sql.strip():
            raise BatchError(f"SqlQuery needs the text of one SELECT, not {self.sql!r}.")
        if not isinstance(self.cursor, str | None):
            raise BatchError(f"cursor must be the name of one column, not {self.cursor!r}.")
        if self.lookback is not None and self.cursor is None:
            raise BatchError("lookback needs a cursor.")
        amount = self.lookback.total_seconds() if isinstance(self.lookback, timedelta) else self.lookback or 0
        if not isinstance(amount, int | float) or amount < 0:
            raise BatchError(
                f"lookback must be a timedelta or a number, and not negative, not {self.lookback!r}."
            )

    @property
    def placeholders(self) -> set[str]:
        return {match[2] for match in _PLACEHOLDER.finditer(self.sql)}

    @contextmanager
    def read(
        self,
        parameters: Mapping[str, str | datetime] | None = None,
        after: Position | None = None,
        also: Mapping[str, Sequence[str]] | None = None,
    ) -> Iterator[Reading]:
        """The rows from `after` on, and those whose keys `also` gives, as a list for each key column."""
        with connect(self.url, "read the query", read_only=True) as connection:
            query = self._bound(connection, parameters or {})
            columns = connection.query_types(f"SELECT * FROM ({query}) AS query")
            if repeated := [
                name for name, times in Counter(name for name, _ in columns).items() if times > 1
            ]:
                raise BatchError(f"The query has two columns named {repeated[0]!r}. Rename one with AS.")
            if self.cursor is None:
                yield Reading(connection.stream(query), None, True)
                return
            identity = repr((name_of(self.url), self.sql, self.cursor, columns))
            digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
            last = after.value if after and after.query == digest else None
            source = _CursorQuery(connection, query, dict(columns), self.cursor, self.lookback)
            named = {source.key_column(name): texts for name, texts in (also or {}).items()}
            highest = source.highest(last)
            if last is not None and highest is None and (highest := source.highest(None)) is not None:
                last = None  # the source was rebuilt, or its highest value was a mistake that is now gone
            position = Position(digest, highest or last)
            rows = connection.stream(query if last is None else source.since(last, named))
            yield Reading(rows, position, last is None)

    def _bound(self, connection: Connection, parameters: Mapping[str, str | datetime]) -> str:
        def bind(match: re.Match[str]) -> str:
            value = parameters[match[2]]
            kind = "timestamptz" if isinstance(value, datetime) else "text"
            return connection.sql(connection.bind(str(value), kind))

        return _PLACEHOLDER.sub(bind, self.sql).strip("\ufeff; \t\r\n") + "\n"  # it may end in a comment


class _CursorQuery:
    """The statements around a user's query."""

    def __init__(
        self,
        connection: Connection,
        query: str,
        types: dict[str, str],
        cursor: str,
        lookback: timedelta | float | None,
    ) -> None:
        self._connection = connection
        self._types = types
        self._prefix = f"WITH perf_dagster_query AS NOT MATERIALIZED ({query}) "
        self._table = sa.table("perf_dagster_query", *(sa.column(quoted(name)) for name in types))
        self._cursor = self._column(cursor)
        self._type = types[self._cursor.name]
        self._is_time = bool(_TIME.fullmatch(self._type))
        self._lookback = lookback
        if lookback is not None and isinstance(lookback, timedelta) != self._is_time:
            raise BatchError(
                f"The cursor {cursor!r} is of type {self._type}, so lookback must be "
                f"{'a timedelta' if self._is_time else 'a number'}, not {lookback!r}."
            )
        if lookback is not None:  # one that does not fit the cursor should fail on the first night
            connection.rows(sa.select(self._start(sa.cast(sa.null(), CatalogType(self._type))).is_(None)))

    def key_column(self, name: str) -> str:
        name = self._column(name).name
        if self._types[name].lower() in ("bytea", "blob"):
            raise BatchError(
                f"With a cursor, the key {name!r} cannot be binary. Select it as hexadecimal text."
            )
        return name

    def highest(self, last: str | None) -> str | None:
        query = sa.select(sa.cast(sa.func.max(self._cursor), sa.Text))
        if last is not None:
            query = query.where(self._cursor >= self._connection.bind(last, self._type))
        if self._is_time:  # one row dated in the future would hide every row until then
            query = query.where(self._cursor <= sa.func.now())
        highest: str | None = self._connection.value(self._sql(query))
        if highest is not None and _TEXT.match(self._type):
            self._check_order(highest)
        return highest

    def since(self, last: str, also: Mapping[str, Sequence[str]]) -> str:
        start = self._start(self._connection.bind(last, self._type))
        recent = self._table.select().where((self._cursor >= start) | self._cursor.is_(None))
        if not any(also.values()):
            return self._sql(recent)
        keys = [self._column(name) for name in also]
        values = [
            sa.func.unnest(self._connection.bind(texts, f"{self._types[key.name]}[]"))
            for key, texts in zip(keys, also.values(), strict=True)
        ]
        older = self._table.select().where(self._cursor < start, sa.tuple_(*keys).in_(sa.select(*values)))
        return self._sql(sa.union_all(older, recent))  # with OR, no index could serve either half

    def _check_order(self, text: str) -> None:
        for pattern, advice in _UNORDERED_TEXTS.items():
            if re.fullmatch(pattern, text):
                raise BatchError(f"The cursor {self._cursor.name!r} would skip new rows. {advice}")

    def _start(self, last: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        if isinstance(self._lookback, timedelta):
            return last - self._connection.bind(f"{self._lookback.total_seconds():f} seconds", "interval")
        if self._lookback:
            return last - self._connection.bind(str(self._lookback), self._type)
        return last

    def _column(self, name: str) -> sa.ColumnClause[Any]:
        """As in a prompt, letter case counts only where it tells two columns apart."""
        found = (
            [name] if name in self._types else [each for each in self._types if each.lower() == name.lower()]
        )
        if len(found) != 1:
            raise BatchError(f"The query has no column {name!r}. It has {', '.join(map(repr, self._types))}.")
        return self._table.c[found[0]]

    def _sql(self, statement: sa.ClauseElement) -> str:
        return self._prefix + self._connection.sql(statement)
