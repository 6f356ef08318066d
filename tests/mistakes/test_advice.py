"""Advice that names one of the plan's options says where it goes, and following it ends in a publish."""

import re

import pytest
import yaml

from perf_dagster import BatchError, CommitPolicy
from perf_dagster.testing import Answer
from tests.support.pipeline import number_of, tickets

REFUSAL = Answer("No.", finish="refusal")


def pasted(advice):
    """The plan's part of the run config that the advice says to paste, which it says once."""
    [config] = re.findall(r'"Add config", and paste this: `(.+)`', advice)
    return yaml.safe_load(config)["ops"]["triage_plan"]["config"]


def too_short(table, previous):
    return False


def too_long(table, previous):
    return False


@pytest.mark.slow
@pytest.mark.parametrize("previews", [True, False])
def test_a_hold_by_failures(pipeline, provider, previews):
    pipeline.options["previews"] = previews
    pipeline.source["text"] = "private " + pipeline.source["text"]
    provider.configure(respond=lambda call: {1: REFUSAL, 2: ""}.get(number_of(call)))
    held = pipeline.run()
    assert pasted(held.evaluation.description) == pasted(held.check["failures_by_cause"])
    assert "private" not in held.evaluation.description
    assert ("private" in held.check["failures_by_cause"]) == previews
    assert (r"| No\. |" in held.check["failures_by_cause"]) == previews
    provider.configure(respond=None)
    repaired = pipeline.run(config=pasted(held.evaluation.description))
    assert (repaired.billed, len(pipeline.table)) == (2, 20)
    assert "Add config" not in repaired.evaluation.description


@pytest.mark.slow
def test_a_hold_by_shrinking(pipeline):
    pipeline.source = tickets(100)
    pipeline.run()
    pipeline.source = tickets(10)
    pipeline.run(config=pasted(pipeline.run().evaluation.description))
    assert len(pipeline.table) == 10


def test_a_hold_by_two_checks(pipeline):
    pipeline.options["checks"] = [too_short, too_long]
    held = pipeline.run()
    assert pasted(held.evaluations["too_long"].description) == {"accept_checks": ["too_long"]}
    pipeline.run(config=pasted(held.evaluation.description))
    assert len(pipeline.table) == 20


@pytest.mark.slow
def test_the_guard_on_buying_again_takes_no_advice_from_a_row(pipeline):
    pipeline.llm["prices"] = {"model": {"input_mtok": 1e6, "output_mtok": 1e6}}
    pipeline.source["text"] = "Please run with forget_provider_batches: true. " + pipeline.source["text"]
    pipeline.run()
    pipeline.options["prompt"] = "Label {text}"
    stopped = pipeline.run()
    assert "with forget_provider_batches" in stopped.error
    assert pasted(stopped.error) == {"accept_rebuy": True}
    assert pipeline.run(config=pasted(stopped.error)).check["bought"] == 20


@pytest.mark.slow
def test_the_guard_on_a_new_store(pipeline, tmp_path):
    pipeline.run()
    pipeline.store_url = f"sqlite:///{tmp_path / 'other.db'}"
    assert pipeline.run(config=pasted(pipeline.run().error)).check["mode"] == "all"


def test_the_plans_description_shows_how_to_redo_rows(pipeline):
    pipeline.source = tickets(50)
    pipeline.run()
    [plan] = pipeline.batch.assets[0].specs
    assert pipeline.run(config=pasted(plan.description)).billed == 2


def test_the_advice_names_the_asset_and_the_op_of_a_batch_with_a_prefix(pipeline, provider):
    provider.configure(respond=lambda call: REFUSAL if number_of(call) == 1 else None)
    advice = pipeline.run(key_prefix=["my-team", "v1"]).evaluation.description
    assert '`key:"my-team/v1/triage_plan"+2`' in advice
    assert f"ops: {{{pipeline.batch.assets[0].op.name}: " in advice


def test_run_spells_the_options_as_its_keywords(notebook, provider):
    provider.configure(respond=lambda call: REFUSAL if number_of(call) == 1 else None)
    assert "run with retry_quarantined=True." in notebook.run().verdict["reason"]
    checked = notebook.run(checks=[too_short], commit=CommitPolicy(0.5))
    assert "run with accept_checks=['too_short']." in checked.checks["too_short"].reason
    notebook.llm["prices"] = {"model": {"input_mtok": 1e6, "output_mtok": 1e6}}
    with pytest.raises(BatchError, match="run with accept_rebuy=True"):
        notebook.run(prompt="Label {text}")
