"""Runs one entry as a whole process, against a fresh server and an empty store, and checks its work."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path

from benchmarks import checks, server, warehouse
from benchmarks.contenders.task import NOTES_FILE, Task
from benchmarks.environments import python_of
from benchmarks.inputs import input_file
from benchmarks.scenarios import CONTENDERS, Entry

ROOT = Path(__file__).parents[1]
LOG_LINES_SHOWN = 30


@dataclass(frozen=True)
class Figures:
    label: str
    rows: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    notes: str


@dataclass(frozen=True)
class Bench:
    data: Path
    nights: int
    under: Sequence[str] = ()  # a profiler's command

    def measure(self, entry: Entry) -> Iterator[Figures]:
        """The first run, then one for each night if the entry has new rows."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.data, prefix="run-")))
            task = _task(entry, folder, stack)
            parts: list[range] = []
            if entry.past_rows:
                parts.append(range(entry.rows))
                self._add_rows(entry, task, parts)
                self._run(entry, task)
                warehouse.add_past(task.warehouse_url, entry.past_rows)
            for night in range(1 + (self.nights if entry.new_rows else 0)):
                start = parts[-1].stop if parts else 0
                parts.append(range(start, start + (entry.new_rows if night else entry.rows)))
                self._add_rows(entry, task, parts)
                used = self._run(entry, task)
                rows = parts[-1].stop
                if CONTENDERS[entry.contender].answers:
                    checks.check_bill(server.stats(task.base_url), rows)
                    checks.check_answers(entry, task, parts)
                label = f"{entry.label}, night {night}" if night else entry.label
                yield Figures(label, entry.rows if entry.past_rows else rows, notes=_notes(folder), **used)

    def _add_rows(self, entry: Entry, task: Task, parts: Sequence[range]) -> None:
        """The last part's."""
        if entry.source == "sql":
            warehouse.add_tickets(task.warehouse_url, parts[-1], entry.row_bytes)
            return
        file = input_file(self.data / "inputs", parts[-1], entry.row_bytes, _suffix(entry), entry.keep_bytes)
        Path(task.folder, f"rows-{len(parts) - 1:04d}{file.suffix}").hardlink_to(file)

    def _run(self, entry: Entry, task: Task) -> dict[str, float]:
        contender, log = CONTENDERS[entry.contender], Path(task.folder, "log.txt")
        program = [str(python_of(contender.environment)), "-m", f"benchmarks.contenders.{contender.module}"]
        meter = subprocess.run(
            [sys.executable, "-m", "benchmarks.meter", log, *self.under, *program, *task.command_line()],
            cwd=ROOT,
            env=os.environ | {"DAGSTER_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "no_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
        )
        if meter.returncode:
            print(*log.read_text().splitlines()[-LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)
            raise checks.InvalidRunError("it exited with an error")
        used: dict[str, float] = json.loads(meter.stdout)
        return used


def _task(entry: Entry, folder: Path, stack: ExitStack) -> Task:
    store_url = postgres_url = ""
    if entry.store == "postgres" or entry.source == "sql":
        from tests.support.postgres import Postgres

        postgres_url = stack.enter_context(Postgres()).new_database("benchmark")
    if entry.store == "postgres":
        store_url = postgres_url
    elif entry.contender == "lm-deluge-cache":
        (folder / "store").mkdir()
        store_url = f"sqlite:///{folder}/store/cache.db"
    return Task(
        base_url=stack.enter_context(server.serve(entry)),
        input=f"{folder}/rows-{'*' if entry.new_rows else '0000'}.{_suffix(entry)}",
        folder=str(folder),
        store_url=store_url,
        warehouse_url=postgres_url,
        **{field.name: getattr(entry, field.name) for field in fields(Task) if hasattr(entry, field.name)},
    )


def _suffix(entry: Entry) -> str:
    """Peers read JSON Lines, so that they need not import pandas or pyarrow."""
    if not CONTENDERS[entry.contender].reads_tables:
        return "jsonl"
    return "parquet" if entry.source == "dataframe" else entry.source


def _notes(folder: Path) -> str:
    notes = [file.read_text() for file in folder.glob(NOTES_FILE)]
    if store_bytes := sum(file.stat().st_size for file in folder.glob("store/*")):
        notes.append(f"store {store_bytes / 1e6:,.2f} MB")
    return ", ".join(notes)
