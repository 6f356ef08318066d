"""Makes a plan: reads the source once, and works out which requests are still to be sent."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.fewer_calls import ADDED_COLUMNS, RoundsPlanner
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.packing.reuse import SingleAnswers
from perf_dagster.engine.planning.changes import definition_diff, describe, keep_samples, last_description
from perf_dagster.engine.planning.corrections import PlannedCorrections
from perf_dagster.engine.planning.duplicates import GROUP_BYTES, GROUP_ROWS, Duplicates
from perf_dagster.engine.planning.estimate import Estimate, Estimator
from perf_dagster.engine.planning.keep import OlderAnswers, check_new_fields
from perf_dagster.engine.planning.rebuy import RebuyCounter
from perf_dagster.engine.planning.requests import RequestWriter, render_example
from perf_dagster.engine.planning.resume import Resumption, Why
from perf_dagster.engine.planning.scan import scan_source
from perf_dagster.engine.published import PublishedRows
from perf_dagster.engine.spill import Spill
from perf_dagster.policy import required_window_ms
from perf_dagster.records import BatchError
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.results.tables import Schemas
from perf_dagster.store import StoredBatch, leases
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import Plan, Plans, PlanSummary, Upsert

ROW_COLUMNS = [
    "id",
    "revision",
    "bucket",
    "key",
    "position",
    "cause",
    "message",
    "inputs",
    "older_id",
    "correction",
]
EXAMPLES = 5


@dataclass(frozen=True)
class PlanReport:
    plan: Plan
    reused: int
    kept: int  # those of them that answer an older request
    in_flight: int
    to_send: int
    to_escalate: int  # rows whose stored answers are picked for the second model
    duplicates: int
    unusable: int
    corrected: int
    why: Counter[Why]
    estimate: Estimate
    example_request: str | None
    definition_diff: str
    of_checks: dict[str, PlanReport] = field(default_factory=dict)  # of the rows that are asked first


class Planner:
    """For one plan."""

    def __init__(
        self,
        bound: BoundDefinition,
        stored: StoredBatch,
        plans: Plans,
        reader: OutcomeReader,
        options: PlanOptions,
    ) -> None:
        self._bound = bound
        self._definition = bound.definition
        self._stored = stored
        self._plans = plans
        self._reader = reader
        self._options = options
        self._baseline = PublishedRows(plans, plans.baseline())
        self._resumption = Resumption(bound, stored, reader, options, plans.being_sent())
        self._older = OlderAnswers(
            stored.answers, reader, self._resumption, self._baseline, bound.definition_hash
        )
        self._singles = SingleAnswers(stored.answers, reader, self._resumption.has_expired)
        self._estimator = Estimator(bound, stored.answers, reader)
        self._rebuy = RebuyCounter(stored, plans, bound.definition_hash, bound.definition.buckets)
        self._example: str | None = None

    def plan(
        self,
        source: object,
        upsert: Upsert | None,
        job: str,
        schemas_for: Callable[[pa.Schema], Schemas],
        corrections: PlannedCorrections | None,
    ) -> PlanReport:
        """`schemas_for` gives the two tables' schemas for the carried columns, or refuses them."""
        self._check_definition()
        for earlier in self._plans.all():
            self._plans.contents(earlier).copy_to_duplicates()
        columns: list[str] = []
        is_whole = not upsert or upsert.full_refresh or not self._baseline.is_upserted

        with self._plans.draft() as draft, Spill() as by_stripe:
            scan = scan_source(
                self._bound,
                source,
                draft,
                by_stripe,
                lambda carried: columns.extend(schemas_for(carried).result.names),
                corrections,
                is_whole=is_whole,
            )
            if corrections and not self._plans.period:  # else a key may be another partition's
                corrections.check_keys(self._stored.answers, self._plans.batch_state)
            requests = RequestWriter(draft)
            duplicates = Duplicates(
                self._stored.answers, draft, self._resumption, packs=bool(self._definition.pack)
            )
            rounds = RoundsPlanner(self._bound, self._stored, self._reader, self._options, draft, self._rebuy)
            unanswered = self._unanswered(draft, by_stripe, rounds)
            for rows in duplicates.leave_out(unanswered) if self._definition.dedupe else unanswered:
                requests.write(rows)
                self._rebuy.add(rows)
            self._check_redo()
            draft.copy_to_duplicates()

            later = rounds.finish(self._estimator, requests, is_whole=not upsert or upsert.full_refresh)
            estimate, description = later.estimate, describe(self._bound)
            before = last_description(self._plans)
            rebuy = None
            self._rebuy.note_reuse(self._resumption.reused, scan.rows)
            if self._options.accept_rebuy:
                self._rebuy.accept(scan.rows)
            elif self._definition.on_change != "rebuy":
                usd_per_row = estimate.cost_usd and estimate.cost_usd / (requests.rows + later.rows)
                rebuy = self._rebuy.count(
                    scan.rows, usd_per_row, has_new_keys=self._has_new_keys(description)
                )
                if rebuy and not is_whole and sum(rebuy.rows_by_bucket) <= self._baseline.count / 2:
                    rebuy = None  # most of a night's rows, but not most of the table's
            output = self._definition.output
            summary = PlanSummary(
                key_columns=list(self._definition.rows.key_columns),
                result_columns=columns,
                rows_by_bucket=scan.rows_by_bucket.tolist(),
                output_schema=output.column_schema,
                embeds=output.embeds,
                answer_column=self._definition.answer_column,
                description=description,
                unusable_buckets=sorted(scan.unusable_buckets),
                rebuy=rebuy,
                upsert=upsert,
            )
            plan = self._plans.record(
                draft,
                job,
                digest=scan.digest,
                replacements=self._resumption.replacements.hexdigest()
                + self._older.digest.hexdigest()
                + self._singles.digest
                + rounds.digest
                + "full" * self._options.full_refresh,
                definition=self._bound.definition_hash,
                summary=summary,
            )
        return PlanReport(
            plan=plan,
            reused=self._resumption.reused - later.to_audit_again,
            kept=self._older.kept,
            in_flight=self._resumption.in_flight,
            to_send=max(0, requests.rows - self._resumption.in_flight) + later.to_audit_again,
            to_escalate=later.to_escalate,
            duplicates=duplicates.count,
            unusable=scan.unusable,
            corrected=len(corrections.matched) if corrections else 0,
            why=self._resumption.why,
            estimate=estimate,
            example_request=self._example,
            definition_diff=definition_diff(before, description),
        )

    def _unanswered(self, draft: PlanContents, by_stripe: Spill, rounds: RoundsPlanner) -> Iterator[pa.Table]:
        """Record every row in the draft, and pass on those that need a request."""
        if self._options.refresh:
            self._older.choose_oldest(
                self._options.refresh,
                (
                    (stripes, self._with_final_ids(rows))
                    for stripes, rows in by_stripe.ranges(rows=GROUP_ROWS, size=GROUP_BYTES)
                ),
            )
        for number, (stripes, rows) in enumerate(by_stripe.ranges(rows=GROUP_ROWS, size=GROUP_BYTES)):
            _check_keys_are_unique(self._definition.rows.key_columns, rows)
            rows = self._with_final_ids(rows).sort_by("id")
            if number == 0:
                keep_samples(draft, rows)
            if self._definition.keeps_older_answers:
                rows = self._older.apply(stripes, rows)
            found = self._resumption.sort(stripes, rows)
            rows = rounds.add(stripes, found.rows, self._baseline)
            recorded = rows.select(
                [name for name in ROW_COLUMNS + ADDED_COLUMNS if name in rows.column_names]
            )
            draft.add(PartKind.ROWS, [(stripes, recorded)])
            self._estimator.sample(found.rows, found.reused_ids)
            self._example = self._example or render_example(self._bound.builder, found.rows)
            if len(found.unanswered):
                yield found.unanswered

    def _with_final_ids(self, rows: pa.Table) -> pa.Table:
        return self._singles.apply(rows) if self._definition.pack else rows

    def _check_definition(self) -> None:
        definition, baseline = self._definition, self._baseline.plan
        self._bound.check_can_send()
        if definition.window is not None:
            _check_window(definition.window, definition.wait_budget, self._stored.longest_job_s())
        if self._options.refresh and not definition.keeps_older_answers:
            raise BatchError(
                '`refresh` renews kept answers, so it needs on_change="keep". Use `redo` or `window`.'
            )
        if definition.keeps_older_answers and baseline is not None:
            check_new_fields(baseline.summary.output_schema, definition.output.column_schema)

    def _check_redo(self) -> None:
        if unknown := list(self._resumption.redo_not_found.values()):
            keys = ", ".join(map(repr, unknown[:EXAMPLES]))
            raise BatchError(f"`redo` names keys that the source does not have: {keys}. Nothing was sent.")

    def _has_new_keys(self, now: dict[str, str]) -> bool:
        """Whether the same rows would have other keys than last time. Made keys follow the prompt."""
        before = self._baseline.plan.summary.description if self._baseline.plan else {}
        names = ["key"] if "key" in now else ["key", "prompt"]
        changed = bool(before) and any(before.get(name) != now.get(name) for name in names)
        return changed and not self._resumption.why[Why.CHANGED_DEFINITION]


def _check_window(window: timedelta, wait_budget: timedelta, longest_job_s: float) -> None:
    longest_job, lease = timedelta(seconds=round(longest_job_s)), timedelta(seconds=leases.LEASE_S)
    millisecond = timedelta(milliseconds=1)
    required = required_window_ms(*(part // millisecond for part in (longest_job, wait_budget, lease)))
    if window < required * millisecond:
        raise BatchError(
            f"window={window} is too short: a rerun could buy again what a job has just paid for. It must "
            f"be at least {required * millisecond}: the longest job so far ({longest_job}), plus wait_budget "
            f"({wait_budget}), plus the lease ({lease})."
        )


def _check_keys_are_unique(key_columns: tuple[str, ...], rows: pa.Table) -> None:
    """Equal keys are in one stripe, so they always meet."""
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
    raise BatchError(
        f"The key {', '.join(map(repr, key_columns))} must be unique, but some values are repeated: "
        f"{'; '.join(repeats[:EXAMPLES])}. Drop the repeated rows, add a column to `key`, or leave `key` out."
    )
