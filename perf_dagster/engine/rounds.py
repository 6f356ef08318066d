"""Sends a plan's requests, or some of its rows at a time, and reports it all as one piece of work."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.duplicates import Duplicates
from perf_dagster.engine.planning.requests import request_parts
from perf_dagster.engine.planning.resume import Resumption
from perf_dagster.engine.sending.step import DRAIN_S, Progress, Step
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.plan_contents import PartKind, PlanContents

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job

PARTS_AT_A_TIME = 16
PROGRESS_EVERY_S = 0.2
STOPPING = f"Stopping. Calls in flight have up to {DRAIN_S:.0f} s to finish and be stored."


class Rounds:
    """Each round is an ordinary step of the job, so the cap, the retry pool and the leases hold for all."""

    def __init__(self, job: Job, contents: PlanContents, on_progress: Callable[[Progress], None]) -> None:
        self.job = job
        self.stored = job.stored
        self.reader = job.reader
        self.contents = contents
        self._on_progress = on_progress
        self._so_far = Progress(sent=0, done=0, total=0, failed=0, spent_usd=0.0, activity="")

    def run(
        self, bound: BoundDefinition, requests: PlanContents, buckets: Collection[int], activity: str = ""
    ) -> Step:
        """Send these requests. The step has then ended, and may have an error."""

        def report(progress: Progress) -> None:
            self._on_progress(replace(_sum(self._so_far, progress), activity=progress.activity or activity))

        job = self.job
        # The first model's good replies must not hide that the second gives none.
        trial_after = job.ledger.job_total() if bound is job.bound.second else None
        period = job.partition.key
        step = Step(
            bound, self.stored, requests, job=job.id, period=period, buckets=buckets, trial_after=trial_after
        )
        _run_to_end(step, report)
        self._so_far = _sum(self._so_far, step.progress())
        return step

    def report(self, activity: str, *, done: int = 0) -> None:
        """`done` more rows have turned out to need no request."""
        self._so_far = replace(self._so_far, done=self._so_far.done + done, total=self._so_far.total + done)
        self._on_progress(replace(self._so_far, activity=activity))

    def send(self, bound: BoundDefinition, rows: pa.Table, activity: str) -> None:
        """Ask `bound` about some of the plan's rows: for the answers `id` and `revision`, by `key`."""
        ids, revisions = ids_of(rows), rows["revision"].to_pylist()
        stored = self.stored.answers.find(ids, "revision")
        lacking = [id not in stored or stored[id][1] < at for id, at in zip(ids, revisions, strict=True)]
        if not any(lacking):
            return
        del ids, stored
        with self.job.plans.draft() as draft:
            requests = self._requests(rows.filter(lacking), draft)
            if bound.definition.dedupe:
                resumption = Resumption(bound, self.stored, self.reader, PlanOptions(), [])
                requests = Duplicates(
                    self.stored.answers, draft, resumption, packs=bool(bound.definition.pack)
                ).leave_out(requests)
            for table in requests:
                sizes = table["size"].to_pylist()
                draft.add(PartKind.REQUESTS, request_parts(table.drop_columns(["size", "why"]), sizes))
            if error := self.run(bound, draft, range(bound.definition.buckets), activity).error:
                raise error
        self.contents.copy_to_duplicates()

    def prompts(self, rows: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Some of `rows` at a time, in the plan's order, and their prompts."""
        stripes: Collection[int] = {id[0] for id in ids_of(rows)}
        parts = [part for part in self.contents.parts(PartKind.PROMPTS) if part.first_stripe in stripes]
        for start in range(0, len(parts), PARTS_AT_A_TIME):
            prompts = pa.concat_tables(self.contents.read(parts[start : start + PARTS_AT_A_TIME]))
            ours = rows.filter(pc.is_in(rows["key"], prompts["key"]))
            places = pc.index_in(prompts["key"], ours["key"])
            yield ours.take(places.drop_null()), prompts.filter(places.is_valid())

    def _requests(self, rows: pa.Table, draft: PlanContents) -> Iterator[pa.Table]:
        for ours, prompts in self.prompts(rows):
            sizes = pc.binary_length(prompts["prompt"]).to_pylist()
            for index, digests in enumerate(prompts["files"].to_pylist()):
                if digests:
                    files = self.contents.files(digests)
                    draft.add_files(files)
                    sizes[index] += sum(map(len, files.values()))
            columns = {name: prompts[name] for name in prompts.column_names}
            changed = {
                "id": ours["id"],
                "revision": ours["revision"],
                "why": pa.nulls(len(ours), pa.string()),
            }
            yield pa.table(columns | changed | {"size": pa.array(sizes, pa.int64())})


def in_buckets(rows: pa.Table, buckets: Collection[int]) -> pa.Table:
    return rows.filter(pc.is_in(rows["bucket"], pa.array(buckets, rows["bucket"].type)))


def _run_to_end(step: Step, on_progress: Callable[[Progress], None]) -> None:
    step.start()
    has_ended, stopping = False, ""
    while not has_ended:
        try:
            has_ended = step.wait(PROGRESS_EVERY_S)
            on_progress(replace(step.progress(), activity=stopping) if stopping else step.progress())
        except BaseException as interrupt:
            step.interrupt(interrupt)
            stopping = STOPPING


def _sum(earlier: Progress, now: Progress) -> Progress:
    return Progress(
        sent=earlier.sent + now.sent,
        done=earlier.done + now.done,
        total=earlier.total + now.total,
        failed=earlier.failed + now.failed,
        spent_usd=None
        if earlier.spent_usd is None or now.spent_usd is None
        else earlier.spent_usd + now.spent_usd,
        activity=now.activity,
    )
