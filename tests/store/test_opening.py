import stat
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from perf_dagster import BatchError
from perf_dagster.store import Store, migrations, schema
from perf_dagster.store import store as store_module
from tests.support.postgres import free_port


def test_the_migrations_give_todays_schema(store):
    store.db.write(schema.metadata.drop_all)
    store.db.write(lambda connection: migrations.run_steps(connection, 0))
    assert store.db.read(lambda c: compare_metadata(MigrationContext.configure(c), schema.metadata)) == []


@pytest.mark.slow
def test_processes_that_start_together_migrate_once(store_url):
    script = (
        f"from perf_dagster.store import Store; print(flush=True); input(); print(Store({store_url!r}).id)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    ids = {process.communicate()[0].strip() for process in processes}
    with Store(store_url) as store:
        assert ids == {store.id}


def test_a_later_step_runs_once_whole_or_not_at_all(store, store_url, monkeypatch):
    store.idempotency_store("work").complete("a", "paid for")

    def add_column(op):
        op.add_column(schema.answers.name, sa.Column("later", sa.Integer))

    def fail(op):
        raise KeyError

    released = migrations.STEPS
    monkeypatch.setattr(migrations, "STEPS", [*released, add_column, fail])
    with pytest.raises(KeyError):
        Store(store_url)
    monkeypatch.setattr(migrations, "STEPS", [*released, add_column])
    for _ in range(2):
        with Store(store_url) as upgraded:
            assert (upgraded.id, upgraded.idempotency_store("work").peek("a").result) == (
                store.id,
                "paid for",
            )
    monkeypatch.setattr(migrations, "STEPS", released)
    with pytest.raises(BatchError, match="Upgrade perf-dagster"):
        Store(store_url)


def test_a_new_store_is_private_and_ignored_by_git(tmp_path):
    folder = tmp_path / ".perf_dagster"
    with Store(f"sqlite:///{folder}/store.db") as store:
        store.batch("b")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.glob("store.db*")}
    assert (modes, stat.S_IMODE(folder.stat().st_mode)) == ({0o600}, 0o700)
    assert (folder / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize("url", ["store.db", "mysql://me:hunter2@host/db", "sqlite://", "sqlite:///:memory:"])
def test_an_unusable_url_is_refused(url):
    with pytest.raises(BatchError, match="store_url") as refusal:
        Store(url)
    assert "hunter2" not in str(refusal.value)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, " * 100)
    with pytest.raises(BatchError, match=r"notes\.db cannot be used"):
        Store(f"sqlite:///{tmp_path}/notes.db")


def test_a_server_that_is_not_there_is_named_without_its_password(monkeypatch):
    monkeypatch.setattr(store_module, "CONNECT_TIMEOUT_S", 0.1)
    with pytest.raises(BatchError, match=r"127\.0\.0\.1.* is not available") as refusal:
        Store(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db?password=hunter2")
    assert "hunter2" not in str(refusal.value)
