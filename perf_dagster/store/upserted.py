"""A line for each row of a table that is published by upserts, whose plans each hold only a part of it."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from perf_dagster.store.answers import ID_BYTES, STRIPE_PREFIXES
from perf_dagster.store.database import ROWS_PER_STATEMENT, Database, pieces, replace_where
from perf_dagster.store.schema import upserted


class Line(NamedTuple):
    row_id: bytes  # the part of an answer's id that comes from the row's key
    ids: bytes  # the row's answer id, then any other that its values rest on
    older_id: bytes | None
    inputs: bytes
    failed_key: bytes | None  # only while the row is among the failures, so that it can be read again


def split_ids(ids: bytes) -> list[bytes]:
    return [ids[start : start + ID_BYTES] for start in range(0, len(ids), ID_BYTES)]


class Upserted:
    """One deployment's table, or one partition of it."""

    def __init__(self, db: Database, batch: int, deployment: str, period: str) -> None:
        self._db = db
        self._batch = batch
        digest = hashlib.sha256(f"{deployment}\0{period}".encode()).digest()
        self._scope = int.from_bytes(digest[:8], signed=True)
        self._ours = (upserted.c.batch == batch) & (upserted.c.scope == self._scope)

    def find(self, row_ids: Sequence[bytes]) -> dict[bytes, Line]:
        select = (
            f"SELECT {', '.join(Line._fields)} FROM {upserted.name} "
            f"WHERE batch = {self._batch} AND scope = {self._scope} AND row_id"
        )
        found: dict[bytes, Line] = {}
        for piece in pieces(row_ids):
            among, parameters = self._db.dialect.among(piece)
            found |= {row[0]: Line(*row) for row in self._db.sql_rows(f"{select} {among}", parameters)}
        return found

    def in_stripe(self, stripe: int) -> list[Line]:
        low = STRIPE_PREFIXES[stripe]
        inside = upserted.c.row_id.between(low, low + b"\xff" * ID_BYTES)
        return [
            Line(*row)
            for row in self._db.rows(sa.select(*upserted.c[Line._fields]).where(self._ours, inside))
        ]

    def failed_keys(self) -> list[str]:
        query = sa.select(upserted.c.failed_key).where(self._ours, upserted.c.failed_key.is_not(None))
        return [key.decode() for (key,) in self._db.rows(query)]

    def count(self) -> int:
        """Of the good rows. It reads them all."""
        return int(
            self._db.value(sa.select(sa.func.count()).where(self._ours, upserted.c.failed_key.is_(None)))
        )

    def save(self, lines: Sequence[Line]) -> None:
        rows = [(self._batch, self._scope, *line) for line in lines]
        if rows:
            replace = replace_where(upserted.c)
            self._db.write(lambda connection: self._db.insert_many(connection, upserted.c, rows, replace))

    def delete(self, row_ids: Sequence[bytes]) -> None:
        for piece in pieces(row_ids):
            self._db.execute(upserted.delete().where(self._ours, upserted.c.row_id.in_(piece)))


def upserted_ids(db: Database, batch: int) -> Iterator[list[bytes]]:
    """The answers that any of the batch's upserted tables has."""
    key = (upserted.c.scope, upserted.c.row_id)
    page = first = sa.select(*key, upserted.c.ids).where(upserted.c.batch == batch).order_by(*key)
    while rows := db.rows(page.limit(ROWS_PER_STATEMENT)):
        yield [id for row in rows for id in split_ids(row.ids)]
        page = first.where(sa.tuple_(*key) > tuple(rows[-1][:2]))
