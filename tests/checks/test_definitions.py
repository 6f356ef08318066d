"""Checks in YAML, in the example, and under Dagster's automation."""

import re
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster.components.testing import create_defs_folder_sandbox

from perf_dagster import Accuracy, BatchError, BatchResource, LLMBatchComponent
from perf_dagster.example.definitions import defs
from tests.checks.teams import BAD, GOOD, TEAMS, TRUTH, answer, labelled
from tests.support.pipeline import QUIET, tickets

SOURCES = [
    dg.asset(name="tickets")(lambda: tickets(3)),
    dg.asset(name="labelled_tickets")(lambda: labelled(30)),
]


def test_the_manuals_yaml_runs(provider, sqlite_url):
    [block] = re.findall(
        r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/checks.md").read_text(), re.DOTALL
    )
    attributes = yaml.safe_load(block) | {
        "name": "triage",
        "source": "tickets",
        "key": "id",
        "prompt": GOOD,
        "model": "model",
        "buckets": 1,
        "output": {"team": {"enum": list(TEAMS)}},
        "provider": {"type": "openai", "base_url": provider.base_url},
        "store": {"url": sqlite_url},
    }
    provider.configure(respond=answer)
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.scaffold_component(
            LLMBatchComponent,
            defs_yaml_contents={"type": "perf_dagster.LLMBatchComponent", "attributes": attributes},
        )
        (folder / "fixes.csv").write_text("id,team\n0,sales\n")
        with sandbox.load_component_and_build_defs(folder) as (_, loaded):
            result = dg.materialize_to_memory(
                [*SOURCES, *loaded.assets], resources=loaded.resources, run_config=QUIET
            )
    assert {each.check_name: each.passed for each in result.get_asset_check_evaluations()} == dict.fromkeys(
        ["accuracy", "drift_team", "commit"], True
    )
    assert list(result.output_for_node("triage")["team"]) == ["sales", "tech", "sales"]


def test_an_entry_of_checks_is_one_check():
    with pytest.raises(BatchError, match="one accuracy or one drift"):
        LLMBatchComponent.resolve_from_yaml("{name: a, source: b, prompt: '{c}', checks: [{}]}").build_defs(
            None
        )


@pytest.mark.slow
def test_the_examples_bad_prompt_buys_only_the_labelled_rows(sqlite_url):
    result = defs.resolve_job_def("see_a_bad_prompt").execute_in_process(
        QUIET, resources={"batch": BatchResource(store_url=sqlite_url)}, raise_on_error=False
    )
    accuracy, commit = result.get_asset_check_evaluations()
    assert (accuracy.passed, commit.metadata["bought"].value, commit.metadata["pending"].value) == (
        False,
        200,
        800,
    )


@pytest.mark.slow
def test_an_eager_asset_downstream_is_not_asked_for_after_a_failed_check(pipeline):
    @dg.asset(deps=["triage"], automation_condition=dg.AutomationCondition.eager())
    def eager() -> None:
        pass

    def requested(cursor):
        assets, resources = pipeline.definitions()
        definitions = dg.Definitions([*assets, eager], resources=resources)
        return dg.evaluate_automation_conditions(definitions, pipeline.instance, cursor=cursor)

    pipeline.options["checks"] = [Accuracy(labelled(30), TRUTH, at_least=0.9)]
    pipeline.run()
    before = requested(None)
    pipeline.run(prompt=BAD)
    after_a_hold = requested(before.cursor)
    pipeline.run()
    assert (after_a_hold.total_requested, requested(after_a_hold.cursor).total_requested) == (0, 1)
