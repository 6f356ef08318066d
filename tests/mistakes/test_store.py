"""The store is read-only, pooled, deleted, old or misnamed. No paid answer is lost, and no password shown."""

import shutil
import sqlite3
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import quote

import psycopg
import pytest
import sqlalchemy as sa

from perf_dagster import BatchError, BatchResource, RetryBudget
from tests.support.pipeline import tickets
from tests.support.postgres import free_port

AT_ONCE_S = 10  # under the 15 s for which a store that may come back is waited for
IN_FLIGHT = 8


@contextmanager
def part_way(pipeline, rows, disturb):
    """Call `disturb` on another thread once a tenth of the rows are billed."""
    pipeline.source, pipeline.llm["max_concurrency"] = tickets(rows), IN_FLIGHT
    pipeline.provider.configure(latency_s=0.02)

    def wait_and_disturb():
        pipeline.provider.wait_until(lambda stats: stats.billed >= rows // 10)
        return disturb()

    with ThreadPoolExecutor(1) as thread:
        disturbed = thread.submit(wait_and_disturb)
        yield disturbed
        disturbed.result()


@contextmanager
def opened(url):
    resource = BatchResource(store_url=url)
    try:
        yield resource.idempotency_store("work")
    finally:
        resource.teardown_after_execution(None)


def refusal_of(url):
    """All that Dagster would show: it prints the whole chain, even what `from None` hides."""
    began = time.monotonic()
    with pytest.raises(BatchError) as refusal, opened(url):
        pass
    assert time.monotonic() - began < AT_ONCE_S
    shown, error = "", refusal.value
    while error is not None:
        shown += "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    return shown


@pytest.mark.slow
def test_replies_wait_while_postgresql_is_read_only(pipeline, postgres, postgres_url):
    def fail_over():
        with postgres.read_only(postgres_url):
            time.sleep(3)

    pipeline.store_url = postgres_url
    with part_way(pipeline, 300, fail_over):
        run = pipeline.run()
    assert (run.check["ok"], run.billed) == (300, 300)


@pytest.mark.slow
@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_a_store_works_behind_pgbouncer(pipeline, postgres, postgres_url, delivery):
    pipeline.source = tickets(200)
    with postgres.pgbouncer(postgres_url, pool_size=1) as pipeline.store_url:
        first, second = pipeline.run(delivery=delivery), pipeline.run(delivery=delivery)
    assert (first.check["ok"], second.check["ok"], pipeline.provider.stats.billed) == (200, 200, 200)


def test_a_database_with_no_encoding_works(pipeline, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        name = postgres_url.rpartition("/")[2]
        admin.execute(f"CREATE DATABASE {name}_ascii ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    pipeline.store_url = f"{postgres_url}_ascii"
    assert [pipeline.run(batch_id="größe").sent for _ in range(2)] == [20, 0]


def test_the_retry_pool_holds_under_a_servers_stricter_isolation(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        name = postgres_url.rpartition("/")[2]
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    resource = BatchResource(store_url=postgres_url)
    pools = [resource.retry_ledger("job", RetryBudget(min_retries=40)) for _ in range(8)]
    with ThreadPoolExecutor(len(pools)) as threads:
        taken = sum(threads.map(lambda pool: sum(pool.try_retry() for _ in range(10)), pools))
    resource.teardown_after_execution(None)
    assert taken == 40


@pytest.mark.parametrize("what", ["folder", "file", "file, and another takes its place"])
def test_sending_stops_when_the_sqlite_store_is_deleted(pipeline, tmp_path, what):
    file = tmp_path / "store" / "store.db"

    def delete():
        shutil.rmtree(file.parent) if what == "folder" else file.unlink()
        if "another" in what:
            file.touch()
        return pipeline.provider.stats.billed

    with part_way(pipeline, 1000, delete) as deleted:
        run = pipeline.run()
    assert "was deleted, moved or replaced" in run.error
    assert "is stored" not in run.error
    assert run.billed - deleted.result() < 100
    assert file.exists() == ("another" in what)


def test_sending_stops_when_the_postgresql_database_is_dropped(pipeline, postgres_url):
    def drop():
        server, _, name = postgres_url.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    pipeline.store_url = postgres_url
    with part_way(pipeline, 1000, drop):
        run = pipeline.run()
    assert "does not exist" in run.error
    assert run.billed < 1000


def test_an_error_that_cannot_pass_is_not_waited_out(pipeline, tmp_path):
    def drop_table():
        with closing(sqlite3.connect(tmp_path / "store" / "store.db", timeout=60)) as connection:
            connection.execute("DROP TABLE perf_dagster_answers")

    with part_way(pipeline, 1000, drop_table):
        assert "no such table" in pipeline.run().error


@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_no_statement_needs_more_than_sqlite_3_34(pipeline, monkeypatch, delivery):
    statements = []

    def record(_connection, _cursor, statement, *_):
        if "perf_dagster_" in statement:
            statements.append(statement.upper())

    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 34, 1))  # SQLAlchemy goes by this
    sa.event.listen(sa.Engine, "before_cursor_execute", record)
    try:
        assert pipeline.run(delivery=delivery).check["ok"] == 20
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", record)
    newer = ("RETURNING", "DROP COLUMN", "MATERIALIZED", "->>", "UNIXEPOCH", "RIGHT JOIN", "IS DISTINCT")
    assert statements
    assert [statement for statement in statements if any(word in statement for word in newer)] == []


def test_a_sqlite_that_is_too_old_is_named(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    assert "3.32 or later" in refusal_of(sqlite_url)


def test_a_store_under_the_home_folder_goes_there(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with opened("sqlite:///~/answers.db"):
        assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.db")] == [
            "home/answers.db"
        ]


@pytest.mark.parametrize("url", ["sqlite:///file:answers?mode=memory&uri=true", "sqlite://folder/answers.db"])
def test_a_sqlite_url_that_names_no_file_is_refused(url):
    assert "names no file" in refusal_of(url)


@pytest.fixture
def with_password(postgres_url):
    """Makes a role with this password, and gives its name and the rest of the URL."""

    def make(password):
        role = f"u{uuid.uuid4().hex}"
        with psycopg.connect(postgres_url, autocommit=True) as admin:
            admin.execute(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{password}'")
        return role, postgres_url.partition("@")[2]

    return make


@pytest.mark.parametrize(
    "password", ["left@right", "@left@@right@", "left:#?x=/right", "left@:?x=#right", "left [%é] right"]
)
@pytest.mark.parametrize("spell", [str, lambda text: quote(text, safe="")], ids=["as it is", "escaped"])
def test_an_odd_password_works_and_a_wrong_one_is_named_at_once(with_password, password, spell):
    role, place = with_password(password)
    with opened(f"postgresql://{role}:{spell(password)}@{place}\n") as store:
        assert store.size() == 0
    shown = refusal_of(f"postgresql://{role}:{spell(password)}2@{place}")
    assert "password authentication failed" in shown
    assert ("left" in shown, "right" in shown) == (False, False)


def test_a_password_in_the_query_may_hold_an_at_sign(with_password):
    role, place = with_password("left@right")
    with opened(f"postgresql://{role}@{place}?password=left@right") as store:
        assert store.size() == 0


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:left@127.0.0.1:{port}/right@127.0.0.1:{port}/db",
        "postgresql://me:leftright/db",
        "postgresql://me:left@127.0.0.1:right/db",
        "postgresql:/me:leftright@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=leftright",
    ],
)
def test_a_url_that_cannot_be_read_is_refused_and_not_quoted(url):
    shown = refusal_of(url.format(port=free_port()))
    assert ("store_url" in shown, "left" in shown, "right" in shown) == (True, False, False)


def test_a_run_shows_no_part_of_the_password(pipeline, with_password):
    role, place = with_password("s3cr@etx")
    pipeline.store_url = f"postgresql://{role}:s3cr@etx@{place}"
    good = pipeline.run()
    pipeline.store_url += "_missing"
    bad = pipeline.run()
    assert (good.check["ok"], "does not exist" in bad.error) == (20, True)
    for run in pipeline.instance.get_runs():
        snapshot = pipeline.instance.get_job_snapshot(run.job_snapshot_id)
        shown = repr([run, pipeline.instance.all_logs(run.run_id), snapshot])
        assert ("s3cr" in shown, "etx@" in shown) == (False, False)
