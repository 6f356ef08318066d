"""The statements that write one table of a warehouse."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from perf_dagster.warehouse.connection import CatalogType, Connection, quoted

Partition = tuple[str, str]  # a column, and this partition's value in it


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
        quote = connection.dialect.identifier_preparer.quote_identifier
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
        name = connection.dialect.identifier_preparer.format_table(table)
        for column in added:
            connection.execute(
                f"ALTER TABLE {name} ADD {connection.sql(sa.schema.CreateColumn(table.c[column]))}"
            )

    def index(self, keys: Sequence[str]) -> None:
        if self._connection.needs_index(*self._place):
            key = sa.PrimaryKeyConstraint(*keys, *(self._partition or ())[:1])
            self.table.append_constraint(key)
            self._connection.execute(sa.schema.AddConstraint(key))

    def clear(self) -> None:
        table = self.table
        self._connection.execute(self._within(table, table.delete()))

    def delete(self, staged: sa.TableClause, keys: Sequence[str]) -> None:
        table = self.table
        self._connection.execute(self._within(table, table.delete().where(*self._same(table, staged, keys))))

    def insert(self, staged: sa.TableClause, unless_present: Sequence[str] = ()) -> None:
        table = self.table
        rows = sa.select(*self._values(table, staged).values())
        if unless_present:
            present = sa.select(sa.null()).where(*self._same(table, staged, unless_present))
            rows = rows.where(~self._within(table, present).exists())
        self._connection.execute(table.insert().from_select(staged.c.keys(), rows))

    def upsert(self, staged: sa.TableClause, keys: Sequence[str]) -> None:
        """Rows are updated where they are, so the user's own columns and foreign keys are left alone."""
        if not self.existing:
            return self.insert(staged)
        table = self.table
        changes = {name: value for name, value in self._values(table, staged).items() if name not in keys}
        update = table.update().where(*self._same(table, staged, keys)).values(changes)
        self._connection.execute(self._within(table, update))
        return self.insert(staged, unless_present=keys)

    def _values(self, table: sa.Table, staged: sa.TableClause) -> dict[str, sa.ColumnElement[Any]]:
        return {name: sa.cast(column, table.c[name].type) for name, column in staged.c.items()}

    def _same(self, table: sa.Table, staged: sa.TableClause, keys: Iterable[str]) -> list[Any]:
        return [table.c[key] == sa.cast(staged.c[key], table.c[key].type) for key in keys]

    def _within(self, table: sa.Table, statement: Any) -> Any:
        if self._partition is None or self._partition[0] not in self.types:
            return statement
        column, value = self._partition
        return statement.where(table.c[column] == self._connection.bind(value, self.types[column]))
