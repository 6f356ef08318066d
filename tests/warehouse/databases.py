"""A user's own view of a warehouse, through the database's ordinary client."""

from contextlib import closing

import duckdb
import psycopg


class Warehouse:
    def __init__(self, url):
        self.url = url
        self.is_postgres = url.startswith("postgresql")

    def connect(self):
        if self.is_postgres:
            return psycopg.connect(self.url, autocommit=True, cursor_factory=psycopg.RawCursor)
        return duckdb.connect(self.url.removeprefix("duckdb:///"))

    def __call__(self, sql, *parameters):
        with closing(self.connect()) as connection:
            cursor = connection.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def types(self, table):
        sql = "select column_name, data_type from information_schema.columns where table_name = $1"
        return {name: type.lower() for name, type in self(f"{sql} order by ordinal_position", table)}
