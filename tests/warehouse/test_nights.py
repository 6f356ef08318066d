import datetime as dt
from dataclasses import replace

import pandas as pd
import pytest
from pydantic import BaseModel

from perf_dagster import BatchError, CommitPolicy, SqlQuery, SqlTable
from perf_dagster.engine.planning import rebuy
from perf_dagster.testing import Error, default_answer
from tests.support.notebook import finish
from tests.support.pipeline import number_of, tickets
from tests.warehouse.nights import HALF_MAY_FAIL


def answers(ids, prompt="Classify ticket"):
    return {id: default_answer(f"{prompt} {id}") for id in ids}


def failing(*ids):
    return lambda call: Error(400, "maximum context length exceeded") if number_of(call) in ids else None


@pytest.fixture
def loaded(nights):
    """Ten tickets are published, and the cursor is at the last."""
    nights.write(range(9), on=0)
    nights.write([9], on=1)
    nights.publish()
    return nights


def test_a_night_reads_and_buys_only_what_is_new(loaded):
    loaded.write([10], on=1)
    loaded.write([11], on=2)
    loaded.write([3], on=2, text="edited")
    verdict = loaded.publish()
    assert (verdict.mode, verdict.total, verdict.new, loaded.billed) == ("all", 4, 3, 3)
    assert loaded.table == answers(range(12)) | answers([3], "Classify edited")


def test_a_quiet_night_succeeds_even_with_no_row_to_read(loaded):
    assert (loaded.publish().mode, loaded.billed) == ("all", 0)
    loaded.warehouse("delete from tickets")
    verdict = loaded.publish()
    assert (verdict.mode, verdict.total, loaded.table) == ("all", 0, answers(range(10)))


@pytest.mark.slow
def test_a_hold_moves_no_cursor(loaded):
    loaded.write([10], on=2)
    loaded.write([11], on=3)
    loaded.provider.configure(respond=failing(11))
    assert loaded.publish().held
    assert (loaded.table, loaded.failed) == (answers(range(10)), [11])
    loaded.provider.configure(respond=None)
    assert (loaded.publish().mode, loaded.billed) == ("all", 1)
    assert (loaded.table, loaded.failed) == (answers(range(12)), [])


@pytest.mark.slow
def test_rows_that_failed_are_read_until_they_pass_and_hold_no_later_night(nights):
    nights.options["commit"] = HALF_MAY_FAIL
    nights.write(range(9), on=0)
    nights.write([9], on=1)
    nights.provider.configure(respond=failing(1, 2, 3))
    nights.publish()
    verdict = nights.publish()
    assert (verdict.mode, verdict.total, nights.failed) == ("partial", 4, [1, 2, 3])
    assert nights.publish(commit=CommitPolicy()).held

    nights.provider.configure(respond=failing(10, 11))
    nights.write([10, 11], on=2)
    assert nights.publish(commit=CommitPolicy(max_failure_rate=0.1)).held  # 1, 2 and 3 pass, unpublished
    nights.provider.configure(respond=None)
    assert nights.publish().mode == "all"
    assert (nights.table, nights.failed, nights.publish().total) == (answers(range(12)), [], 2)


def test_a_night_whose_only_row_has_no_prompt_is_judged_like_any_other(loaded):
    loaded.warehouse("update tickets set text = null where id = 9")
    assert loaded.publish(commit=CommitPolicy(max_failure_rate=1)).mode == "partial"
    assert (loaded.table, loaded.failed) == (answers(range(9)), [9])


def test_redo_reaches_behind_the_cursor(loaded):
    assert (loaded.publish({"redo": [2]}).total, loaded.billed) == (2, 1)


def test_lookback_finds_a_late_row(loaded):
    loaded.write([10], on=0.5)
    loaded.source = replace(loaded.source, lookback=dt.timedelta(hours=12))
    assert (loaded.publish().total, loaded.table) == (2, answers(range(11)))


@pytest.mark.slow
def test_only_a_full_refresh_removes_deleted_rows(loaded):
    loaded.warehouse("delete from tickets where id = 2")
    loaded.publish(prompt="Again {text}")
    assert 2 in loaded.table
    loaded.publish({"full_refresh": True}, prompt="Again {text}")
    assert (loaded.table, loaded.billed) == (answers({*range(10)} - {2}, "Again ticket"), 0)
    assert loaded.publish(prompt="Again {text}").total == 1


@pytest.mark.parametrize("change", ["drop table triage", "delete from triage", "another table"])
def test_an_empty_destination_is_refilled_for_free(loaded, change):
    if change == "another table":
        loaded.warehouse("alter table triage rename to old; create view triage as select * from old")
        loaded.destination = SqlTable(loaded.warehouse.url, "old")
        loaded.warehouse("delete from old where id < 5")
    else:
        loaded.warehouse(change)
    loaded.publish()
    assert (loaded.table, loaded.billed) == (answers(range(10)), 0)


def test_a_table_that_is_restored_from_a_backup_catches_up_for_free(loaded):
    loaded.warehouse("create table backup as select * from triage")
    for night in (2, 3):
        loaded.write([night + 8], on=night)
        loaded.publish()
    loaded.warehouse("delete from triage; insert into triage select * from backup")
    loaded.publish()
    assert (loaded.table, loaded.billed) == (answers(range(12)), 0)


def test_a_row_deleted_from_both_tables_has_the_source_read_whole_only_once(loaded):
    loaded.warehouse("delete from triage where id = 2; delete from tickets where id = 2")
    assert [loaded.publish().total for _ in range(2)] == [9, 1]


