"""`SqlQuery` and `SqlTable` in YAML, where a URL with a password can only come from a variable."""

from typing import Annotated

import dagster as dg

from perf_dagster.assets.component.attributes import DurationAttributes, given
from perf_dagster.assets.component.resources import NAMES_A_VARIABLE, url_of
from perf_dagster.records import BatchError
from perf_dagster.warehouse import SqlQuery, SqlTable


class _Located(dg.Model, dg.Resolvable):
    url: str | None = None
    url_env: Annotated[str | None, NAMES_A_VARIABLE] = None

    def _url(self, attribute: str) -> str:
        url = url_of(f"{attribute}.url", self.url, self.url_env)
        if url is None:
            raise BatchError(f"{attribute} needs url or url_env.")
        return url


class QueryAttributes(_Located):
    """One SELECT, on PostgreSQL or DuckDB."""

    sql: Annotated[str, dg.Resolver.passthrough()]
    cursor: str | None = None
    lookback: DurationAttributes | int | float | None = None

    def build(self) -> SqlQuery:
        return SqlQuery(self._url("source_query"), **given(self, leave_out=_Located.model_fields))


class TableAttributes(_Located):
    """A table in PostgreSQL or DuckDB, as "table" or "schema.table"."""

    table: str

    def build(self) -> SqlTable:
        return SqlTable(self._url("destination_table"), self.table)
