"""lm-deluge on uvloop, with its rate limits lifted and no progress bar. `--store-url` turns its cache on."""

import os

import uvloop
from lm_deluge import LLMClient
from lm_deluge.cache import SqliteCache
from lm_deluge.models import register_model

from benchmarks.contenders.task import API_KEY, TIMEOUT_S, Task

UNLIMITED = 10**12

task = Task.from_command_line()
os.environ["BENCHMARK_API_KEY"] = API_KEY
register_model("simulated", task.model, task.base_url, "BENCHMARK_API_KEY", input_cost=0.15, output_cost=0.6)
client = LLMClient(
    "simulated",
    max_requests_per_minute=UNLIMITED,
    max_tokens_per_minute=UNLIMITED,
    max_concurrent_requests=task.concurrency,
    request_timeout=TIMEOUT_S,
    cache=SqliteCache(task.store_url.removeprefix("sqlite:///")) if task.store_url else None,
)
task.hand_in(
    uvloop.run(
        client.process_prompts_async(list(task.prompts()), return_completions_only=True, show_progress=False)
    )
)
