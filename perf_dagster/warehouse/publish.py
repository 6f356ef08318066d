"""The steps of one publish, within its transaction: stage the rows, ready both tables, and write."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from perf_dagster.records import BatchError
from perf_dagster.warehouse.connection import Connection, Staged, quoted
from perf_dagster.warehouse.target import Partition, Target
from perf_dagster.warehouse.widening import holds

FAILURES_SUFFIX = "_failures"


@dataclass(frozen=True, kw_only=True)
class Write:
    keys: Sequence[str]
    upserts: bool = False
    has_all_rows: bool = False  # then an upsert deletes the rows of other keys
    has_all_failures: bool = True  # or else the failures of other keys stay
    partition: Partition | None = None
    published_columns: Collection[str] = ()  # an upsert takes any other column for the user's own


class Publish:
    def __init__(self, connection: Connection, schema: str, name: str, write: Write) -> None:
        connection.check_names([schema, name + FAILURES_SUFFIX])
        self._connection = connection
        self._schema = schema
        self._name = name
        self._write = write

    def rehearse(self, results: pa.Schema, failures: pa.Schema) -> None:
        """Every kind of statement, on no rows."""
        good, failed = (self._connection.stage([schema.empty_table()]) for schema in (results, failures))
        self._lock()
        for table, staged in ((self._results(good), good), (self._failures(failed), failed)):
            table.delete(staged.table, self._write.keys)
            if staged is good and self._write.upserts:
                table.upsert(staged.table, self._write.keys)
            else:
                table.insert(staged.table)

    def run(self, results: Iterable[pa.Table] | None, failures: Iterable[pa.Table]) -> None:
        write, keys = self._write, self._write.keys
        # Staged first, so that no lock is held while rows travel.
        failed = self._connection.stage(failures)
        good = None if results is None else self._connection.stage(results)
        self._lock()

        if good and write.upserts:
            table = self._results(good)
            if write.has_all_rows:
                table.delete_others(good.table, keys)
            table.delete(failed.table, keys)
            table.upsert(good.table, keys)
        elif good:
            table = self._results(good)
            table.clear()
            table.insert(good.table)

        table = self._failures(failed)
        if write.has_all_failures:
            table.clear()
        else:
            for staged in filter(None, (failed, good)):
                table.delete(staged.table, keys)
        table.insert(failed.table)

    def _lock(self) -> None:
        connection = self._connection
        # Looked up first, since even IF NOT EXISTS needs the right to create a schema.
        if not connection.rows("SELECT 1 FROM pg_namespace WHERE nspname = $1", self._schema):
            connection.lock(f"perf_dagster:{self._schema}")
            connection.execute(sa.schema.CreateSchema(quoted(self._schema), if_not_exists=True))
        connection.lock(f"perf_dagster:{self._schema}.{self._name}")

    def _results(self, staged: Staged) -> Target:
        return self._ready(self._name, staged, "_model", replaces=not self._write.upserts)

    def _failures(self, staged: Staged) -> Target:
        return self._ready(self._name + FAILURES_SUFFIX, staged, "raw_reply", replaces=False)

    def _ready(self, name: str, staged: Staged, marker: str, *, replaces: bool) -> Target:
        """`marker` is a column that only a table of ours would have."""
        write = self._write
        table = Target(self._connection, self._schema, name, write.partition)
        needed = [marker, *(write.partition or ())[:1]]
        missing = [column for column in needed if column not in table.existing]
        if missing and Target(self._connection, self._schema, name, None).has_rows():
            raise BatchError(
                f"The table {table.name} has rows, but no column {missing[0]!r}, so this batch did not write "
                "them as it is now defined. Name another table, or drop this one. Nothing was changed."
            )
        conflicts = []
        for column, (type, has_default, is_nullable) in table.existing.items():
            if column not in staged.types:
                if not has_default and (replaces or column in write.published_columns):
                    conflicts.append(f"{column!r} is not in the result, so its values would be lost or stale")
                elif not has_default and not is_nullable:
                    conflicts.append(f"{column!r} is NOT NULL, and a new row would have no value for it")
            elif column not in staged.blank and not holds(type, staged.types[column]):
                if holds(type, "text") and not table.has_values(column):  # it was made while blank
                    table.retype(column, staged.types[column])
                else:
                    conflicts.append(f"{column!r} is {type} there, and would be given {staged.types[column]}")
        if conflicts:
            raise BatchError(
                f"The table {table.name} cannot take the result: {'; '.join(conflicts)}. Alter or drop those "
                "columns, or drop the table, which stored answers refill for free. A column that has a "
                "default is left to it. Nothing was changed."
            )
        table.make_room_for(staged.types)
        return table
