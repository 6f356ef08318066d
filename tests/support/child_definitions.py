"""What a child process runs. It is described in the environment, which Dagster's subprocesses inherit."""

import json
import os
import pkgutil
import sys
from datetime import timedelta
from typing import Literal

import dagster as dg
from pydantic import create_model

from perf_dagster import (
    AnthropicProvider,
    BatchResource,
    CommitPolicy,
    Distill,
    Escalate,
    OpenAIProvider,
    RetryBudget,
    llm_batch,
)
from tests.support.pipeline import PRICES, tickets

SPEC = json.loads(os.environ["TEST_BATCH"])

for name, value in SPEC["constants"].items():
    module, _, constant = name.rpartition(".")
    module = pkgutil.resolve_name(f"perf_dagster.{module}")
    assert hasattr(module, constant), name
    setattr(module, constant, value)


@dg.asset(name="tickets")
def source():
    return tickets(SPEC["rows"])


@dg.asset(deps=["triage"])
def report() -> None:
    pass


def _executor():
    if SPEC["executor"] == "celery":
        from dagster_celery import celery_executor

        return celery_executor.configured({"broker": SPEC["broker"], "backend": SPEC["broker"]})
    if SPEC["executor"] == "multiprocess":
        return dg.multiprocess_executor.configured({"max_concurrent": 8})
    return dg.in_process_executor


def label_model(labels):
    return create_model("Labels", **{name: (Literal[*choices], ...) for name, choices in labels.items()})


def job():
    options = {"key": "id", "prompt": "Classify {text}", "model": "model", "buckets": 8, **SPEC["options"]}
    builders = {"commit": CommitPolicy, "retries": RetryBudget, "wait_budget": timedelta}
    builders |= {"escalate": Escalate, "distill": Distill, "output": lambda **labels: label_model(labels)}
    for name, build in builders.items():
        if name in options:
            options[name] = build(**options[name])
    triage = llm_batch("triage", source=source, **options)
    provider = AnthropicProvider if SPEC["anthropic"] else OpenAIProvider
    resources = {
        "batch": BatchResource(store_url=SPEC["store_url"]),
        "llm": provider(**{"prices": PRICES, "poll_interval_s": 0.05, **SPEC["llm"]}),
        "io_manager": dg.FilesystemIOManager(base_dir=SPEC["tables"]),
    }
    everything = dg.define_asset_job("everything", executor_def=_executor())
    definitions = dg.Definitions(
        assets=[source, *triage.assets, report], jobs=[everything], resources=resources
    )
    return definitions.resolve_job_def("everything")


if __name__ == "__main__":
    from tests.support.child_definitions import job  # under a name that subprocesses can import

    config = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}
    config["ops"] = {"triage_plan": {"config": SPEC["config"]}}
    with dg.DagsterInstance.get() as instance:
        again = None
        if SPEC["reexecute"]:
            again = dg.ReexecutionOptions.from_failure(instance.get_runs()[0].run_id, instance)
        result = dg.execute_job(
            dg.reconstructable(job), instance, run_config=config, reexecution_options=again
        )
    sys.exit(0 if result.success else 1)
