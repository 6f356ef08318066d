"""Reading a query from a user's database, and publishing a table to it, as Arrow."""

from perf_dagster.warehouse.publish import Write
from perf_dagster.warehouse.query import Position, SqlQuery
from perf_dagster.warehouse.table import SqlTable

__all__ = ["Position", "SqlQuery", "SqlTable", "Write"]
