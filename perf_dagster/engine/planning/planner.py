"""Makes a plan."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.batch import Batch
from perf_dagster.engine.planning.estimate import Estimate, Estimator
from perf_dagster.engine.planning.requests import RequestWriter, render_example
from perf_dagster.engine.planning.resume import Repairs, Resumption, Why
from perf_dagster.engine.planning.scan import scan_source
from perf_dagster.engine.planning.twins import GROUP_BYTES, GROUP_ROWS, Twins
from perf_dagster.engine.spill import Spill
from perf_dagster.policy import required_window_ms
from perf_dagster.records import BatchError
from perf_dagster.store import leases
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plan, PlanSummary

ROW_COLUMNS = ["id", "revision", "bucket", "key", "position", "cause", "message"]
EXAMPLES = 5


@dataclass(frozen=True)
class PlanReport:
    plan: Plan
    rows: int
    reused: int
    in_flight: int
    to_send: int
    duplicates: int
    unusable: int
    why: Counter[Why]
    estimate: Estimate
    example_request: str | None


def make_plan(
    batch: Batch, source: object, job: str, repairs: Repairs, check_columns: Callable[[list[str]], None]
) -> PlanReport:
    batch.check_can_send()
    _check_window(batch)
    for earlier in batch.plans.all():
        batch.plans.contents(earlier).copy_to_duplicates()

    with batch.plans.draft() as draft, Spill() as by_shard:
        scan = scan_source(batch, source, draft, by_shard)
        check_columns(scan.result_columns)
        resumption = Resumption(batch, repairs)
        estimator = Estimator(batch)
        requests = RequestWriter(batch, draft)
        twins = Twins(batch, draft, resumption)
        example = None

        def unanswered() -> Iterator[pa.Table]:
            nonlocal example
            for shards, rows in by_shard.ranges(rows=GROUP_ROWS, size=GROUP_BYTES):
                _check_keys_are_unique(batch, rows)
                found = resumption.sort(rows.sort_by("id"))
                draft.add(PartKind.ROWS, [(shards, found.rows.select(ROW_COLUMNS))])
                estimator.sample(found.rows, found.reused_ids)
                example = example or render_example(batch, found.rows)
                if found.unanswered:
                    yield found.rows.take(found.unanswered)

        for rows in twins.leave_out(unanswered()) if batch.definition.dedupe else unanswered():
            requests.write(rows)
        if resumption.redo_not_found:
            keys = ", ".join(map(repr, list(resumption.redo_not_found.values())[:EXAMPLES]))
            raise BatchError(f"`redo` names keys that the source does not have: {keys}. Nothing was sent.")
        draft.copy_to_duplicates()

        output = batch.definition.output
        plan = batch.plans.record(
            draft,
            job,
            digest=scan.digest,
            replacements=resumption.replacements.hexdigest(),
            definition=batch.definition_hash,
            summary=PlanSummary(
                list(batch.definition.rows.key_columns),
                scan.result_columns,
                scan.rows_by_bucket.tolist(),
                output.column_schema,
                output.embeds,
            ),
        )
    return PlanReport(
        plan=plan,
        rows=scan.rows,
        reused=resumption.reused,
        in_flight=resumption.in_flight,
        to_send=max(0, requests.rows - resumption.in_flight),
        duplicates=twins.count,
        unusable=scan.unusable,
        why=resumption.why,
        estimate=estimator.estimate(requests),
        example_request=example,
    )


def _check_window(batch: Batch) -> None:
    window, millisecond = batch.definition.window, timedelta(milliseconds=1)
    if window is None:
        return
    longest_job = timedelta(seconds=round(batch.stored.longest_job_s()))
    lease = timedelta(seconds=leases.LEASE_S)
    parts = (longest_job, batch.definition.wait_budget, lease)
    required = required_window_ms(*(part // millisecond for part in parts)) * millisecond
    if window < required:
        raise BatchError(
            f"window={window} is too short: a rerun could buy again what a job has just paid for. It must "
            f"be at least {required}: the longest job so far ({longest_job}), plus wait_budget "
            f"({batch.definition.wait_budget}), plus the lease ({lease})."
        )


def _check_keys_are_unique(batch: Batch, rows: pa.Table) -> None:
    """Equal keys are in one shard, so they always meet."""
    if pc.count_distinct(rows["key"]).as_py() == len(rows):
        return
    positions: dict[str, list[int]] = {}
    for key, position in zip(rows["key"].to_pylist(), rows["position"].to_pylist(), strict=True):
        positions.setdefault(key, []).append(position + 1)
    repeats = [
        f"{key!r} (rows {', '.join(map(str, found[:EXAMPLES]))}{', ...' * (len(found) > EXAMPLES)})"
        for key, found in positions.items()
        if len(found) > 1
    ]
    columns = ", ".join(map(repr, batch.definition.rows.key_columns))
    raise BatchError(
        f"The key {columns} must be unique, but some values are repeated: {'; '.join(repeats[:EXAMPLES])}. "
        "Drop the repeated rows, add a column to `key`, or leave `key` out."
    )
