"""perf_dagster, launched as a schedule launches it: one run over 256 partitions, on an on-disk instance.

To profile it, give `python -m benchmarks` the option `--under "py-spy record -o profile.svg --"`. Or start
`python -m perf_dagster.testing --latency-s 0.01` and run, with any file that has `id` and `text`:

    python -m benchmarks.contenders.ours --base-url URL --input rows.parquet --folder /tmp/run
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import dagster as dg
import pandas as pd

from benchmarks.contenders import launch
from benchmarks.contenders.batch import batch_of, provider_of, read_frame, store_of
from benchmarks.contenders.task import Task
from perf_dagster import SqlQuery


def build_job(options: dict[str, Any]) -> dg.JobDefinition:
    task = Task(**options)

    @dg.asset
    def tickets() -> pd.DataFrame:
        return read_frame(task)

    if task.source == "dataframe":
        assets = [tickets, *batch_of(task, tickets).assets]
    elif task.source == "sql":
        query = SqlQuery(task.warehouse_url, "select id, text, updated_at from tickets", cursor="updated_at")
        assets = [*batch_of(task, query).assets]
    else:
        assets = [*batch_of(task, Path(task.input)).assets]
    return launch.job_of(task, assets, {"batch": store_of(task), "llm": provider_of(task)})


if __name__ == "__main__":
    task = Task.from_command_line()
    if task.executor == "in_process":
        launch.run(task, build_job(asdict(task)))
    else:
        launch.run(
            task, dg.build_reconstructable_job("benchmarks.contenders.ours", "build_job", (asdict(task),))
        )
