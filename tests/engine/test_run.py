"""`LLMBatch.run`: the same engine and the same answers, with no Dagster run."""

import asyncio
import subprocess
import sys

import pytest
from jupyter_client.manager import run_kernel

from perf_dagster import BatchError, OpenAIProvider, embedding_batch, llm_batch
from perf_dagster.testing import Answer, default_answer
from tests.support.pipeline import number_of, tickets


@pytest.mark.slow
def test_what_a_notebook_buys_is_free_in_the_pipeline_and_the_other_way_round(notebook, pipeline):
    notebook.source = tickets(25)
    tried = notebook.run()
    assert "no plan" in pipeline.run("gate").check["reason"]
    pipeline.source = tickets(30)
    published = pipeline.run()
    assert (notebook.billed, published.billed) == (25, 5)
    assert tried.table.equals(pipeline.table[:25])
    assert tried.verdict.keys() == published.check.keys()

    notebook.source = tickets(2, start=28)
    assert (len(notebook.run().table), notebook.billed) == (2, 0)
    assert pipeline.run("gate").check["total"] == 30


def test_a_hold_still_gives_the_good_rows_and_takes_the_plans_config(notebook, provider):
    provider.configure(respond=lambda call: Answer("No.", finish="refusal") if number_of(call) == 3 else None)
    held = notebook.run()
    assert (held.verdict["mode"], len(held.table), list(held.failures["id"])) == ("hold", 19, [3])
    assert "20 bought, 0 reused" in repr(held)
    provider.configure(respond=None)
    assert (notebook.run({"retry_quarantined": True}).verdict["mode"], notebook.billed) == ("all", 1)


def test_it_reads_a_path_and_stores_its_answers_by_default(provider, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tickets(5).to_csv("in.csv", index=False)
    batch = embedding_batch("vectors", key="id", text="{text}", model="model")
    for source in ("in.csv", tmp_path / "in.csv"):
        assert len(batch.run(source, llm=OpenAIProvider(base_url=provider.base_url)).table["embedding"]) == 5
    assert provider.stats.billed == 5
    assert "5/5" in capsys.readouterr().err


def test_it_works_inside_a_running_event_loop(notebook):
    async def cell():
        return notebook.run()

    assert asyncio.run(cell()).table["answer"][0] == default_answer("Classify ticket 0")


def test_mistakes_are_named(notebook):
    with pytest.raises(BatchError, match="no `source`"):
        _ = llm_batch("triage", prompt="{text}").assets
    with pytest.raises(BatchError, match="redo must be a list"):
        notebook.run({"redo": "17"})
    with pytest.raises(BatchError, match="llm must be a provider"):
        llm_batch("triage", prompt="{text}").run(tickets(1), llm="gpt")


def test_held_runs_do_not_grow_the_store_by_a_plan_each(notebook, provider):
    notebook.publish()
    provider.configure(respond=lambda _: Answer("No.", finish="refusal"))
    for rows in range(21, 25):
        notebook.source = tickets(rows)
        assert notebook.publish().held
    with notebook.job() as job:
        assert [plan.rows for plan in job.plans.all()] == [24, 20]


@pytest.mark.slow
def test_the_policy_loads_no_dagster():
    code = "import sys, perf_dagster.policy, perf_dagster.engine.job; assert 'dagster' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_in_jupyter_it_shows_progress_and_keeps_its_answers_when_interrupted(provider, tmp_path):
    setup = f"""
import pandas as pd
from perf_dagster import OpenAIProvider, llm_batch
batch = llm_batch("triage", key="id", prompt="Classify {{text}}", model="model")
rows = pd.DataFrame({{"id": range(400), "text": [f"ticket {{id}}" for id in range(400)]}})
llm = OpenAIProvider(base_url={provider.base_url!r}, max_concurrency=8)
"""
    shown = []

    def show(message):
        shown.append(str(message["content"]))

    provider.configure(latency_s=0.2)
    with run_kernel(cwd=tmp_path) as kernel:
        assert kernel.execute_interactive(setup, timeout=120)["content"]["status"] == "ok"
        kernel.execute("batch.run(rows, llm=llm)")
        provider.wait_until(lambda stats: stats.billed >= 20)
        kernel.parent.interrupt_kernel()
        assert kernel.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        bought = provider.stats.billed
        provider.configure(latency_s=0)
        kernel.execute_interactive("batch.run(rows, llm=llm)", timeout=120, output_hook=show)
    assert (bought < 400, provider.stats.billed) == (True, 400)
    assert f"{400 - bought}/{400 - bought}" in "".join(shown)
    assert f"{400 - bought} bought, {bought} reused" in "".join(shown)


def test_a_script_that_imports_us_first_can_use_sqlite():
    """It fails only on a Python whose SQLite needs a newer C++ library than the system's, as conda's may."""
    code = (
        "from perf_dagster import SqlQuery; import sqlite3; print(sqlite3.connect(':memory:').total_changes)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0\n"
