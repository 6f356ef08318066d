"""Runs the example twice in this process, and tells what happened."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
import dagster as dg
import pandas as pd

from perf_dagster import BatchError, BatchResource
from perf_dagster.cli.terminal import say
from perf_dagster.example import definitions
from perf_dagster.example.provider import SIMULATED_NOTICE, real_provider, simulated_provider
from perf_dagster.example.tickets import TICKETS
from perf_dagster.results.amounts import dollars
from perf_dagster.store import Store

# Not the default store, which may hold the user's own batches.
STORE_FILE = ".perf_dagster/demo.db"
STORE_URL = f"sqlite:///{STORE_FILE}"
ROWS_SHOWN = 5
REDRAW_S = 0.1


def run_demo() -> None:
    provider = real_provider()
    say(SIMULATED_NOTICE if provider is None else f"Using the real model {provider.model}.")
    say()
    with _progress_bar(f"Triaging {TICKETS:,} support tickets"):
        first = _materialize()
    _report("First run", first)
    if _metadata(first, "triage_plan")["reused"]:
        say(f"  An earlier demo paid for those. To start afresh, delete {STORE_FILE}.")
    answers = first.output_for_node("triage").head(ROWS_SHOWN)
    _show("The first answers", answers[["ticket_id", "category", "urgent", "summary", "_cost_usd"]])
    _show("The downstream report", first.output_for_node("triage_report"))
    say()
    _report("Second run", _materialize())
    say()
    say(f"Look into the store with: perf-dagster status --store-url {STORE_URL}")


def _materialize() -> dg.ExecuteInProcessResult:
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        return dg.materialize_to_memory(
            definitions.assets,
            resources={
                "batch": BatchResource(store_url=STORE_URL),
                "llm": real_provider() or simulated_provider,
            },
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            raise_on_error=False,
        )


@contextmanager
def _progress_bar(label: str) -> Iterator[None]:
    done = threading.Event()
    with Store(STORE_URL) as store, click.progressbar(length=TICKETS, label=label, show_pos=True) as bar:
        answers = store.batch(definitions.BATCH_ID).answers
        began = store.db.clock()

        def follow() -> None:
            while not done.wait(REDRAW_S):
                bar.update(answers.count(bought_after=began) - bar.pos)

        follower = threading.Thread(target=follow)
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()
        bar.update(TICKETS - bar.pos)


def _report(title: str, result: dg.ExecuteInProcessResult) -> None:
    checks = result.get_asset_check_evaluations()
    if not checks:
        error = result.get_step_failure_events()[0].step_failure_data.error
        raise BatchError(f"{title} stopped. {error.message.strip() if error else ''}")
    plan = _metadata(result, "triage_plan")
    verdict: dict[str, Any] = {name: entry.value for name, entry in checks[0].metadata.items()}
    cost = dollars(verdict.get("cost_usd"))
    say(f"{title}: sent {plan['to_send']:,} rows for {cost}, and reused {plan['reused']:,} stored answers.")
    say(f"  Verdict: {verdict['mode']}. {verdict['reason']}")
    if not result.success:
        command = f"perf-dagster failures {definitions.BATCH_ID} --store-url {STORE_URL}"
        raise BatchError(f"The run failed. To see which rows failed and why: {command}")


def _metadata(result: dg.ExecuteInProcessResult, node: str) -> dict[str, Any]:
    [materialization] = result.asset_materializations_for_node(node)
    return {name: entry.value for name, entry in materialization.metadata.items()}


def _show(title: str, table: pd.DataFrame) -> None:
    say()
    say(f"{title}:")
    for line in table.to_string(index=False).split("\n"):
        say(f"  {line}")
