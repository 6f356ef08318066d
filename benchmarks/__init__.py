"""Times perf_dagster and its peers against the simulated provider. Run `python -m benchmarks --help`."""
