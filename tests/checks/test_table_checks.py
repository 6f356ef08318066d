"""Drift, functions, and the limit on new rows' failures."""

import dagster as dg
import pandas as pd
import pytest

from perf_dagster import BatchError, CommitPolicy, Drift
from perf_dagster.testing import Error
from tests.checks.teams import BAD, answer
from tests.support.pipeline import QUIET, number_of, tickets, values

DRIFT = [Drift("team", at_most=0.2)]


def all_billing(count):
    return tickets(count * 3, 3_000).iloc[::3]


@pytest.mark.slow
def test_drift_judges_the_new_rows_against_the_published_table(pipeline):
    pipeline.options["checks"], pipeline.source = DRIFT, tickets(300)
    assert "No team is published" in pipeline.run().evaluations["drift_team"].description

    pipeline.source = pd.concat([tickets(300), all_billing(30)])
    held = pipeline.run()
    assert (held.check["mode"], len(pipeline.table)) == ("hold", 300)
    assert "0.467 over at_most=0.2, and beyond chance" in held.check["reason"]
    shown = values(held.evaluations["drift_team"].metadata)
    assert (shown["distance"], shown["new_rows"]) == (0.6667, 30)
    assert 0.2 < shown["distance_low"] < shown["distance"] < shown["distance_high"]
    assert "| billing | 33\\.3\\% | 100\\.0\\% |" in shown["shares"]

    pipeline.source = pd.concat([tickets(300), all_billing(5)])
    assert "could be chance" in pipeline.run().evaluations["drift_team"].description
    assert len(pipeline.table) == 305


@pytest.mark.slow
def test_renewed_rows_count_as_new_until_they_are_published(pipeline, provider):
    pipeline.options["checks"], pipeline.source = DRIFT, tickets(90)
    pipeline.run()
    provider.configure(respond=lambda call: {"team": "sales", "urgent": False})
    assert pipeline.run(config={"redo": list(range(40))}).check["mode"] == "hold"
    assert pipeline.run().check["mode"] == "hold"
    assert pipeline.run(config={"accept_checks": ["drift_team"]}).check["mode"] == "all"
    assert pipeline.run().evaluations["drift_team"].description == "No row is new or renewed."


@pytest.mark.slow
def test_a_new_day_is_compared_with_the_last_published_one(pipeline):
    def run(day, source):
        days = dg.DailyPartitionsDefinition("2026-01-01")
        assets, resources = pipeline.definitions(partitions_def=days, checks=DRIFT)
        definitions = dg.Definitions(
            assets, jobs=[pipeline.batch.schedule("0 2 * * *").job], resources=resources
        )
        pipeline.source = source
        job = definitions.resolve_job_def("triage_schedule_job")
        return job.execute_in_process(QUIET, partition_key=f"2026-01-0{day}", raise_on_error=False).success

    assert [run(1, tickets(60)), run(2, all_billing(60)), run(3, tickets(60, 60))] == [True, False, True]


@pytest.mark.slow
def test_functions_see_the_table_and_the_published_one_before_anything_is_written(pipeline, tmp_path):
    seen = []

    def keeps_its_teams(table, previous):
        seen.append((table.copy(), previous))
        teams = table.pop("team").nunique()
        return previous is None or teams == previous["team"].nunique()

    def is_large(table, previous):
        return dg.AssetCheckResult(
            passed=False,
            severity=dg.AssetCheckSeverity.WARN,
            description="Small.",
            metadata={"rows": len(table)},
        )

    pipeline.options |= {
        "checks": [keeps_its_teams, is_large, lambda table, _: table["id"].gt(-1).all()],
        "keep": True,
    }
    first = pipeline.run()
    assert (first.success, first.check["mode"]) == (True, "all")
    assert {name: each.passed for name, each in first.evaluations.items()} == {
        "keeps_its_teams": True,
        "is_large": False,
        "check_3": True,
        "commit": True,
    }
    assert values(first.evaluations["is_large"].metadata) == {"rows": 20}
    published = pipeline.table

    second = pipeline.run(prompt=BAD)
    assert "The check keeps_its_teams failed" in second.check["reason"]
    assert not second.materializations("report")
    for frame in (seen[0][0], seen[1][1], pipeline.table):
        pd.testing.assert_frame_equal(frame, published)


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda table, _: table["nope"], "KeyError"), (lambda table, _: None, "TypeError")],
)
def test_a_check_that_raises_or_returns_nothing_holds(notebook, function, error):
    result = notebook.run(tickets(3), {"accept_checks": ["check_1"]}, checks=[function])
    assert (result.verdict["mode"], len(result.table)) == ("hold", 3)
    assert f"raised {error}" in result.verdict["reason"]
    assert {"KeyError": "'nope'", "TypeError": "must return a bool"}[error] in repr(result)


@pytest.mark.parametrize("previews", [True, False])
def test_a_checks_error_is_in_the_event_log_or_else_on_stderr(pipeline, capsys, previews):
    def broken(table, previous):
        raise ValueError("private".upper())

    pipeline.source = tickets(2)
    assets, resources = pipeline.definitions(checks=[broken], previews=previews)
    result = dg.materialize(assets, resources=resources, run_config=QUIET, raise_on_error=False)
    [check] = [each for each in result.get_asset_check_evaluations() if each.check_name == "broken"]
    assert ("PRIVATE" in check.description, "PRIVATE" in str(result.all_events)) == (previews, previews)
    assert previews or "ValueError: PRIVATE" in capsys.readouterr().err


def test_a_check_never_makes_a_verdict_milder(notebook, provider):
    provider.configure(respond=lambda call: Error(400, "No.") if number_of(call) == 1 else answer(call))
    assert notebook.run(tickets(3), checks=[lambda table, previous: True]).verdict["mode"] == "hold"


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (lambda table: True, "function of .table, previous."),
        ("team", "must be"),
        (Drift("x", at_most=0.1), "'x'"),
    ],
)
def test_what_is_no_check_is_refused_when_defined(notebook, check, words):
    with pytest.raises(BatchError, match=words):
        notebook.batch(checks=[check])


@pytest.mark.slow
def test_a_large_table_does_not_hide_a_night_of_failures(pipeline, provider):
    provider.configure(
        respond=lambda call: Error(400, "No.") if number_of(call) in (0, 101, 102) else answer(call)
    )
    pipeline.options["commit"] = CommitPolicy(max_failure_rate=0.1, max_new_failure_rate=0.2)
    modes = []
    for rows in (100, 101, 104):
        pipeline.source = tickets(rows)
        run = pipeline.run()
        modes.append(run.check["mode"])
    assert modes == ["partial", "partial", "hold"]
    assert "2 of the 3 rows since the last publish failed" in run.check["reason"]


def test_accepting_the_commit_check_names_the_way_on(notebook):
    with pytest.raises(BatchError, match="raise the limits of its CommitPolicy"):
        notebook.run(tickets(3), {"accept_checks": ["commit"]})
