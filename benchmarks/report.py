"""The Markdown table."""

import os
import platform

import psutil

from benchmarks.trials import Figures

COLUMNS = (
    "Scenario",
    "Contender",
    "Rows",
    "Wall s",
    "CPU s",
    "Peak MB",
    "µs a row",
    "Time",
    "Memory",
    "Notes",
)


def header() -> str:
    machine = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB"
    about = (
        f"{platform.system()} {platform.machine()}, {machine}, Python {platform.python_version()}. "
        "Time and Memory are ratios to the scenario's first row."
    )
    return "\n".join([about, "", _line(*COLUMNS), _line("---", "---", *["---:"] * 7, "---")])


def row(scenario: str, figures: Figures, first: Figures) -> str:
    return _line(
        scenario,
        figures.label,
        f"{figures.rows:,}" if figures.rows else "",
        f"{figures.wall_s:.2f}",
        f"{figures.cpu_s:.2f}",
        f"{figures.peak_mb:,.0f}",
        f"{figures.wall_s / figures.rows * 1e6:,.0f}" if figures.rows else "",
        f"{figures.wall_s / first.wall_s:.2f}",
        f"{figures.peak_mb / first.peak_mb:.2f}",
        figures.notes,
    )


def invalid_row(scenario: str, label: str, reason: str) -> str:
    return _line(scenario, label, *[""] * 7, f"INVALID: {reason}")


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
