"""The same imports, then perf_dagster's names, which is also timed by itself."""

import time
from pathlib import Path

import benchmarks.contenders.import_base  # noqa: F401
from benchmarks.contenders.task import NOTES_FILE, Task

started = time.perf_counter()
from perf_dagster import BatchResource, OpenAIProvider, llm_batch  # noqa: E402, F401

seconds = time.perf_counter() - started
Path(Task.from_command_line().folder, NOTES_FILE).write_text(f"the import itself {seconds:.3f} s")
