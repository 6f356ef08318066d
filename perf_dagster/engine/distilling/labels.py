"""The classifier's labels in the store, and the audits that vouch for them.

A label is stored like a free answer, under an id of its own. So the model's answer to the same request is
still missing, and wins if it is ever bought.
"""

import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, convert, to_builtins

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.definition import short_hash
from perf_dagster.engine.planning.corrections import CORRECTED
from perf_dagster.inputs.identity import function_digest
from perf_dagster.policy.audit import error_budget
from perf_dagster.records import Usage
from perf_dagster.results.outcomes import Substitute
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import DISTILLED, Answers, Origin, StoredReply, label_id
from perf_dagster.store.database import pieces
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import ASIDE, Plan
from perf_dagster.store.state import State
from perf_dagster.wire.formats import PACKED_ROW
from perf_dagster.wire.formats.packed import packed_reply

LABEL_ID = "distilled_id"  # a column of a plan's rows


class LabelAudit(Struct, frozen=True):
    field: str
    label: str | int | float | bool | None
    distilled: int  # rows that the classifier gave this label
    audited: int  # audited rows that the model gave it
    agreed: int


class Audit(Struct, frozen=True):
    most_disagreements: int
    confidence: float
    escalation: str  # the rule under which the model's answers were given
    labels: list[LabelAudit]


@dataclass(frozen=True)
class Standing:
    """What the audits prove about one plan's table."""

    labelled: int  # rows with a label, and no answer of the model's
    most_disagreements: int
    audits: list[Audit]
    holds: bool  # if not, all its labels must be made anew


def shared_state(stored: StoredBatch) -> State:
    """Every deployment's, as the answers are."""
    return stored.plans("", f"{ASIDE}distill").state


def with_label_ids(rows: pa.Table) -> pa.Table:
    return rows.append_column(LABEL_ID, pa.array(map(label_id, ids_of(rows)), rows["id"].type))


def labels_of(answers: Answers, rows: pa.Table, *columns: str) -> dict[int, Any]:
    """By index, the labels that stand in for answers. A row that is to be bought again has none."""
    labels = answers.find(rows[LABEL_ID].to_pylist(), *columns)
    if not labels:
        return {}
    ids, label_ids, revisions, causes = (rows[n].to_pylist() for n in ("id", LABEL_ID, "revision", "cause"))
    answered = answers.existing(ids)
    return {
        index: labels[label]
        for index, label in enumerate(label_ids)
        if label in labels and not revisions[index] and causes[index] is None and ids[index] not in answered
    }


def substitutes(answers: Answers, rows: pa.Table) -> dict[int, Substitute]:
    return {index: Substitute(label.id, 0, DISTILLED) for index, label in labels_of(answers, rows).items()}


def standing(
    bound: BoundDefinition, stored: StoredBatch, contents: PlanContents, planned_at: float, is_whole: bool
) -> Standing:
    """An audit bounds a number of rows. That may be too many for a smaller table or a higher `agreement`."""
    distill, window = bound.definition.distill, bound.definition.window
    assert distill is not None
    by_origin: Counter[int | None] = Counter()
    rows, oldest = 0, np.inf
    for _, table in contents.scan(PartKind.ROWS):
        rows += table["cause"].null_count + pc.sum(pc.equal(table["cause"], CORRECTED), min_count=0).as_py()
        labels = labels_of(stored.answers, table, "origin", "bought_at").values()
        by_origin.update(label.origin for label in labels)
        oldest = min([oldest, *(label.bought_at for label in labels)])
    origins, state = stored.answers.origins(), shared_state(stored)
    saved = {origin: state.get(origins[origin].job) for origin in by_origin if origin is not None}
    audits = {origin: convert(audit, Audit) for origin, audit in saved.items() if audit}
    most = sum(min(audit.most_disagreements, by_origin[origin]) for origin, audit in audits.items())
    if not is_whole:  # an upsert's earlier audits are of rows that stay in its table
        most = min(most, error_budget(rows, distill.agreement))
    escalation = _escalation(bound)
    holds = (
        len(audits) == len(by_origin)  # else the process died while it stored the labels
        and all(
            each.confidence >= distill.confidence and each.escalation == escalation
            for each in audits.values()
        )
        and most <= error_budget(rows, distill.agreement)
        and (window is None or oldest > planned_at - window.total_seconds())
    )
    return Standing(by_origin.total(), most, list(audits.values()), holds)


def standing_of(plan: Plan, bound: BoundDefinition, stored: StoredBatch, contents: PlanContents) -> Standing:
    return standing(bound, stored, contents, plan.planned_at, is_whole_table(plan))


def is_whole_table(plan: Plan) -> bool:
    return plan.summary.upsert is None or plan.summary.upsert.full_refresh


def discard_labels(answers: Answers, contents: PlanContents) -> None:
    for _, rows in contents.scan(PartKind.ROWS):
        answers.delete(list(answers.existing(rows[LABEL_ID].to_pylist())))


def save_labels(
    bound: BoundDefinition,
    stored: StoredBatch,
    texts: Iterable[tuple[bytes, str]],
    most_disagreements: int,
    labels: Sequence[LabelAudit],
) -> None:
    """`texts` are label ids, each with its labels as a reply. They count once the audit is saved."""
    assert bound.definition.distill is not None
    name = f"audit:{uuid.uuid4().hex}"
    origin = stored.answers.add_origin(
        Origin(name, bound.definition_hash, PACKED_ROW.name, DISTILLED, None, False)
    )
    now = stored.db.clock()
    for piece in pieces(list(texts)):
        replies = [
            StoredReply(id, 0, origin, 0, False, now, 0.0, packed_reply(text, Usage(0, 0), None, None).raw)
            for id, text in piece
        ]
        stored.db.write(partial(stored.answers.save, new=replies))
    audit = Audit(most_disagreements, bound.definition.distill.confidence, _escalation(bound), list(labels))
    shared_state(stored).set(name, to_builtins(audit))


def _escalation(bound: BoundDefinition) -> str:
    rule = bound.definition.escalate
    if rule is None or bound.second is None:
        return ""
    when = function_digest(rule.when) if callable(rule.when) else repr(rule.values_that_pick)
    return short_hash([bound.second.fingerprint(b"[]").hex(), when, rule.below_confidence])
