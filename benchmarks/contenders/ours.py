"""perf_dagster, launched as a schedule launches it: one run over 256 partitions, on an on-disk instance.

To profile it, give `python -m benchmarks` the option `--under "py-spy record -o profile.svg --"`. Or start
`python -m perf_dagster.testing --latency-s 0.01` and run, with any file that has `id` and `text`:

    python -m benchmarks.contenders.ours --base-url URL --input rows.parquet --folder /tmp/run
"""

from dataclasses import asdict
from glob import glob
from pathlib import Path
from typing import Any, Literal

import dagster as dg
import pandas as pd
from pydantic import BaseModel, Field

from benchmarks.contenders import launch
from benchmarks.contenders.task import API_KEY, PROMPT, Task
from perf_dagster import AnthropicProvider, BatchResource, OpenAIProvider, embedding_batch, llm_batch


class Triage(BaseModel):
    category: Literal["billing", "bug", "account", "other"]
    urgency: int = Field(ge=1, le=5)
    summary: str


def build_job(options: dict[str, Any]) -> dg.JobDefinition:
    task = Task(**options)

    @dg.asset
    def tickets() -> pd.DataFrame:
        return pd.read_parquet(sorted(glob(task.input)))

    shared: dict[str, Any] = {
        "source": tickets if task.source == "dataframe" else Path(task.input),
        "key": "id",
        "model": task.model,
        "workers": task.workers,
        "delivery": task.delivery,
        "destination": Path(task.folder, "triage.parquet") if task.destination == "parquet" else None,
    }
    if task.kind == "embeddings":
        batch = embedding_batch("triage", text=PROMPT, **shared)
    else:
        output = Triage if task.kind == "structured" else None
        cap = 1024 if task.kind == "messages" else None
        batch = llm_batch("triage", prompt=PROMPT, output=output, max_output_tokens=cap, **shared)
    store = BatchResource(store_url=task.store_url or f"sqlite:///{task.folder}/store/store.db")
    assets = [tickets, *batch.assets] if task.source == "dataframe" else batch.assets
    return launch.job_of(task, assets, {"batch": store, "llm": _provider(task)})


def _provider(task: Task) -> AnthropicProvider | OpenAIProvider:
    options: dict[str, Any] = {
        "api_key": API_KEY,
        "max_concurrency": task.concurrency,
        "poll_interval_s": 0.2,
    }
    if task.kind == "messages":
        return AnthropicProvider(base_url=task.base_url.removesuffix("/v1"), **options)
    api: Literal["chat", "responses"] = "responses" if task.kind == "responses" else "chat"
    return OpenAIProvider(base_url=task.base_url, api=api, **options)


if __name__ == "__main__":
    task = Task.from_command_line()
    if task.executor == "in_process":
        launch.run(task, build_job(asdict(task)))
    else:
        launch.run(
            task, dg.build_reconstructable_job("benchmarks.contenders.ours", "build_job", (asdict(task),))
        )
