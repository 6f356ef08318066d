"""The `perf-dagster` command."""

from perf_dagster.cli.commands import main

__all__ = ["main"]
