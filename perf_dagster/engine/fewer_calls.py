"""Where `escalate` and `distill` meet a job: what they add to its plan, its reader and its verdict."""

from collections import ChainMap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.distilling import labels, report
from perf_dagster.engine.escalating.picks import SECOND_ID, SECOND_REVISION, Note, Picker
from perf_dagster.engine.escalating.planning import EscalationPlanner
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.estimate import Estimate, Estimator
from perf_dagster.engine.planning.rebuy import RebuyCounter
from perf_dagster.engine.planning.requests import RequestWriter
from perf_dagster.engine.published import PublishedRows
from perf_dagster.policy import CommitMode
from perf_dagster.policy.verdict import Verdict
from perf_dagster.results.outcomes import OutcomeReader, Substitute
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import DISTILLED, Origin
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import Plan
from perf_dagster.wire import FORMATS, Pricer

ADDED_COLUMNS = [SECOND_ID, SECOND_REVISION, labels.LABEL_ID]
LEAST_BOUGHT_ROWS = 150  # by a distillation, however easy its labels are


def reader_of(bound: BoundDefinition, stored: StoredBatch) -> OutcomeReader:
    """It reads the answer that counts for each row: its own, the second model's, or the classifier's."""
    definition, second = bound.definition, bound.second
    formats = {
        each.provider.endpoint.format.name: each.provider.endpoint.format for each in (second, bound) if each
    }

    def pricer(origin: Origin) -> Pricer:
        asked = second if second and origin.model == second.model else bound
        return asked.pricer(origin.model, origin.by_batch_api)

    reader = OutcomeReader(
        stored.answers,
        definition.output,
        ChainMap(formats, FORMATS),  # type: ignore[arg-type]
        pricer,
        with_definition=definition.keeps_older_answers,
    )
    picker = definition.escalate and Picker(definition.escalate, definition.output, stored.answers, reader)

    def substitutes(rows: pa.Table) -> dict[int, Substitute]:
        # The rows of an earlier plan may be from before either option was set.
        found = picker.substitutes(rows) if picker and SECOND_ID in rows.column_names else {}
        return found | (
            labels.substitutes(stored.answers, rows) if labels.LABEL_ID in rows.column_names else {}
        )

    reader.substitutes = substitutes
    return reader


@dataclass(frozen=True)
class LaterRounds:
    """What a plan foresees of the requests that depend on answers."""

    estimate: Estimate
    to_escalate: int = 0  # rows whose stored answers are picked
    to_audit_again: int = 0  # distilled rows that no audit covers any more

    @property
    def rows(self) -> int:
        return self.to_escalate + self.to_audit_again


class RoundsPlanner:
    """Keeps every row's prompt in the plan, since a later round may need any of them."""

    def __init__(
        self,
        bound: BoundDefinition,
        stored: StoredBatch,
        reader: OutcomeReader,
        options: PlanOptions,
        draft: PlanContents,
        rebuy: RebuyCounter,
    ) -> None:
        self._bound = bound
        self._stored = stored
        self._draft = draft
        self._prompts = RequestWriter(draft, PartKind.PROMPTS)
        self._escalation = None
        if bound.definition.escalate and bound.second:
            picker = Picker(bound.definition.escalate, bound.definition.output, stored.answers, reader)
            self._escalation = EscalationPlanner(bound.second, picker, stored, reader, options, rebuy.add)

    @property
    def digest(self) -> str:
        return self._escalation.digest if self._escalation else ""

    def add(self, stripes: range, rows: pa.Table, baseline: PublishedRows) -> pa.Table:
        """The rows, with those of `ADDED_COLUMNS` that they need."""
        if self._escalation:
            earlier = (
                baseline.rows_like(rows, stripes) if self._bound.definition.keeps_older_answers else None
            )
            rows = self._escalation.add(stripes, rows, earlier)
        if self._bound.definition.distill:
            rows = labels.with_label_ids(rows)
        if self._escalation or self._bound.definition.distill:
            self._prompts.write(rows.filter(rows["prompt"].is_valid()))
        return rows

    def finish(self, estimator: Estimator, requests: RequestWriter, *, is_whole: bool) -> LaterRounds:
        estimate, to_send, outdated = estimator.estimate(requests), requests.rows, 0
        if self._bound.definition.distill:
            standing = labels.standing(
                self._bound, self._stored, self._draft, self._stored.db.clock(), is_whole
            )
            outdated = 0 if standing.holds else standing.labelled
            if to_send := min(self._prompts.rows, to_send + outdated):
                whole = estimator.estimate(self._prompts) if outdated else estimate
                rows = np.array([min(to_send, LEAST_BOUGHT_ROWS), to_send, to_send])
                basis = f"{whole.basis}. That is for every row: distill buys as few as its audit allows"
                estimate = whole.scaled(rows / (self._prompts.rows if outdated else to_send), basis)
        if self._escalation is None:
            return LaterRounds(estimate, 0, outdated)
        second = self._escalation.estimate(self._prompts, to_send)
        return LaterRounds(estimate + second, self._escalation.to_send, outdated)


def with_savings(
    verdict: Verdict,
    notes: dict[str, int],
    bound: BoundDefinition,
    stored: StoredBatch,
    contents: PlanContents,
    plan: Plan,
) -> Verdict:
    """The verdict, with who answered how many rows. Labels that no audit covers hold the table."""
    savings: dict[str, Any] = {}
    if bound.second:
        savings |= {
            note.value: notes.get(note, 0) for note in Note if note is Note.ESCALATED or note in notes
        }
    if bound.definition.distill:
        standing = labels.standing_of(plan, bound, stored, contents)
        replies = verdict.bought + verdict.reused - notes.get(DISTILLED, 0)
        savings |= report.entries(standing, verdict.ok, replies, verdict.total_cost_usd)
        verdict = replace(verdict, reused=replies - verdict.bought)
        if not standing.holds and not verdict.held:
            verdict = replace(verdict, mode=CommitMode.HOLD, reason=report.OUTDATED)
    return replace(verdict, savings=savings)
