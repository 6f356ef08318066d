"""Makes one store the same as another, whatever their databases. It knows no table's meaning."""

import hashlib
import json
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from msgspec import msgpack

from perf_dagster.records import BatchError
from perf_dagster.store import schema
from perf_dagster.store.database import ROWS_PER_STATEMENT, Database
from perf_dagster.store.leases import live_owners

PAGE_BYTES = 8_000_000

# Leases and shares of a limit mean something only to processes that are running.
_TABLES = [
    table
    for table in schema.metadata.sorted_tables
    if table not in (schema.owners, schema.claims, schema.senders)
]
_PAID_FOR = (schema.answers, schema.submissions, schema.tallies)

type Page = list[tuple[Any, ...]]


def copy_store(source: Database, target: Database) -> bool:
    """Copy in one transaction, the store's id included. Returns False if there was nothing to copy.

    The target may be empty or an earlier copy. What it has that the source lacks is never overwritten.
    """
    for db in (source, target):
        if db.value(live_owners(db).limit(1)):
            raise BatchError(f"A run is using the store at {db.name}. Copy when it has ended.")
    wanted, found = checksum(source), checksum(target)
    source_as_copied, target_as_copied = (
        db.value(sa.select(schema.identity.c.copied)) for db in (source, target)
    )
    if wanted in (found, target_as_copied):
        return False
    is_unused_since_a_copy = found in (target_as_copied, source_as_copied)
    if not is_unused_since_a_copy and any(target.value(sa.select(sa.exists(t))) for t in _PAID_FOR):
        raise BatchError(
            f"The store at {target.name} has answers of its own, which copying would overwrite. "
            "Nothing was copied. Copy to a new file or an empty database."
        )

    def copy(connection: sa.Connection) -> None:
        copied = _Checksum()
        for table in reversed(_TABLES):
            connection.execute(table.delete())
        for table in _TABLES:
            for page in _pages(source, table):
                copied.add(table, page)
                target.insert_many(connection, _columns(table), page)
            target.dialect.continue_numbering(connection, table)
        if copied.text() != wanted:
            raise BatchError(f"A run changed the store at {source.name}, so nothing was copied. Copy again.")
        connection.execute(schema.identity.update().values(copied=wanted))

    target.write(copy, lock="copy")
    return True


def checksum(db: Database) -> str:
    total = _Checksum()
    for table in _TABLES:
        for page in _pages(db, table):
            total.add(table, page)
    return total.text()


class _Checksum:
    """A sum of the rows' hashes, since the two databases sort text differently."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, table: sa.Table, page: Page) -> None:
        name = str(table.name)
        self._sum += sum(int.from_bytes(hashlib.sha256(msgpack.encode((name, row))).digest()) for row in page)

    def text(self) -> str:
        return f"{self._sum % 2**256:x}"


def _columns(table: sa.Table) -> list[sa.Column[Any]]:
    return [column for column in table.columns if column is not schema.identity.c.copied]


def _pages(db: Database, table: sa.Table) -> Iterator[Page]:
    """Every row, as `insert_many` takes it. A page ends with the row that brings it to PAGE_BYTES."""
    columns, key = _columns(table), list(table.primary_key)
    blobs = [column for column in columns if isinstance(column.type, sa.LargeBinary)]
    size = sum((sa.func.coalesce(sa.func.length(blob), 0) for blob in blobs), sa.literal(0))
    rest = sa.select(*columns).order_by(*key)
    while sizes := db.rows(rest.with_only_columns(size).select_from(table).limit(ROWS_PER_STATEMENT)):
        count = 1 + sum(total < PAGE_BYTES for total in accumulate(bytes_ for (bytes_,) in sizes[:-1]))
        if not (rows := db.rows(rest.limit(count))):
            return
        yield _with_json_as_text(columns, rows)
        last = tuple(rows[-1]._mapping[column] for column in key)
        rest = sa.select(*columns).order_by(*key).where(sa.tuple_(*key) > last)


def _with_json_as_text(columns: list[sa.Column[Any]], rows: Any) -> Page:
    if not any(isinstance(column.type, sa.JSON) for column in columns):
        return list(map(tuple, rows))

    def as_text(column: sa.Column[Any], value: Any) -> Any:
        is_json = isinstance(column.type, sa.JSON) and not (value is None and column.nullable)
        return json.dumps(value) if is_json else value

    return [tuple(map(as_text, columns, row, strict=True)) for row in rows]