def test_a_source_that_falls_behind_its_cursor_is_read_whole(loaded):
    loaded.warehouse("delete from tickets where id = 9")
    loaded.write([10], on=0.5)
    loaded.publish()
    assert (loaded.table, loaded.billed, loaded.publish().total) == (answers(range(11)), 1, 1)


@pytest.mark.parametrize("change", ["drop table triage", "delete from triage where id = 2"])
def test_a_table_that_loses_rows_after_the_plan_is_not_left_without_them(loaded, change):
    with loaded.job() as job:
        job.plan(loaded.source, None, loaded.sink_of(job))
        loaded.warehouse(change)
        with pytest.raises(BatchError, match="was emptied"):
            finish(job.publish(loaded.sink_of(job)))
    loaded.publish()
    assert loaded.table == answers(range(10))


def test_a_plan_of_new_rows_cannot_be_published_as_a_replace(loaded):
    with loaded.job() as job:
        job.plan(loaded.source, None, loaded.sink_of(job))
    with loaded.job(write="replace") as job, pytest.raises(BatchError, match="another definition"):
        finish(job.publish(loaded.sink_of(job)))


@pytest.mark.slow
def test_keep_finds_answers_from_any_earlier_night(nights):
    class Old(BaseModel):
        team: str

    class New(Old):
        note: str | None = None

    nights.options |= {"output": Old}
    for night in range(3):
        nights.write([night], on=night)
        nights.publish()
    nights.options |= {"output": New, "prompt": "Route {text}", "model": "spare", "on_change": "keep"}
    nights.write([3], on=3)
    nights.publish()
    assert nights.billed == 1
    nights.publish()
    nights.write([0], on=4)  # touched, and not changed
    nights.write([1], on=4, text="edited")
    nights.publish()
    assert nights.billed == 1
    models = "select _model from triage order by id"
    assert nights.warehouse(models) == [("model",), ("spare",), ("model",), ("spare",)]
    nights.publish({"refresh": 1})
    assert (nights.billed, nights.warehouse(models)) == (1, [("spare",), ("spare",), ("model",), ("spare",)])


def test_the_guard_on_buying_again_weighs_a_night_against_the_table(loaded, monkeypatch):
    monkeypatch.setattr(rebuy, "FREE_ROWS", 2)
    loaded.write(range(4), on=2, text="edited")
    assert (loaded.publish().mode, loaded.billed) == ("all", 4)
    with pytest.raises(BatchError, match="buying 10 rows again"):
        loaded.publish(prompt="Route {text}")


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"config": {"full_refresh": True}}, {"write": "replace"}])
def test_the_shrink_guard_knows_the_whole_table(nights, how):
    for start in (0, 60, 120):
        nights.source = tickets(60, start)
        assert nights.publish().mode == "all"
    nights.source = tickets(5, 180)
    assert "from 180 rows to 5" in nights.publish(**how).reason
    nights.publish(**how | {"config": how.get("config", {}) | {"accept_shrink": True}})
    assert nights.table == answers(range(180, 185))
    nights.source = tickets(1)
    assert nights.publish().new == 1


@pytest.mark.slow
def test_any_source_may_hold_only_the_new_rows(nights):
    nights.options |= {"commit": HALF_MAY_FAIL, "keep": "note"}
    nights.provider.configure(respond=failing(1))
    for start, note in ((0, None), (2, 1.5), (4, None)):
        nights.source = tickets(2, start).assign(note=note)
        nights.publish()
    nights.source = pd.DataFrame(columns=["id", "text", "note"])
    assert nights.publish().mode == "all"
    rows = nights.warehouse("select id, note from triage order by id")
    assert (rows, nights.failed) == ([(0, None), (2, 1.5), (3, 1.5), (4, None), (5, None)], [1])


def test_upserts_take_over_a_table_that_was_replaced(nights):
    nights.source = tickets(5)
    nights.publish(write="replace")
    nights.options |= {"prompt": "Route {text}", "on_change": "keep"}
    for start in (5, 0):
        nights.source = tickets(1, start)
        nights.publish()
    assert (nights.billed, nights.table) == (0, answers(range(5)) | answers([5], "Route ticket"))


def test_a_new_key_is_refused_while_the_table_has_rows(loaded):
    with pytest.raises(BatchError, match="keyed by id"):
        loaded.publish(key=["id", "text"])
    assert loaded.billed == 0


def test_failed_rows_are_found_by_a_key_of_several_types(nights):
    nights.write(range(3), on=0)
    nights.write([3], on=1)
    sql = "select *, cast(md5(text) as uuid) as u, timestamptz '2020-01-01 09:00:00.5+09' as at from tickets"
    nights.source = SqlQuery(nights.warehouse.url, sql, cursor="updated_at")
    nights.options |= {"key": ["id", "u", "at"], "commit": HALF_MAY_FAIL}
    nights.provider.configure(respond=failing(1))
    nights.publish()
    nights.provider.configure(respond=None)
    assert (nights.publish().total, nights.table) == (2, answers(range(4)))
    assert nights.warehouse.types("triage")["u"] == "uuid"


def test_a_query_may_read_the_table_that_gains_a_column(loaded):
    loaded.write([10], on=2)
    loaded.source = SqlQuery(
        loaded.warehouse.url, "select * from tickets where id not in (select id from triage)"
    )
    assert loaded.publish(keep="text").total == 1


def test_a_notebook_reads_the_whole_query_and_moves_no_cursor(loaded):
    loaded.write([10], on=2)
    assert (len(loaded.run().table), loaded.billed) == (11, 1)
    assert (loaded.publish().total, loaded.billed) == (2, 0)
