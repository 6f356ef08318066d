"""`python -m benchmarks [SCENARIO ...]`."""

import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from benchmarks import report
from benchmarks.checks import InvalidRunError
from benchmarks.scenarios import CONTENDERS, DEFAULT, SCENARIOS, Entry
from benchmarks.trials import Bench, Figures


@click.command()
@click.argument("names", metavar="[SCENARIO]...", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--list", "list_only", is_flag=True, help="Describe the scenarios. * marks the default ones.")
@click.option("--all", "everything", is_flag=True, help="Run every scenario, which takes over an hour.")
@click.option(
    "--contender",
    "-c",
    "contenders",
    multiple=True,
    type=click.Choice(list(CONTENDERS)),
    help="Run only these.",
)
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiply every row count."
)
@click.option("--repeat", type=click.IntRange(1), help="Run each entry this often, and show the median run.")
@click.option(
    "--nights", default=30, type=click.IntRange(1), show_default=True, help="For the nightly scenario."
)
@click.option(
    "--under", default="", help='Run contenders under this, such as "py-spy record -o profile.svg --".'
)
@click.option(
    "--data",
    default=Path(__file__).parent / ".data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where inputs are kept and stores are written. Use a real disk.",
)
def main(
    names: tuple[str, ...],
    list_only: bool,
    everything: bool,
    contenders: tuple[str, ...],
    scale: float,
    repeat: int | None,
    nights: int,
    under: str,
    data: Path,
) -> None:
    """Time perf_dagster and its peers as whole processes, against the simulated provider."""
    if list_only:
        for name, scenario in SCENARIOS.items():
            click.echo(f"{name + '*' * (name in DEFAULT):14}{scenario.about}")
        return
    data.mkdir(parents=True, exist_ok=True)
    bench = Bench(data, nights, shlex.split(under))
    measured: dict[Entry, Figures] = {}  # several scenarios start with the same entry
    all_valid = True

    def figures_of(entry: Entry, repeats: int) -> Iterator[Figures]:
        if entry.new_rows:
            for figures in bench.measure(entry):
                measured.setdefault(replace(entry, new_rows=0), figures)
                yield figures
            return
        if entry not in measured:
            runs = [figures for _ in range(repeats) for figures in bench.measure(entry)]
            measured[entry] = sorted(runs, key=lambda run: run.wall_s)[repeats // 2]
        yield measured[entry]

    click.echo(report.header())
    for name in SCENARIOS if everything else names or DEFAULT:
        scenario, first = SCENARIOS[name], None
        for entry in scenario.entries:
            if contenders and entry.contender not in contenders:
                continue
            try:
                for figures in figures_of(entry.scaled(scale), repeat or scenario.repeats):
                    first = first or figures
                    click.echo(report.row(name, figures, first))
            except InvalidRunError as error:
                all_valid = False
                click.echo(report.invalid_row(name, entry.label, str(error)))
    sys.exit(0 if all_valid else 1)


if __name__ == "__main__":
    main()
