"""The statements that write one table of a warehouse."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from perf_dagster.warehouse.connection import CatalogType, Connection, quote, quoted

type Partition = tuple[str, str]  # a column, and this partition's value in it


class Target:
    """A table, or one partition's rows of it. It need not exist."""

    def __init__(self, connection: Connection, schema: str, name: str, partition: Partition | None) -> None:
        self.name = f"{schema}.{name}"
        self.existing = connection.columns(schema, name)
        self.types = {name: column.type for name, column in self.existing.items()}
        self._connection = connection
        self._place = (schema, name)
        self._partition = partition
        # DuckDB cannot tell a schema from a file of the same name, so the database is named too.
        path = (connection.value("SELECT CAST(current_database() AS text)"), schema)
        self._schema = sa.quoted_name(".".join(map(quote, path)), quote=False)

    @property
    def table(self) -> sa.Table:
        columns = [sa.Column(quoted(name), CatalogType(type)) for name, type in self.types.items()]
        return sa.Table(quoted(self._place[1]), sa.MetaData(), *columns, schema=self._schema)

    def has_rows(self) -> bool:
        if not self.existing:
            return False
        table = self.table
        return bool(self._connection.value(sa.select(self._within(table, sa.select(table)).exists())))

    def count(self) -> int:
        if not self.existing:
            return 0
        table = self.table
        return int(self._connection.value(self._within(table, sa.select(sa.func.count()).select_from(table))))

    def has_values(self, column: str) -> bool:
        return bool(self._connection.value(sa.select(sa.exists().where(self.table.c[column].is_not(None)))))

    def retype(self, column: str, type: str) -> None:
        """For a column with no values."""
        self._alter(f"ALTER {quote(column)} TYPE {type} USING NULL")
        self.types[column] = type

    def read(self) -> pa.RecordBatchReader:
        table = self.table
        return self._connection.stream(self._connection.sql(self._within(table, sa.select(table))))

    def counts(self, column: str) -> dict[Any, int]:
        table = self.table
        query = sa.select(table.c[column], sa.func.count()).group_by(table.c[column])
        return dict(self._connection.rows(self._within(table, query)))

    def make_room_for(self, types: dict[str, str]) -> None:
        """Create the table, or add the columns that it lacks. It is never dropped: grants and views stay."""
        connection = self._connection
        added = [name for name in types if name not in self.types]
        self.types |= {name: types[name] for name in added}
        table = self.table
        if not self.existing:
            connection.execute(sa.schema.CreateTable(table))
            return
        for column in added:
            self._alter(f"ADD {connection.sql(sa.schema.CreateColumn(table.c[column]))}")

    def clear(self) -> None:
        table = self.table
        self._connection.execute(self._within(table, table.delete()))

    def delete(self, staged: sa.TableClause, keys: Sequence[str]) -> None:
        table = self.table
        self._connection.execute(self._within(table, table.delete().where(*self._same(table, staged, keys))))

    def delete_others(self, staged: sa.TableClause, keys: Sequence[str]) -> None:
        table = self.table
        is_staged = sa.select(sa.null()).where(*self._same(table, staged, keys)).exists()
        self._connection.execute(self._within(table, table.delete().where(~is_staged)))

    def insert(self, staged: sa.TableClause, unless_present: Sequence[str] = ()) -> None:
        table = self.table
        rows = sa.select(*self._values(table, staged).values())
        if unless_present:
            present = sa.select(sa.null()).where(*self._same(table, staged, unless_present))
            rows = rows.where(~self._within(table, present).exists())
        self._connection.execute(table.insert().from_select(staged.c.keys(), rows))

    def upsert(self, staged: sa.TableClause, keys: Sequence[str]) -> None:
        """Rows are updated where they are, so the user's own columns and foreign keys are left alone."""
        if self.existing:
            table = self.table
            changes = {name: value for name, value in self._values(table, staged).items() if name not in keys}
            update = table.update().where(*self._same(table, staged, keys)).values(changes)
            self._connection.execute(self._within(table, update))
        self.insert(staged, unless_present=keys if self.existing else ())
        if self._connection.needs_index(
            *self._place
        ):  # last, since an index is quicker to build than to fill
            key = sa.PrimaryKeyConstraint(*keys, *(self._partition or ())[:1])
            self.table.append_constraint(key)
            self._connection.execute(sa.schema.AddConstraint(key))

    def _alter(self, change: str) -> None:
        self._connection.execute(f"ALTER TABLE {self._schema}.{quote(self._place[1])} {change}")

    def _values(self, table: sa.Table, staged: sa.TableClause) -> dict[str, sa.ColumnElement[Any]]:
        return {name: sa.cast(column, table.c[name].type) for name, column in staged.c.items()}

    def _same(self, table: sa.Table, staged: sa.TableClause, keys: Iterable[str]) -> list[Any]:
        return [table.c[key] == sa.cast(staged.c[key], table.c[key].type) for key in keys]

    def _within(self, table: sa.Table, statement: Any) -> Any:
        if self._partition is None or self._partition[0] not in self.types:
            return statement
        column, value = self._partition
        return statement.where(table.c[column] == self._connection.bind(value, self.types[column]))
