"""Bespoke Curator on its OpenAI backend, with its rate limits lifted and its live display off."""

import os

from benchmarks.contenders.task import API_KEY, Task

UNLIMITED = 10**12

task = Task.from_command_line()
os.environ.update(
    CURATOR_CACHE_DIR=f"{task.folder}/cache",
    CURATOR_DISABLE_RICH_DISPLAY="1",
    CURATOR_VIEWER="false",
    TELEMETRY_ENABLED="false",
    HF_HOME=f"{task.folder}/huggingface",
    HF_HUB_OFFLINE="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)

# The imports read the settings above. The first points tiktoken at a bundled vocabulary, saving a download.
import litellm.litellm_core_utils.default_encoding  # noqa: E402, F401
from bespokelabs import curator  # noqa: E402

llm = curator.LLM(
    model_name=task.model,
    backend="openai",
    backend_params={
        "base_url": task.base_url,
        "api_key": API_KEY,
        "max_concurrent_requests": task.concurrency,
        "max_requests_per_minute": UNLIMITED,
        "max_tokens_per_minute": UNLIMITED,
    },
)
task.hand_in(llm(list(task.prompts())).dataset["response"])
