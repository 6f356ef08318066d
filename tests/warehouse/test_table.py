import datetime as dt
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

from perf_dagster import BatchError
from perf_dagster.warehouse import SqlQuery, SqlTable, Write
from tests.warehouse.databases import Warehouse

REPLACE = Write(keys=["id"])
UPSERT = Write(keys=["id"], upserts=True, has_all_failures=False)


def good(ids, model="a", **columns):
    return pa.table({"id": pa.array(ids, pa.int64()), **columns, "_model": pa.repeat(model, len(ids))})


def bad(ids=(), **columns):
    return pa.table({"id": pa.array(ids, pa.int64()), **columns, "raw_reply": pa.repeat("?", len(ids))})


def publish(warehouse, results, failures=None, write=REPLACE, name="t", **options):
    table, failures = SqlTable(warehouse.url, name), bad() if failures is None else failures
    table.check(results.schema, failures.schema, write)
    table.publish([results[:1], results[1:]], [failures], write, **options)


def contents(warehouse):
    return warehouse("select id, _model from t order by id"), warehouse(
        "select id from t_failures order by id"
    )


def test_replace_leaves_only_the_new_rows(warehouse):
    publish(warehouse, good([1, 2]), bad([3]))
    publish(warehouse, good([2, 3], "b"))
    assert contents(warehouse) == ([(2, "b"), (3, "b")], [])


def test_a_column_that_no_new_row_could_fill_stops_the_rehearsal(warehouse):
    warehouse("create table t (id bigint, owner text not null, note text not null default '')")
    with pytest.raises(BatchError, match=r"result: 'owner' is NOT NULL[^;]*Alter"):
        SqlTable(warehouse.url, "t").check(good([]).schema, bad().schema, UPSERT)


def test_an_upsert_moves_rows_between_the_table_and_its_failures(warehouse):
    publish(warehouse, good([1, 2, 3]), bad([4, 5]), UPSERT)
    publish(warehouse, good([2, 4, 6], "b"), bad([3]), UPSERT)
    assert contents(warehouse) == ([(1, "a"), (2, "b"), (4, "b"), (6, "b")], [(3,), (5,)])


@pytest.mark.parametrize("write", [REPLACE, UPSERT])
def test_nothing_shows_before_the_fence_and_nothing_stays_if_it_raises(warehouse, write):
    publish(warehouse, good([1]), bad([2]), write)

    def fence():
        assert contents(warehouse) == ([(1, "a")], [(2,)])
        raise BatchError("too late")

    with pytest.raises(BatchError, match="too late"):
        publish(warehouse, good([2], "b"), bad([1]), write, fence=fence)
    assert contents(warehouse) == ([(1, "a")], [(2,)])


def test_a_check_leaves_nothing_behind(warehouse):
    SqlTable(warehouse.url, "new.t").check(good([]).schema, bad().schema, UPSERT)
    assert warehouse("select 1 from information_schema.schemata where schema_name = 'new'") == []


@pytest.mark.parametrize("write", [REPLACE, UPSERT])
def test_a_new_column_is_added_and_views_survive(warehouse, write):
    publish(warehouse, good([1]), write=write)
    warehouse("create view v as select id from t")
    publish(warehouse, good([1, 2], note=["x", "y"]), write=write)
    assert warehouse("select id, note from t join v using (id) order by id") == [(1, "x"), (2, "y")]


def test_grants_survive_and_a_writer_need_not_own_the_tables(postgres_url):
    owner, role = Warehouse(postgres_url), f"role_{uuid.uuid4().hex}"
    publish(owner, good([1]), write=UPSERT)
    owner(f"create role {role} login password 'p w@%'")
    owner(f"grant select, insert, update on t, t_failures to {role}")
    writer = Warehouse(postgres_url.replace("test@", f"{role}:p w%40%25@"))
    with pytest.raises(BatchError, match="permission denied"):
        SqlTable(writer.url, "t").check(good([]).schema, bad().schema, REPLACE)
    owner(f"grant delete on t, t_failures to {role}")
    publish(owner, good([2]))
    publish(writer, good([3]), write=UPSERT)
    assert contents(owner) == ([(2, "a"), (3, "a")], [])


@pytest.mark.parametrize(
    ("before", "after"),
    [([1], [0.4]), ([1], ["high"]), (pa.array([1], pa.int32()), [2**40]), (["a"], [["a"]]), ([1], None)],
)
@pytest.mark.parametrize("upserts", [False, True])
def test_a_change_that_could_lose_data_is_refused(warehouse, before, after, upserts):
    write = Write(keys=["id"], upserts=upserts, published_columns=["id", "x", "_model"])
    publish(warehouse, good([1], x=before), write=write)
    changed = good([2]) if after is None else good([2], x=after)
    with pytest.raises(BatchError, match="cannot take the result: 'x'"):
        SqlTable(warehouse.url, "t").check(changed.schema, bad().schema, write)
    assert contents(warehouse) == ([(1, "a")], [])


def test_a_wider_column_takes_narrower_values(warehouse):
    publish(warehouse, good([1], x=[0.5], y=pa.array([1], pa.decimal128(10, 2))))
    publish(warehouse, good([1], x=pa.array([2], pa.int32()), y=[Decimal("1.5")]))
    assert warehouse("select x, y from t") == [(2.0, Decimal("1.5"))]


