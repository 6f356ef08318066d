"""perf_dagster through `LLMBatch.run`, as in a script: the same engine and store, with no Dagster run."""

import time
from pathlib import Path

from benchmarks.contenders.batch import batch_of, provider_of, read_frame, store_of
from benchmarks.contenders.task import NOTES_FILE, Task

task = Task.from_command_line()
source = read_frame(task) if task.source == "dataframe" else Path(task.input)
started = time.perf_counter()
table = batch_of(task).run(source, llm=provider_of(task), store=store_of(task)).table
Path(task.folder, NOTES_FILE).write_text(f"run() itself {time.perf_counter() - started:.2f} s")
if task.kind == "embeddings":
    task.hand_in(table["embedding"].list[0])
else:
    task.hand_in(table[task.answer_column].tolist())
