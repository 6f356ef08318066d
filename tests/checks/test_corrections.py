import json

import dagster as dg
import pandas as pd
import pytest
from click.testing import CliRunner
from pydantic import model_validator

from perf_dagster import Accuracy, BatchError
from perf_dagster.cli import main
from perf_dagster.testing import Error
from tests.checks.teams import BAD, TRUTH, Triage, answer, labelled
from tests.support.pipeline import QUIET, number_of, tickets

FIXES = pd.DataFrame({"id": [1, 2], "team": ["sales", None], "urgent": [True, True]})


def rows(table):
    return list(table[["id", "team", "urgent", "_model"]].itertuples(index=False, name=None))


@pytest.mark.slow
def test_a_correction_survives_reruns_a_new_prompt_and_prune_and_is_exported(pipeline, store_url, tmp_path):
    def cli(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--store-url", store_url])
        assert result.exit_code == 0, result.output

    FIXES.to_csv(tmp_path / "fixes.csv", index=False)
    pipeline.store_url, pipeline.source = store_url, tickets(3)
    pipeline.options["corrections"] = tmp_path / "fixes.csv"
    first = pipeline.run()
    assert (first.billed, first.plan["corrected"], first.check["ok"]) == (2, 2, 3)
    expected = [
        (0, "billing", False, "model"),
        (1, "sales", True, "correction"),
        (2, "sales", True, "correction"),
    ]
    assert rows(pipeline.table) == expected
    assert (pipeline.run().billed, rows(pipeline.table)) == (0, expected)

    expected[2] = (2, "billing", True, "correction")
    assert (pipeline.run(prompt=BAD).billed, rows(pipeline.table)) == (2, expected)
    cli("prune", "triage", "--yes", "--older-than", "0")
    assert (pipeline.run(prompt=BAD).billed, rows(pipeline.table)) == (0, expected)
    cli("export", "triage", tmp_path / "out.jsonl")
    assert rows(pd.read_json(tmp_path / "out.jsonl", lines=True)) == expected
    cli("export", "triage", tmp_path / "raw.jsonl", "--raw")
    raw = pd.read_json(tmp_path / "raw.jsonl", lines=True)
    assert [(id, json.loads(reply)["urgent"]) for id, reply in raw[["id", "answer"]].values] == [
        (0, False),
        (2, False),
    ]


@pytest.mark.parametrize("options", [{}, {"dedupe": True, "on_change": "keep"}, {"delivery": "batch_api"}])
def test_a_withdrawn_correction_gives_the_answer_back_for_free(notebook, provider, options):
    plain = notebook.run(tickets(3), **options).table
    assert rows(notebook.run(tickets(3), corrections=FIXES, **options).table)[1] == (
        1,
        "sales",
        True,
        "correction",
    )
    assert notebook.run(tickets(3), corrections=FIXES[:0], **options).table.equals(plain)
    assert provider.stats.billed == 3


def test_corrections_win_over_failures(notebook, provider):
    replies = {1: Error(400, "No."), 2: json.dumps({"team": "legal", "urgent": True}), 3: Error(400, "No.")}
    provider.configure(respond=lambda call: replies.get(number_of(call)) or answer(call))
    source = tickets(5).replace({"ticket 4": ""})
    assert len(notebook.run(source).failures) == 4
    fixes = pd.DataFrame({"id": [1, 2, 3, 4], "team": "tech", "urgent": [False, None, None, False]})
    result = notebook.run(source, corrections=fixes)
    assert [row[:3] for row in rows(result.table)[1:]] == [
        (1, "tech", False),
        (2, "tech", True),
        (4, "tech", False),
    ]
    assert list(result.failures["id"]) == [3]
    assert (result.verdict["ok"], result.verdict["permanent"]) == (4, 1)


def test_a_correction_that_contradicts_the_rest_of_its_answer_fails_its_row(notebook):
    class Strict(Triage):
        @model_validator(mode="after")
        def sales_can_wait(self):
            assert not (self.urgent and self.team == "sales"), "sales can wait"
            return self

    [failure] = notebook.run(tickets(3), output=Strict, corrections=FIXES[1:]).failures.itertuples()
    assert (failure.id, failure.cause) == (2, "invalid correction")
    assert "sales can wait" in failure.message


def test_an_unknown_key_is_named_for_free_but_a_row_may_leave_the_source(notebook, provider):
    with pytest.raises(BatchError, match="row 2: the source has no row with the key 2"):
        notebook.run(tickets(2), corrections=FIXES)
    assert provider.stats.requests == 0
    notebook.run(tickets(3), corrections=FIXES)
    assert len(notebook.run(tickets(3, start=10), corrections=FIXES).table) == 3


def test_an_asset_corrects_every_partition(pipeline):
    @dg.asset
    def fixes():
        return FIXES

    pipeline.more_assets, pipeline.source = [fixes], tickets(2)
    assets, resources = pipeline.definitions(
        partitions_def=dg.DailyPartitionsDefinition("2026-01-01"), corrections=fixes
    )
    definitions = dg.Definitions(assets, jobs=[pipeline.batch.schedule("0 2 * * *").job], resources=resources)
    result = definitions.resolve_job_def("triage_schedule_job").execute_in_process(
        QUIET, partition_key="2026-01-01"
    )
    assert rows(result.output_for_node("triage", "result"))[1] == (1, "sales", True, "correction")


def test_corrections_never_count_towards_accuracy(notebook):
    gold = labelled(40, start=0)
    fixes = gold.rename(columns={"true_team": "team"}).assign(urgent=False)
    result = notebook.run(
        tickets(40), prompt=BAD, corrections=fixes, checks=[Accuracy(gold, TRUTH, at_least=0.9)]
    )
    assert (result.checks["accuracy"].metadata["right"], result.verdict["mode"]) == (14, "hold")
