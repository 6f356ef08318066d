"""Ondine, one row a request, with no rate limit and no progress display."""

import os

from benchmarks.contenders.task import API_KEY, PROMPT, Task

task = Task.from_command_line()
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", OPENAI_BASE_URL=task.base_url)

# The imports read the settings above. The first points tiktoken at a bundled vocabulary, saving a download.
import litellm.litellm_core_utils.default_encoding  # noqa: E402, F401
import pandas as pd  # noqa: E402
from ondine import PipelineBuilder  # noqa: E402

pipeline = (
    PipelineBuilder.create()
    .from_dataframe(pd.read_json(task.input, lines=True), input_columns=["text"], output_columns=["answer"])
    .with_prompt(PROMPT)
    .with_llm(task.model, provider="openai_compatible", base_url=task.base_url, api_key=API_KEY)
    .with_concurrency(task.concurrency)
    .with_checkpoint_dir(f"{task.folder}/checkpoints")
    .with_progress_mode("none")
    .build()
)
task.hand_in(pipeline.execute().to_pandas()["answer"])
