"""`python -m benchmarks.features [FEATURE ...]`: what each option and command costs, small and large.

All run in this one process, after its imports. Batches have four buckets, on an instance in memory.
"""

import io
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import click
import dagster as dg
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from benchmarks import inputs, server
from benchmarks.contenders.task import API_KEY, PROMPT
from benchmarks.scenarios import Entry
from perf_dagster import (
    Accuracy,
    BatchResource,
    Distill,
    Drift,
    Escalate,
    LLMBatch,
    OpenAIProvider,
    cli,
    llm_batch,
)

LABELLED_ROWS = 100


class Triage(BaseModel):
    team: Literal[server.TEAMS]  # type: ignore[valid-type]


def tickets(rows: int) -> pd.DataFrame:
    frame = pa.concat_tables(inputs.blocks(range(rows), Entry.row_bytes)).to_pandas()
    frame["true_team"] = [server.TEAMS[id % len(server.TEAMS)] for id in frame["id"]]
    return frame.assign(text=frame["text"] + " " + frame["true_team"])


@dataclass(frozen=True)
class Trial:
    rows: pd.DataFrame
    folder: Path
    llm: OpenAIProvider

    @property
    def store_url(self) -> str:
        return f"sqlite:///{self.folder}/store.db"

    def batch(self, **options: Any) -> LLMBatch:
        usual = {"key": "id", "prompt": PROMPT, "model": "gpt-4o-mini", "output": Triage, "buckets": 4}
        return llm_batch("triage", **usual | options)

    def materialize(self, **options: Any) -> None:
        source = dg.asset(name="tickets")(lambda: self.rows)
        resources = {"batch": BatchResource(store_url=self.store_url), "llm": self.llm}
        assets = [source, *self.batch(source=source, **options).assets]
        dg.materialize(assets, resources=resources | {"io_manager": dg.InMemoryIOManager()})

    def compare(self) -> None:
        variants = {"short": {"prompt": "{text}"}, "dear": {"model": "gpt-4o"}}
        store, third = BatchResource(store_url=self.store_url), self.rows[::3]
        self.batch().compare(third, variants, truth={"team": "true_team"}, llm=self.llm, store=store)

    def command(self, *words: str) -> None:
        cli.main(words, standalone_mode=False)

    def command_on_store(self, *words: str) -> None:
        self.command(*words, f"--store-url={self.store_url}")


def _never_shrinks(table: pd.DataFrame, previous: pd.DataFrame | None) -> bool:
    return previous is None or len(table) >= len(previous)


def _checks(trial: Trial) -> None:
    accuracy = Accuracy(trial.rows[:LABELLED_ROWS], {"team": "true_team"}, at_least=0.9)
    trial.materialize(checks=[accuracy, Drift("team", at_most=0.2), _never_shrinks])


Action = Callable[[Trial], None]
ON_AN_EMPTY_STORE: dict[str, Action] = {
    "first-run": Trial.materialize,
    "pack": lambda trial: trial.materialize(pack=20),
    "escalate": lambda trial: trial.materialize(
        escalate=Escalate("gpt-4o", when=lambda answer: answer.team == server.TEAMS[0])
    ),
    "distill": lambda trial: trial.materialize(distill=Distill()),
    "compare": Trial.compare,
}
# All but the last hundredth of the rows are published.
ON_A_FULL_STORE: dict[str, Action] = {
    "rerun": Trial.materialize,
    "checks": _checks,
    "corrections": lambda trial: trial.materialize(
        corrections=trial.rows[::100][["id"]].assign(team=server.TEAMS[1])
    ),
    "keep": lambda trial: trial.materialize(prompt="Route: {text}", on_change="keep"),
    "export": lambda trial: trial.command_on_store("export", "triage", f"{trial.folder}/triage.parquet"),
    "forget": lambda trial: trial.command_on_store("forget", "triage", "--key=7"),
    "copy": lambda trial: trial.command("copy", trial.store_url, f"sqlite:///{trial.folder}/copy.db"),
    "spend": lambda trial: trial.command_on_store("spend"),
}
FEATURES = ON_AN_EMPTY_STORE | ON_A_FULL_STORE


def measure(action: Action, trial: Trial) -> str:
    billed = server.stats(trial.llm.base_url)["billed"]
    started, cpu_s = time.perf_counter(), time.process_time()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        action(trial)
    wall_s, cpu_s = time.perf_counter() - started, time.process_time() - cpu_s
    return f"{wall_s:.2f} | {cpu_s:.2f} | {server.stats(trial.llm.base_url)['billed'] - billed:,}"


@click.command()
@click.argument("names", metavar="[FEATURE]...", nargs=-1, type=click.Choice(list(FEATURES)))
@click.option("--rows", "sizes", multiple=True, default=[200, 50_000], type=click.IntRange(200))
def main(names: tuple[str, ...], sizes: tuple[int, ...]) -> None:
    """Time these features, or all of them."""
    click.echo("| Feature | Rows | Wall s | CPU s | Rows billed |\n| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as root, server.serve(Entry(kind="labels")) as base_url:
        llm = OpenAIProvider(base_url=base_url, api_key=API_KEY)
        for size in sizes:
            rows, full = tickets(size), Path(root, str(size))
            if not set(names or FEATURES).isdisjoint(ON_A_FULL_STORE):
                measure(Trial.materialize, Trial(rows[: size * 99 // 100], full, llm))
            for name in names or FEATURES:
                trial = Trial(rows, Path(root, f"{name}-{size}"), llm)
                if name in ON_A_FULL_STORE:
                    shutil.copytree(full, trial.folder)
                click.echo(f"| {name} | {size:,} | {measure(FEATURES[name], trial)} |")


if __name__ == "__main__":
    main()
