"""A simulated LLM provider: a real HTTP server on loopback that counts what it would bill."""

from perf_dagster.testing.defaults import default_answer, default_embedding
from perf_dagster.testing.provider import SimulatedProvider
from perf_dagster.testing.recorder import Stats
from perf_dagster.testing.script import Answer, Call, Drop, Error, Hang, Raw

__all__ = [
    "Answer",
    "Call",
    "Drop",
    "Error",
    "Hang",
    "Raw",
    "SimulatedProvider",
    "Stats",
    "default_answer",
    "default_embedding",
]
