"""The batch and its resources, for the two contenders that are perf_dagster."""

from glob import glob
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, Field

from benchmarks.contenders.task import API_KEY, PROMPT, Task
from perf_dagster import (
    AnthropicProvider,
    BatchResource,
    LLMBatch,
    OpenAIProvider,
    SqlTable,
    embedding_batch,
    llm_batch,
)


class Triage(BaseModel):
    category: Literal["billing", "bug", "account", "other"]
    urgency: int = Field(ge=1, le=5)
    summary: str


def read_frame(task: Task) -> pd.DataFrame:
    return pd.read_parquet(sorted(glob(task.input)))


def batch_of(task: Task, source: Any = None) -> LLMBatch:
    shared: dict[str, Any] = {
        "source": source,
        "key": "id",
        "keep": ["page"] if task.keep_bytes else [],
        "model": task.model,
        "workers": task.workers,
        "delivery": task.delivery,
        "destination": Path(task.folder, "triage.parquet") if task.destination == "parquet" else None,
    }
    if task.destination == "sql":
        shared |= {"destination": SqlTable(task.warehouse_url, "triage"), "write": "upsert"}
    if task.kind == "embeddings":
        return embedding_batch("triage", text=PROMPT, **shared)
    output = Triage if task.kind == "structured" else None
    cap = 1024 if task.kind == "messages" else None
    return llm_batch("triage", prompt=PROMPT, output=output, max_output_tokens=cap, **shared)


def store_of(task: Task) -> BatchResource:
    return BatchResource(store_url=task.store_url or f"sqlite:///{task.folder}/store/store.db")


def provider_of(task: Task) -> AnthropicProvider | OpenAIProvider:
    options: dict[str, Any] = {
        "api_key": API_KEY,
        "max_concurrency": task.concurrency,
        "poll_interval_s": 0.2,
    }
    if task.kind == "messages":
        return AnthropicProvider(base_url=task.base_url.removesuffix("/v1"), **options)
    api: Literal["chat", "responses"] = "responses" if task.kind == "responses" else "chat"
    return OpenAIProvider(base_url=task.base_url, api=api, **options)
