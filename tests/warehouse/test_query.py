import datetime as dt
import subprocess
import sys
import threading
import traceback
import uuid
from decimal import Decimal
from subprocess import PIPE

import dagster as dg
import pytest

from perf_dagster import BatchError
from perf_dagster.warehouse import SqlQuery
from tests.support.postgres import free_port
from tests.warehouse.databases import Warehouse


def read(query, **options):
    with query.read(**options) as reading:
        return reading.rows.read_all().to_pylist(), reading.position


def ids(query, **options):
    rows, position = read(query, **options)
    return sorted(row["id"] for row in rows), position


@pytest.fixture
def days(warehouse):
    warehouse("create table days (id int, day timestamptz)")
    warehouse("insert into days values (1, '2020-01-01'), (2, '2020-01-02'), (3, '2020-01-03')")
    return warehouse


def test_values_mean_the_same_from_either_database(warehouse):
    warehouse("create type mood as enum ('glad')")
    id = uuid.uuid4()
    sql = f"""select '{id}'::uuid as id, 1.5::decimal(10, 2) as price, 'glad'::mood as mood,
        array[1, 2] as list,
        '{{"a":1}}'::json as "100% :json", timestamptz '2020-01-01 09:00+09' as at -- a comment"""
    [row], _ = read(SqlQuery(warehouse.url, sql))
    assert row == {
        "id": id,
        "price": Decimal("1.50"),
        "mood": "glad",
        "list": [1, 2],
        "100% :json": '{"a":1}',
        "at": dt.datetime(2020, 1, 1, tzinfo=dt.UTC),
    }
    assert row["at"].utcoffset() == dt.timedelta(0)


def test_postgresqls_own_types_are_read_as_their_text(postgres_url):
    sql = "select '1.2.3.4'::inet a, 1e40::numeric b, int4range(1, 3) c, interval '1 month' d, 1::money e;"
    [row], _ = read(SqlQuery(postgres_url, sql))
    assert list(row.values())[:4] == ["1.2.3.4/32", "1" + "0" * 40, "[1,3)", "1 mon"]
    assert "1.00" in row["e"]


def test_rows_stream_even_with_a_bound_value(warehouse):
    sql = """select {partition} as part, repeat('x', 100) as text, cast(cast(n as text)
        || case when n = 2000000 then 'x' else '' end as int) as n from generate_series(1, 2000000) as s(n)"""
    with SqlQuery(warehouse.url, sql).read({"partition": "a"}) as reading:
        assert reading.rows.read_next_batch()["n"][0].as_py() == 1  # so the last row has not been reached


def test_a_query_that_fails_part_way_is_an_error_and_not_a_short_table(warehouse):
    sql = """select repeat('x', 100) as text, cast(cast(n as text) || case when n = 300000 then 'x' else ''
        end as int) as n from generate_series(1, 300000) as s(n)"""
    with pytest.raises(BatchError, match=r"(?s)Cannot read the query.*300000x"):
        read(SqlQuery(warehouse.url, sql))


def test_a_cursor_reads_ties_newer_rows_undated_rows_and_named_keys(days):
    query = SqlQuery(days.url, "\ufeffselect * from days;\r\n", cursor="DAY")
    first, position = ids(query)
    days("insert into days values (4, '2020-01-03'), (5, '2020-01-04'), (6, null), (7, '2020-01-02')")
    second, later = ids(query, after=position, also={"ID": ["1", "3", "99"]})
    assert (first, second, ids(query, after=later)) == ([1, 2, 3], [1, 3, 4, 5, 6], ([5, 6], later))


def test_a_row_dated_in_the_future_hides_no_other(days):
    query = SqlQuery(days.url, "select * from days", cursor="day")
    days("insert into days values (4, '2999-01-01')")
    _, position = ids(query)
    days("insert into days values (5, '2020-01-04')")
    assert ids(query, after=position)[0] == [3, 4, 5]


@pytest.mark.parametrize(("cursor", "lookback"), [("day", dt.timedelta(days=1)), ("id", 1)])
def test_lookback_starts_earlier_and_does_not_move_the_cursor_back(days, cursor, lookback):
    query = SqlQuery(days.url, "select * from days", cursor=cursor, lookback=lookback)
    _, position = ids(query)
    assert ids(query, after=position) == ([2, 3], position)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("9", "Cast it to a number"),
        ("12/31/2026 10:00", "Make it a date"),
        ("31-Dec-26", "Make it a date"),
        ("9b2f8c1e-5d4a-4c3b-8a7f-0e1d2c3b4a59", "does not grow"),
    ],
)
def test_a_text_cursor_that_sorts_out_of_order_is_refused_on_the_first_night(days, value, advice):
    with pytest.raises(BatchError, match=f"'seq' would skip new rows.*{advice}"):
        read(SqlQuery(days.url, f"select id, '{value}'::text as seq from days", cursor="seq"))


