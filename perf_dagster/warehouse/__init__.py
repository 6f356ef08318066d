"""Reading a query from a user's database, and publishing a table to it, as Arrow."""

from perf_dagster.warehouse.query import Position, SqlQuery
from perf_dagster.warehouse.table import SqlTable, Write

__all__ = ["Position", "SqlQuery", "SqlTable", "Write"]
