"""Mistakes are free, and their messages name the cause."""

from datetime import timedelta
from typing import Any

import dagster as dg
import pytest
from pydantic import BaseModel

from perf_dagster import BatchError, llm_batch
from tests.support.pipeline import tickets


class Open(BaseModel):
    extras: dict[str, Any]


class Clashing(BaseModel):
    Text: str


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (tickets(3), {"prompt": "{txet}"}, ["txet", "text"]),
        (tickets(3), {"key": "ticket"}, ["ticket"]),
        (tickets(3), {"keep": ["customer"]}, ["customer"]),
        (tickets(3).assign(id=[1, None, 2]), {}, ["id", "2"]),
        (tickets(3).assign(id=[7, "8", "7"]), {}, ["'id'", "'7' (rows 1, 3)"]),
        (tickets(3), {"output": Open}, ["extras"]),
        (tickets(3), {"output": Clashing, "keep": True}, ["'text'", "'Text'"]),
        (tickets(3), {"prompt": lambda row: 1 / 0}, ["every one", "ZeroDivisionError", "'0'"]),
        (tickets(3), {"model": None}, ["No model"]),
        (tickets(3), {"params": {"stream": True}}, ["stream"]),
    ],
)
def test_the_plan_stops_on_bad_input(pipeline, source, options, words):
    pipeline.source = source
    run = pipeline.run(**options)
    assert (run.sent, run.materializations("triage_plan")) == (0, [])
    assert [word for word in words if word not in run.error] == [], run.error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prompt": "Classify {text"}, "prompt"),
        ({"buckets": 0}, "buckets"),
        ({"workers": 9, "buckets": 4}, "workers"),
        ({"wait_budget": 600}, "wait_budget"),
        ({"wait_budget": None}, "wait_budget"),
        ({"window": timedelta(0)}, "window"),
        ({"max_cost_usd": -1}, "max_cost_usd"),
        ({"delivery": "batch"}, "batch_api"),
        ({"params": {"at": object()}}, "JSON"),
        ({"output": dict}, "pydantic"),
        ({"source": "tickets.csv"}, "Path"),
        ({"source": "tickets.xls"}, "Path"),
        ({"source": tickets(1)}, "DataFrame"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_definition_is_refused_as_it_is_made(options, words):
    with pytest.raises(BatchError, match=words):
        llm_batch("triage", **{"source": "tickets", "prompt": "{text}", **options})


@pytest.mark.slow
def test_another_store_stops_the_plan_until_it_is_accepted(pipeline, tmp_path):
    pipeline.run()
    pipeline.store_url = f"sqlite:///{tmp_path}/fresh-pod.db"
    for _ in range(2):
        stopped = pipeline.run()
        assert (stopped.sent, "accept_new_store" in stopped.error) == (0, True)
    assert pipeline.run(config={"accept_new_store": True}).sent == 20
    assert pipeline.run().success


@pytest.mark.slow
def test_new_columns_stop_the_plan_unless_the_io_manager_writes_files(pipeline):
    class Database(dg.IOManager):
        def handle_output(self, context, obj):
            pass

        def load_input(self, context):
            raise NotImplementedError

    pipeline.run()
    assert pipeline.run(keep=True).success
    pipeline.io_manager = Database()
    assert "accept_new_columns" in pipeline.run().error
    assert pipeline.run(config={"accept_new_columns": True}).success
    assert pipeline.run().success
