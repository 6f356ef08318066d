"""What the parts of one step share: its rows, its ledger, and the one way to stop."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import ParamSpec, TypeVar

from perf_dagster.engine.batch import Batch
from perf_dagster.records import BatchError
from perf_dagster.store.plans import Plan
from perf_dagster.store.submissions import SubmittedRow
from perf_dagster.wire import Pricer

P = ParamSpec("P")
T = TypeVar("T")

KEPT = "Every answer so far is stored, and the next run goes on from there."


class Row(SubmittedRow, gc=False):
    prompt: bytes = b""
    files: Mapping[str, bytes] | None = None
    known_to_fail: bool = False  # it has failed while other rows succeeded
    maybe_billed: bool = False  # by a call that brought no reply
    throttles: int = 0  # those with an answer to another row in between
    throttled_at: float = 0.0


Call = list[Row]
"""The rows of one request: one, or many for embeddings."""


@dataclass(frozen=True)
class Route:
    """Where replies come from."""

    origin: int
    output_cap: int | None
    pricer: Pricer


class StoppedError(BatchError):
    """The job stopped before every row had an outcome."""


class Work:
    def __init__(self, batch: Batch, plan: Plan, job: str, buckets: frozenset[int]) -> None:
        self.batch = batch
        self.definition = batch.definition
        self.plan = plan
        self.contents = batch.plans.contents(plan)
        self.job = job
        self.buckets = buckets
        self.ledger = batch.stored.ledger(job)
        self.error: BaseException | None = None
        self.abandon_at: float | None = None  # when to stop waiting for calls in flight
        self.activity = ""
        self._writer = ThreadPoolExecutor(1, "perf-dagster-writer")

    def stop(self, error: BaseException | str) -> None:
        """Send nothing more. The first reason is the one that is reported."""
        self.error = self.error or (StoppedError(f"{error} {KEPT}") if isinstance(error, str) else error)

    def write(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> "asyncio.Future[T]":
        """Run on the one writer thread, so that the ledger's totals reach the store in order."""
        return asyncio.get_running_loop().run_in_executor(self._writer, partial(function, *args, **kwargs))

    async def route(self, model: str, *, by_batch_api: bool) -> Route:
        origin = self.batch.origin(self.job, model, by_batch_api=by_batch_api)
        id = await self.write(self.batch.stored.answers.add_origin, origin)
        return Route(id, origin.output_cap, self.batch.pricer(model, by_batch_api))

    def close(self) -> None:
        self._writer.shutdown()
