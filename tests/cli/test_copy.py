import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perf_dagster.store import Store, copying, schema
from perf_dagster.store.leases import Lease
from perf_dagster.testing import Error
from tests.batch_api.steering import leave_out
from tests.support.pipeline import number_of, tickets


@pytest.fixture(params=["to PostgreSQL", "to SQLite"])
def target(request, pipeline, sqlite_url, postgres_url):
    """The pipeline starts on the other database."""
    pipeline.store_url, url = (sqlite_url, postgres_url)[:: 1 if "PostgreSQL" in request.param else -1]
    return url


@pytest.fixture
def second(tmp_path):
    return f"sqlite:///{tmp_path}/second.db"


def checksum(url):
    with Store(url) as store:
        return copying.checksum(store.db)


@pytest.mark.slow
def test_the_next_run_buys_nothing_and_needs_no_acceptance(cli, pipeline, provider, target, monkeypatch):
    monkeypatch.setattr(copying, "PAGE_BYTES", 2_000)
    provider.configure(respond=lambda call: Error(400) if number_of(call) == 3 else None)
    pipeline.run()
    provider.configure(respond=None)
    pipeline.run()
    before = [cli(command, "--json") for command in ("status", "spend")]

    assert "Copied 20 answers" in cli("copy", pipeline.store_url, target)
    assert checksum(target) == checksum(pipeline.store_url)
    pipeline.store_url = target
    assert [cli(command, "--json") for command in ("status", "spend")] == before
    assert pipeline.run("gate").check["ok"] == 20
    again = pipeline.run()
    assert (again.success, again.sent) == (True, 0)

    pipeline.source = tickets(21)
    assert (pipeline.run().sent, pipeline.run(batch_id="new", prompt="New {text}").sent) == (1, 21)


def test_a_provider_batch_that_is_out_is_collected_from_the_copy(cli, pipeline, provider, target):
    pipeline.options["delivery"] = "batch_api"
    leave_out(pipeline)
    cli("copy", pipeline.store_url, target)
    provider.configure(batch_hold=False)
    pipeline.store_url = target
    assert (pipeline.run().check["ok"], provider.stats.billed) == (20, 20)


@pytest.mark.slow
def test_repeating_catches_up_and_never_undoes_the_copys_own_work(cli, pipeline, target):
    source = pipeline.store_url

    def run(url, rows):
        pipeline.store_url, pipeline.source = url, tickets(rows)
        return pipeline.run().sent

    run(source, 20)
    cli("copy", source, target)
    assert "Nothing to copy" in cli("copy", source, target)
    run(source, 22)
    assert "Copied 22 answers" in cli("copy", source, target)
    assert run(target, 25) == 3
    assert "Nothing to copy" in cli("copy", source, target)
    assert run(target, 25) == 0

    assert "Copied 25 answers" in cli("copy", target, source)
    assert (run(source, 26), run(target, 27)) == (1, 2)
    assert "has answers of its own" in cli("copy", source, target, fails=True)
    assert run(target, 27) == 0


@pytest.mark.through_dagster
def test_a_store_at_which_the_plan_has_stopped_counts_as_empty(cli, pipeline, second):
    source = pipeline.store_url
    pipeline.run()
    pipeline.store_url = second
    assert "accept_new_store" in pipeline.run().error
    cli("copy", source, second)
    again = pipeline.run()
    assert (again.success, again.sent) == (True, 0)


def test_another_store_is_not_overwritten(cli, pipeline, second):
    pipeline.run()
    with Store(second) as store:
        store.idempotency_store("emails").complete("a", "sent")
    before = checksum(second)
    assert "has answers of its own" in cli("copy", pipeline.store_url, second, fails=True)
    assert "Nothing to copy" in cli("copy", second, second)
    assert checksum(second) == before


def test_a_missing_source_creates_neither_store(cli, sqlite_url, second, tmp_path):
    assert "There is no store" in cli("copy", sqlite_url, second, fails=True)
    assert list(tmp_path.rglob("s*.db")) == []


def test_a_source_that_is_in_use_or_changes_leaves_the_target_as_it_was(cli, pipeline, target, monkeypatch):
    pipeline.run()
    before, pages = checksum(target), copying._pages
    with Store(pipeline.store_url) as store:
        with Lease(store.db):
            assert "A run is using" in cli("copy", pipeline.store_url, target, fails=True)

        def changing(db, table):
            if table is schema.answers:
                store.db.execute(table.update().values(attempts=table.c.attempts + 1))
            return pages(db, table)

        with monkeypatch.context() as patch:
            patch.setattr(copying, "_pages", changing)
            assert "Copy again" in cli("copy", pipeline.store_url, target, fails=True)
    assert checksum(target) == before


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(),
    lambda values: st.lists(values) | st.dictionaries(st.text(), values),
    max_leaves=5,
)


@pytest.mark.slow
@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.text("aB_ é", max_size=3), JSON, min_size=1))
def test_any_values_and_keys_arrive_as_they_were(sqlite_url, postgres_url, monkeypatch, values):
    monkeypatch.setattr(copying, "ROWS_PER_STATEMENT", 2)
    rows = [{"batch": 1, "deployment": "", "period": "", "name": n, "value": v} for n, v in values.items()]
    with Store(sqlite_url) as source, Store(postgres_url) as target:
        source.db.execute(schema.state.delete(), *(schema.state.insert().values(row) for row in rows))
        copying.copy_store(source.db, target.db)
        assert {row.name: row.value for row in target.db.rows(schema.state.select())} == values
        assert copying.checksum(target.db) == copying.checksum(source.db)
