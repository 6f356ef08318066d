"""Only what was judged, and passed, is published."""

import dagster as dg
import pytest

from perf_dagster import CommitPolicy
from perf_dagster.testing import Answer, Error
from tests.support.pipeline import number_of, tickets

TOO_LONG = Error(400, "Too long.", code="context_length_exceeded")


def reject(provider, *ids):
    provider.configure(respond=lambda call: TOO_LONG if number_of(call) in ids else None)


def job(name):
    """Runs with one backfill id are one job."""
    return {"dagster/backfill": name}


def test_partial_publishes_the_good_rows_with_a_warning(pipeline, provider):
    faults = {1: TOO_LONG, 2: Error(500), 3: Answer("", finish="refusal")}
    provider.configure(respond=lambda call: faults.get(number_of(call)))
    pipeline.source.loc[4, "text"] = "  "
    run = pipeline.run(commit=CommitPolicy(max_failure_rate=0.2))
    assert (run.success, run.evaluation.passed, run.evaluation.severity.value) == (True, False, "WARN")
    counts = {
        "total": 20,
        "ok": 16,
        "retryable": 1,
        "permanent": 2,
        "quarantined": 1,
        "new": 20,
        "new_failed": 4,
    }
    assert run.check.items() >= {"mode": "partial", "failure_rate": 0.2, **counts}.items()
    assert list(pipeline.failures) == ["id", "outcome", "cause", "message", "attempts", "raw_reply"]
    assert pipeline.failures["outcome"].tolist() == ["permanent", "retryable", "quarantined", "permanent"]
    assert sorted([*pipeline.table["id"], *pipeline.failures["id"]]) == list(range(20))
    assert run.materializations("report")


@pytest.mark.parametrize("commit", [CommitPolicy(), CommitPolicy(0.04), CommitPolicy(1, allow_partial=False)])
def test_a_hold_leaves_the_last_table_and_runs_nothing_downstream(pipeline, provider, commit):
    pipeline.run()
    last = pipeline.table
    pipeline.source = tickets(22)
    reject(provider, 21)
    run = pipeline.run(commit=commit)
    assert (run.success, run.check["mode"], run.evaluation.severity.value) == (False, "hold", "ERROR")
    assert (run.check["new"], run.check["new_failed"]) == (2, 1)
    assert run.materializations("triage") == run.materializations("report") == []
    assert pipeline.table.equals(last)
    assert pipeline.failures["id"].tolist() == [21]


@pytest.mark.slow
def test_reexecuting_a_held_run_from_failure_runs_nothing_downstream(children, provider):
    reject(provider, 1)
    held = children.start()
    assert not held.wait()
    again = children.start(reexecute=held)
    assert not again.wait()
    with again.instance() as instance:
        assert [run.parent_run_id is not None for run in instance.get_runs()] == [True, False]
        published = instance.get_latest_materialization_events(map(dg.AssetKey, ["triage", "report"]))
    assert not any(published.values())
    assert "Held." in again.log

    reject(provider)
    children.run()
    assert (len(children.table), provider.stats.rebilled) == (children.rows, 0)


@pytest.mark.slow
def test_a_hold_requests_no_run_of_an_eager_downstream_asset(pipeline, provider):
    @dg.asset(deps=["triage"], automation_condition=dg.AutomationCondition.eager())
    def eager() -> None:
        pass

    assets, resources = pipeline.definitions()
    definitions = dg.Definitions(assets=[*assets, eager], resources=resources)
    cursor = None

    def requested():
        nonlocal cursor
        result = dg.evaluate_automation_conditions(definitions, pipeline.instance, cursor=cursor)
        cursor = result.cursor
        return result.total_requested

    assert requested() == 0
    reject(provider, 1)
    pipeline.run()
    assert requested() == 0
    reject(provider)
    pipeline.run()
    assert requested() == 1


def test_the_gate_holds_until_every_row_has_an_outcome_and_names_the_buckets(pipeline):
    pipeline.options["commit"] = CommitPolicy(max_failure_rate=1)
    run = pipeline.run(buckets=("001", "001"))
    assert run.check["mode"] == "hold"
    assert run.check["reason"].endswith("Run the buckets 000, 002...003.")
    assert pipeline.table is None
    assert pipeline.run(["buckets", "gate"]).check["mode"] == "all"
    assert pipeline.provider.stats.requests == 20


@pytest.mark.slow
def test_a_job_publishes_its_own_plan_though_the_source_has_changed(pipeline):
    pipeline.run("plan", tags=job("a"))
    pipeline.source = tickets(30)
    pipeline.run("plan", tags=job("b"))
    assert pipeline.run(["buckets", "gate"], tags=job("a")).sent == len(pipeline.table) == 20
    assert pipeline.run(["buckets", "gate"]).sent == 10
    assert len(pipeline.table) == 30


def test_a_plan_older_than_the_published_one_is_neither_sent_nor_published(pipeline):
    pipeline.run("plan", tags=job("old"))
    pipeline.source = tickets(5, start=100)
    pipeline.run()
    late = pipeline.run(["buckets", "gate"], tags=job("old"))
    assert (late.sent, late.check["mode"], len(pipeline.table)) == (0, "hold", 5)
    assert "older" in late.check["reason"]


@pytest.mark.slow
def test_an_older_job_with_the_same_rows_still_publishes(pipeline):
    pipeline.run("plan", tags=job("old"))
    pipeline.run()
    assert pipeline.run(["buckets", "gate"], tags=job("old")).check["mode"] == "all"


def test_a_plan_of_another_definition_is_neither_sent_nor_published(pipeline):
    pipeline.run("plan")
    buckets = pipeline.run("buckets", prompt="Label {text}")
    assert (buckets.sent, "another definition" in buckets.error) == (0, True)
    pipeline.run("buckets")
    assert "another definition" in pipeline.run("gate", prompt="Label {text}").check["reason"]
    assert pipeline.table is None


def test_a_step_that_finds_no_plan_says_to_use_postgresql(pipeline):
    assert "PostgreSQL" in pipeline.run("buckets").error


def test_a_table_that_could_not_be_written_is_not_taken_as_published(pipeline):
    class Broken(dg.InMemoryIOManager):
        def handle_output(self, context, obj):
            if context.asset_key.path == ["triage"]:
                raise OSError

    files, pipeline.io_manager = pipeline.io_manager, Broken()
    assert not pipeline.run().success
    pipeline.io_manager = files
    run = pipeline.run("gate")
    assert (run.check["new"], run.sent, len(pipeline.table)) == (20, 0, 20)


@pytest.mark.slow
@pytest.mark.parametrize(("retry_tags", "sent"), [({"dagster/retry_number": "1"}, 0), ({}, 1)])
def test_an_automatic_retry_is_the_same_job_and_a_reexecution_by_hand_is_not(
    pipeline, provider, retry_tags, sent
):
    reject(provider, 1)
    first = pipeline.run().result.run_id
    tags = {"dagster/parent_run_id": first, "dagster/root_run_id": first, **retry_tags}
    assert pipeline.run(["buckets", "gate"], tags=tags).sent == sent