def test_an_upsert_leaves_the_users_own_column_alone(warehouse):
    publish(warehouse, good([1]), write=UPSERT)
    warehouse("alter table t add reviewed text")
    warehouse("update t set reviewed = 'yes'")
    publish(warehouse, good([1, 2], "b"), write=UPSERT)
    assert warehouse("select * from t order by id") == [(1, "b", "yes"), (2, "b", None)]


@pytest.mark.parametrize("write", [REPLACE, UPSERT])
@pytest.mark.parametrize("name", ["t", "t_failures"])
def test_a_table_that_something_else_filled_is_refused(warehouse, write, name):
    warehouse(f"create table {name} as select 1::bigint as id")
    with pytest.raises(BatchError, match=f"{name} has rows, but no column"):
        publish(warehouse, good([2]), bad([1]), write)
    assert warehouse(f"select * from {name}") == [(1,)]


def test_names_and_text_stay_text(warehouse):
    odd = """a"; drop table t; --%(x)s :y $1 ?'"""
    write = Write(keys=[odd], upserts=True, partition=("select", odd))
    rows = {odd: [odd], "select": [odd]}
    for _ in range(2):
        publish(warehouse, good([1], **rows), bad([2], **rows)[:0], write, name=f"{odd}.{odd}")
    name = '"{}"'.format(odd.replace('"', '""'))
    assert warehouse(f"select * from {name}.{name}") == [(1, odd, odd, "a")]


def test_a_schema_may_have_the_files_name(warehouse):
    for model in "ab":
        publish(warehouse, good([1], model), name="analytics.t")
    [(database,)] = warehouse("select current_database()")
    assert warehouse(f"select _model from {database}.analytics.t") == [("b",)]


def test_a_name_that_postgresql_would_cut_is_refused(postgres_url):
    with pytest.raises(BatchError, match="_failures' is longer than the 63 bytes"):
        publish(Warehouse(postgres_url), good([1]), name="t" * 63)


@pytest.mark.parametrize("upserts", [False, True])
def test_a_partition_writes_only_its_own_rows(warehouse, upserts):
    def publish_day(day, ids, failed):
        day = dt.datetime(2020, 1, day)
        write = Write(keys=["id"], upserts=upserts, partition=("day", str(day)))
        days = pa.repeat(day, 2)
        publish(warehouse, good(ids, day=days[: len(ids)]), bad(failed, day=days[: len(failed)]), write)

    publish_day(1, [1, 2], [3])
    publish_day(2, [1, 2], [3])
    publish_day(2, [3], [1, 2])
    rows = "select extract(day from day)::int, id from {} order by 1, 2"
    assert warehouse(rows.format("t")) == [(1, 1), (1, 2), (2, 3)]
    assert warehouse(rows.format("t_failures")) == [(1, 3), (2, 1), (2, 2)]


def test_partitions_may_publish_at_once_to_a_table_that_is_not_there(warehouse):
    def publish_part(part):
        write = Write(keys=["id"], upserts=True, partition=("part", part))
        publish(warehouse, good([1], part=[part]), bad([2], part=[part]), write, name="new.t")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(publish_part, "abcd"))
    assert warehouse("select part from new.t order by 1") == [(part,) for part in "abcd"]


def test_every_kind_of_value_arrives(warehouse):
    id, at = uuid.uuid4(), dt.datetime(2020, 1, 1, 12)
    columns = {
        "id2": pa.array([id.bytes, None, None], pa.uuid()),
        "tags": [["a", None], None, ["b"]],
        "vector": pa.array([[0.5], [1.5], []], pa.list_(pa.float32())),
        "parts": [[{"name": "\\u0000", "on": at.date()}], None, []],
        "big": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "price": [Decimal("-12345678901234567.89"), None, None],
        "at": [at, None, None],
        "raw": [b"\0", None, None],
    }
    for _ in range(2):
        publish(warehouse, good([1, 2, 3], **columns), write=UPSERT)
    first, second, third = warehouse("select * from t order by id")
    assert first[1:4] + first[5:9] == (id, ["a", None], [0.5], 2**64 - 1, columns["price"][0], at, b"\0")
    assert json.loads(json.dumps(first[4], default=str)) == [{"name": "\\u0000", "on": "2020-01-01"}]
    assert (second[2:5], third[2:5]) == ((None, [1.5], None), (["b"], [], []))


def test_a_nul_does_not_stop_a_publish_to_postgresql(postgres_url):
    warehouse = Warehouse(postgres_url)
    publish(warehouse, good([1], text=["a\0"], tags=[["\0"]], part=[{"name": "\0\0"}]))
    assert warehouse("select text, tags, part from t") == [("a\ufffd", ["\ufffd"], {"name": "\ufffd\ufffd"})]


def test_it_works_behind_pgbouncer(postgres, postgres_url):
    with postgres.pgbouncer(postgres_url) as url:
        for id in (1, 2):
            publish(Warehouse(url), good([id]), write=UPSERT)
            with SqlQuery(url, "select * from t", cursor="id", lookback=1).read() as reading:
                assert len(reading.rows.read_all()) == id
