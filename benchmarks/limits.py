"""`python -m benchmarks.limits [CASE ...]`: how much of a rate limit a job with no settings uses."""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.contenders.task import Task
from benchmarks.inputs import input_file
from benchmarks.trials import ROOT
from perf_dagster.testing import SimulatedProvider

ROWS = 12_000
ROW_BYTES = 400
LATENCY_S = 0.3
# Either comes to about 200 rows a second. The limit on tokens counts the input.
PER_MINUTE = {"requests_per_minute": 12_000, "tokens_per_minute": 1_300_000}


@dataclass(frozen=True)
class Case:
    limit: str = "requests_per_minute"
    runs: int = 1
    halves: bool = False  # once half of the rows are billed


CASES = {
    "requests": Case(),
    "tokens": Case("tokens_per_minute"),
    "two-runs": Case(runs=2),
    "halved": Case(halves=True),
}


def measure(case: Case, *, stated: bool, folder: Path) -> tuple[float, float]:
    """The share of the allowance used from the first call to the last, and the share of calls refused."""
    limit = PER_MINUTE[case.limit]
    source = str(input_file(folder, range(ROWS), ROW_BYTES, "parquet"))
    settings = {case.limit: limit, "limit_headers": stated, "retry_after": stated}
    with SimulatedProvider(latency_s=LATENCY_S, **settings) as provider:
        store_url = f"sqlite:///{folder}/store.db"
        tasks = [
            Task(provider.base_url, source, f"{folder}/{run}", store_url=store_url)
            for run in range(case.runs)
        ]
        runs = [_start(task) for task in tasks]
        provider.wait_until(lambda stats: stats.billed >= ROWS / 2, timeout_s=600)
        midway = time.monotonic()
        later_limit = limit / 2 if case.halves else limit
        if case.halves:
            provider.configure(**{case.limit: later_limit})
        if any([run.wait() for run in runs]) or provider.stats.billed != ROWS:  # noqa: C419
            raise click.ClickException(f"A run failed, or {provider.stats.billed:,} rows were billed.")
        stats, first, last = provider.stats, provider.calls[0].at, provider.calls[-1].at
    allowed = ((midway - first) * limit + (last - midway) * later_limit) / 60
    used = stats.billed if case.limit == "requests_per_minute" else stats.input_tokens
    return used / allowed, stats.throttled / stats.requests


def _start(task: Task) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "benchmarks.contenders.ours", *task.command_line()]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@click.command()
@click.argument("names", metavar="[CASE]...", nargs=-1, type=click.Choice(list(CASES)))
def main(names: tuple[str, ...]) -> None:
    """Each case takes a minute or two, with the limit stated in headers and with nothing stated."""
    click.echo("| Case | Stated | Of the limit | 429s |\n| --- | --- | ---: | ---: |")
    for name in names or CASES:
        for stated in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                used, refused = measure(CASES[name], stated=stated, folder=Path(folder))
            click.echo(f"| {name} | {'yes' if stated else 'no'} | {used:.1%} | {refused:.2%} |")


if __name__ == "__main__":
    main()
