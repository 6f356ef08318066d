"""What a plan holds: compressed Arrow tables, attached files and duplicates."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from msgspec import Struct

from perf_dagster.store.answers import ID_BYTES, STRIPES
from perf_dagster.store.database import ROWS_PER_STATEMENT, Database, replace_where
from perf_dagster.store.schema import answers, failed_attempts, plan_duplicates, plan_files, plan_parts

PACKING_THREADS = 2  # compressing is most of a plan's time when prompts are long


class PartKind(StrEnum):
    CARRIED = "carried"  # key and keep columns, in source order
    EXCERPTS = "excerpts"  # the start of each row's inputs, to show; one part for each carried part
    SAMPLES = "samples"  # a few rows' ids, keys and prompts, to show how a later plan's differ
    ROWS = "rows"  # each row's key, position and answer id, for a range of stripes
    REQUESTS = "requests"  # prompts to send, for one stripe
    INPUTS = "inputs"  # the whole inputs of a random sample of rows, by position, for `review`
    TRUTH = "truth"  # the right values of labelled rows, by position; the last such part counts
    PROMPTS = "prompts"  # likewise, but of every row: kept only for `escalate` and `distill`
    FAILURES = "failures"  # the failures table, as the gate last made it
    ANSWERS = "answers"  # our columns of the published table, by position; the last part has no rows


class Part(Struct, frozen=True):
    number: int
    first_stripe: int
    last_stripe: int
    row_count: int

    @property
    def stripes(self) -> range:
        return range(self.first_stripe, self.last_stripe + 1)


class Duplicate(Struct, frozen=True, gc=False):
    id: bytes
    revision: int
    source_id: bytes
    source_revision: int


def pack(table: pa.Table, compression: str | None = "zstd") -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


class PlanContents:
    def __init__(self, db: Database, batch: int, plan: str) -> None:
        self.id = plan
        self._db = db
        self._batch = batch
        self._parts = plan_parts.c.plan == plan

    def add(self, kind: PartKind, tables: Iterable[tuple[range, pa.Table]]) -> None:
        """Append tables, each with the stripes that it covers."""
        last = self._db.value(sa.select(sa.func.max(plan_parts.c.number)).where(self._parts))
        with ThreadPoolExecutor(PACKING_THREADS) as threads:
            packing = [(stripes, len(table), threads.submit(pack, table)) for stripes, table in tables]
        rows = [
            (self.id, number, kind.value, stripes[0], stripes[-1], count, packed.result())
            for number, (stripes, count, packed) in enumerate(packing, (last or 0) + 1)
        ]
        if rows:
            self._db.write(lambda connection: self._db.insert_many(connection, plan_parts.c, rows))

    def parts(self, kind: PartKind) -> list[Part]:
        query = sa.select(*plan_parts.c[Part.__struct_fields__]).where(self._parts, plan_parts.c.kind == kind)
        return [Part(*row) for row in self._db.rows(query.order_by(plan_parts.c.number))]

    def read(self, parts: Sequence[Part]) -> list[pa.Table]:
        """The parts that are still there: requests go once they are all answered."""
        named = plan_parts.c.number.in_([part.number for part in parts])
        query = sa.select(plan_parts.c.data).where(self._parts, named).order_by(plan_parts.c.number)
        return [unpack(data) for (data,) in self._db.rows(query)]

    def scan(self, kind: PartKind, stripes: range = range(STRIPES)) -> Iterator[tuple[Part, pa.Table]]:
        for part in self.parts(kind):
            if part.first_stripe <= stripes[-1] and part.last_stripe >= stripes[0]:
                for table in self.read([part]):
                    yield part, table

    def rows_in(self, stripes: range) -> pa.Table | None:
        """The plan's rows in these stripes, and perhaps in some beside them."""
        found = [table for _, table in self.scan(PartKind.ROWS, stripes)]
        return pa.concat_tables(found) if found else None

    def ids_missing_from(self, other: PlanContents) -> Iterator[list[bytes]]:
        for part, rows in self.scan(PartKind.ROWS):
            ids, theirs = rows["id"], other.rows_in(part.stripes)
            yield (ids if theirs is None else ids.filter(pc.invert(pc.is_in(ids, theirs["id"])))).to_pylist()

    def used_ids(self) -> Iterator[list[bytes]]:
        """The ids of all the answers that the plan rests on."""
        for _, rows in self.scan(PartKind.ROWS):
            for column in rows.columns:
                if column.type == pa.binary(ID_BYTES):
                    yield column.drop_null().to_pylist()
        query = sa.select(*plan_duplicates.c["id", "source_id"]).filter_by(plan=self.id)
        query, after = query.order_by(plan_duplicates.c.id).limit(ROWS_PER_STATEMENT), b""
        while duplicates := self._db.rows(query.where(plan_duplicates.c.id > after)):
            yield [duplicate.source_id for duplicate in duplicates]
            after = duplicates[-1].id

    def drop(self, kind: PartKind, *, except_stripes: Iterable[int] = ()) -> None:
        unwanted = (plan_parts.c.kind == kind) & plan_parts.c.first_stripe.not_in(list(except_stripes))
        self._db.execute(plan_parts.delete().where(self._parts, unwanted))

    def drop_files(self) -> None:
        self._db.execute(plan_files.delete().where(plan_files.c.plan == self.id))

    def add_files(self, files: dict[str, bytes]) -> None:
        rows = [(self.id, sha256, content) for sha256, content in files.items()]
        self._db.write(lambda connection: self._db.insert_many(connection, plan_files.c, rows))

    def files(self, digests: Sequence[str]) -> dict[str, bytes]:
        named = (plan_files.c.plan == self.id) & plan_files.c.sha256.in_(digests)
        return dict(self._db.rows(sa.select(plan_files.c.sha256, plan_files.c.content).where(named)))

    def add_duplicates(self, duplicates: Sequence[Duplicate]) -> None:
        rows = [(self.id, t.id, t.revision, t.source_id, t.source_revision) for t in duplicates]
        self._db.write(lambda connection: self._db.insert_many(connection, plan_duplicates.c, rows))

    def copy_to_duplicates(self) -> None:
        """Give each duplicate a free copy, which it keeps if `dedupe` is switched off or its source goes."""

        def copy(table: sa.Table, condition: str, **changed: str) -> sa.TextClause:
            changed |= {"id": "duplicate.id", "revision": "duplicate.revision"}
            names = [column.name for column in table.columns]
            values = ", ".join(changed.get(name, f"source.{name}") for name in names)
            return sa.text(
                f"INSERT INTO {table.name} AS old ({', '.join(names)}) SELECT {values} "
                f"FROM {plan_duplicates.name} AS duplicate CROSS JOIN {table.name} AS source "
                "WHERE duplicate.plan = :plan AND source.batch = :batch AND source.id = duplicate.source_id "
                "AND source.revision >= duplicate.source_revision "
                f"ON CONFLICT (batch, id) {replace_where(table.c, condition)}"
            ).bindparams(plan=self.id, batch=self._batch)

        if self._db.value(sa.select(sa.exists().where(plan_duplicates.c.plan == self.id))):
            # A copy is renewed when its source was asked again, as after an invalid reply.
            stale = (
                "old.revision = excluded.revision AND old.attempts = 0 AND old.bought_at < excluded.bought_at"
            )
            self._db.execute(
                copy(answers, f"old.revision < excluded.revision OR ({stale})", attempts="0", cost_usd="0"),
                copy(failed_attempts, "old.revision <= excluded.revision", attempts="0"),
            )