def test_an_iso_time_may_be_a_cursor_as_text(days):
    query = SqlQuery(days.url, "select id, day::text as day from days", cursor="day")
    assert ids(query, after=ids(query)[1])[0] == [3]


def test_another_query_starts_from_the_beginning(days):
    _, position = ids(SqlQuery(days.url, "select * from days where id > 1", cursor="day"))
    assert ids(SqlQuery(days.url, "select * from days", cursor="day"), after=position)[0] == [1, 2, 3]


def test_keys_cursors_and_partitions_stay_text(warehouse):
    odd, id = "'); drop table t; --\\ \"{,}", str(uuid.uuid4())
    warehouse("""create table t (id int, "a""b" text, u uuid, "c'" text)""")
    warehouse("insert into t values (1, $1, $2, '!'), (2, 'b', $2, '!'), (3, $1, $2, $1)", odd, id)
    query = SqlQuery(warehouse.url, """select * from t where "a""b" = '{partition}'""", cursor="c'")
    _, position = ids(query, parameters={"partition": odd})
    found, _ = ids(query, parameters={"partition": odd}, after=position, also={'a"b': [odd], "u": [id]})
    assert (position.value, found) == (odd, [1, 3])


@pytest.mark.parametrize(
    ("sql", "options", "message"),
    [
        ("select * from nowhere", {}, "nowhere"),
        ("delete from days", {}, "Cannot read the query"),
        ("select * from days", {"cursor": "date"}, "no column 'date'. It has 'id', 'day'"),
        ("select * from days", {"cursor": "id", "lookback": dt.timedelta(1)}, "must be a number"),
        ("select * from days", {"cursor": "day", "lookback": 1}, "must be a timedelta"),
        ("select * from days", {"cursor": "day", "lookback": "1h"}, "must be a timedelta or a number"),
        ("select * from days", {"lookback": 1}, "needs a cursor"),
    ],
)
def test_mistakes_are_named(days, sql, options, message):
    with pytest.raises(BatchError, match=message):
        read(SqlQuery(days.url, sql, **options))
    assert days("select count(*) from days") == [(3,)]


def test_a_key_that_could_not_be_looked_for_is_refused_on_the_first_night(days):
    with pytest.raises(BatchError, match="'hash' cannot be binary"):
        read(SqlQuery(days.url, "select *, 'a'::bytea as hash from days", cursor="day"), also={"hash": []})


@pytest.mark.slow
def test_a_file_that_another_process_has_is_waited_for(tmp_path):
    path = tmp_path / "busy.duckdb"
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold, path], stdin=PIPE, stdout=PIPE) as holder:
        holder.stdout.readline()
        threading.Timer(0.3, holder.communicate, [b"\n"]).start()
        assert ids(SqlQuery(f"duckdb:///{path}", "select 1 as id"))[0] == [1]


def test_a_missing_file_is_not_made(tmp_path):
    with pytest.raises(BatchError, match="there is no file"):
        read(SqlQuery(f"duckdb:///{tmp_path}/typo.duckdb", "select 1"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cr3t@127.0.0.1:{port}/db",
        "postgresql://me:s3c@r3t@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=s3cr3t&unknown=1",
        "postgresql//me:s3cr3t@127.0.0.1:{port}/db",
        "mysql://me:s3cr3t@127.0.0.1:{port}/db",
    ],
)
def test_no_error_shows_the_password(url, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", url.format(port=free_port()))
    with pytest.raises(BatchError) as caught:
        read(SqlQuery(dg.EnvVar("WAREHOUSE_URL"), "select 1"))
    assert caught.value.__context__ is None
    assert "r3t" not in "".join(traceback.format_exception(caught.value))
    assert "r3t" not in repr(SqlQuery("postgresql://me:s3cr3t@127.0.0.1/db", "select 1"))


def test_a_urls_options_reach_the_server(postgres_url):
    Warehouse(postgres_url)("create schema other; create table other.t as select 1 as id")
    url = postgres_url.replace("postgresql:", "postgresql+psycopg:") + "?options=-c%20search_path%3Dother"
    assert ids(SqlQuery(url, "select * from t"))[0] == [1]
