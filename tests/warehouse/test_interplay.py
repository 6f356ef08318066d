"""Checks, corrections and the command line, where each plan holds only one night's rows."""

import pandas as pd
import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from perf_dagster import Drift, Escalate
from perf_dagster.cli import main
from perf_dagster.store import Store
from perf_dagster.testing import Error
from tests.support.pipeline import number_of
from tests.warehouse.nights import HALF_MAY_FAIL


class Triage(BaseModel):
    team: str


def cli(nights, *arguments):
    return CliRunner().invoke(main, arguments, env={"PERF_DAGSTER_STORE_URL": nights.store_url})


def stored_answers(nights):
    with Store(nights.store_url) as store:
        return store.batch("triage").answers.count()


@pytest.fixture
def teams(nights):
    """Each ticket's team is the word before its number."""
    nights.provider.configure(respond=lambda call: {"team": call.prompt.split()[-2]})
    nights.options["output"] = Triage
    return nights


@pytest.mark.slow
def test_drift_compares_a_night_with_the_whole_table_and_not_with_the_night_before(teams):
    teams.options["checks"] = [Drift("team", at_most=0.3)]
    teams.write(range(60), on=0, text="bug")
    teams.write([60], on=1, text="billing")
    teams.publish()
    assert teams.publish().total == 1
    teams.write(range(100, 130), on=2, text="billing")
    assert "are 0.984 from the published ones" in teams.publish().reason
    teams.write(range(100, 130), on=2, text="bug")
    assert teams.publish().mode == "all"


@pytest.mark.slow
def test_a_function_sees_the_nights_rows_and_the_whole_table(teams):
    seen = []

    def watch(table, previous):
        seen.append((sorted(table["id"]), None if previous is None else sorted(previous["id"])))
        return True

    for night in range(3):
        teams.write([night], on=night)
        teams.publish(checks=[watch])
    teams.warehouse("delete from tickets")
    assert teams.publish(checks=[watch]).mode == "all"
    assert seen == [([0], None), ([0, 1], [0]), ([1, 2], [0, 1])]


@pytest.mark.slow
def test_corrections_reach_rows_behind_the_cursor_and_can_be_withdrawn(teams):
    teams.write([0, 1], on=0)
    teams.write([2], on=1)
    teams.publish()
    for id, expected in ((0, ["sales", "ticket", "ticket"]), (1, ["ticket", "sales", "ticket"])):
        corrections = pd.DataFrame({"id": [id], "team": ["sales"]})
        teams.publish(corrections=corrections)
        assert (teams.publish(corrections=corrections).total, teams.billed) == (1, 0)
        assert [team for (team,) in teams.warehouse("select team from triage order by id")] == expected


@pytest.mark.slow
def test_a_new_rule_for_escalating_reaches_rows_behind_the_cursor_and_prune_keeps_both_answers(teams):
    teams.write([0], on=0, text="bug")
    teams.write([1], on=1)
    teams.publish(escalate=Escalate("spare", when=lambda answer: answer.team == "billing"))
    teams.options["escalate"] = Escalate("spare", when=lambda answer: answer.team == "bug")
    assert (teams.publish().total, teams.billed) == (2, 1)
    assert teams.warehouse("select _model from triage order by id") == [("spare",), ("model",)]
    assert [teams.publish().total for _ in range(2)] == [1, 1]
    cli(teams, "prune", "triage", "--yes", "--older-than", "0")
    assert stored_answers(teams) == 3


@pytest.mark.slow
def test_packed_rows_are_not_bought_again_by_a_full_refresh(nights):
    nights.options["pack"] = 5
    for night in range(2):
        nights.write(range(night * 10, night * 10 + 10), on=night)
        nights.publish()
    assert (nights.publish({"full_refresh": True}).new, nights.billed, len(nights.table)) == (0, 0, 20)


@pytest.mark.slow
def test_prune_keeps_every_answer_that_the_table_has_and_no_other(nights):
    for night in range(4):
        nights.write([night], on=night)
        nights.publish()
    nights.write([0], on=5, text="edited")
    nights.warehouse("delete from tickets where id = 1")
    nights.publish()
    nights.publish()
    assert cli(nights, "prune", "triage", "--yes").exit_code == 0
    assert stored_answers(nights) == 5  # the old text's answer was published lately
    cli(nights, "prune", "triage", "--yes", "--older-than", "0")
    assert stored_answers(nights) == 4
    nights.publish({"full_refresh": True})
    assert nights.billed == 0
    nights.publish()
    cli(nights, "prune", "triage", "--yes", "--older-than", "0")
    assert stored_answers(nights) == 3


@pytest.mark.slow
def test_export_does_not_pass_one_night_off_as_the_table(nights, tmp_path):
    for night in range(3):
        nights.write([night], on=night)
        nights.publish()
    out = str(tmp_path / "out.csv")
    assert "only the warehouse has its whole table" in cli(nights, "export", "triage", out).output
    cli(nights, "export", "triage", out, "--latest")
    assert sorted(pd.read_csv(out)["id"]) == [1, 2]


def test_forget_erases_the_key_of_a_row_that_is_waiting_to_be_read_again(nights):
    nights.provider.configure(respond=lambda call: Error(400, "too long") if number_of(call) == 0 else None)
    nights.write([0, 1], on=0)
    nights.write([2], on=1)
    nights.publish(commit=HALF_MAY_FAIL)
    with nights.job() as job:
        assert job.plans.upserted.failed_keys() == ["0"]
    assert cli(nights, "forget", "triage", "--key", "0", "--key", "1").exit_code == 0
    with nights.job() as job:
        assert (job.plans.upserted.failed_keys(), job.plans.upserted.count()) == ([], 1)


def test_forget_says_what_takes_a_row_out_of_an_upserted_table(nights):
    nights.write([0, 1, 2], on=0)
    nights.publish()
    nights.warehouse("delete from tickets where id = 1")
    said = cli(nights, "forget", "triage", "--key", "1").output
    assert "full_refresh: true" in said
    assert "until the next publish" not in said
    nights.publish({"full_refresh": True})
    assert (sorted(nights.table), nights.billed) == ([0, 2], 0)


@pytest.mark.slow
def test_a_copied_store_goes_on_from_its_cursor(nights, tmp_path):
    nights.write([0, 1], on=0)
    nights.write([2], on=1)
    nights.publish()
    copy = f"sqlite:///{tmp_path}/copy.db"
    assert cli(nights, "copy", nights.store_url, copy).exit_code == 0
    nights.store_url = copy
    verdict = nights.publish()
    assert (verdict.total, verdict.new, nights.billed) == (1, 0, 0)
