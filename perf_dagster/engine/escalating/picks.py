"""Which rows go to the second model, and whose answer then counts.

The rule is applied to stored replies whenever they are read, as validators are. So nothing records a pick.
"""

from enum import StrEnum
from typing import Any

import pyarrow as pa

from perf_dagster.engine.escalating.confidence import confidence
from perf_dagster.engine.escalating.option import Escalate
from perf_dagster.records import BatchError, Outcome, Problem
from perf_dagster.results.extraction import read_json
from perf_dagster.results.outcomes import OutcomeReader, Substitute
from perf_dagster.results.outputs import ModelOutput, Output, explain
from perf_dagster.store.answers import Answers, FailedAttempt
from perf_dagster.store.id_columns import ids_of

# Columns of a plan's rows: the answer that each would get from the second model.
SECOND_ID, SECOND_REVISION = "escalated_id", "escalated_revision"


class Note(StrEnum):
    ESCALATED = "escalated"
    SECOND_FAILED = "escalated_in_vain"  # the second model gave no usable answer, so the first one's stands
    NO_CONFIDENCE = "without_confidence"  # `below_confidence` had no probabilities to go by


class Picker:
    def __init__(self, escalate: Escalate, output: Output, answers: Answers, reader: OutcomeReader) -> None:
        self._escalate = escalate
        self._values = escalate.values_that_pick
        self._output = output
        self._answers = answers
        self._reader = reader
        self._labels = output.request_names(output.labels) if isinstance(output, ModelOutput) else []

    def picked(self, rows: pa.Table) -> tuple[pa.Table, int]:
        """Those of the rows that the rule picks, and how many have a first reply to pick by."""
        firsts = self._firsts(rows)
        indexes = [index for index, (is_picked, _, _) in firsts.items() if is_picked]
        return rows.take(pa.array(indexes, pa.int64())), len(firsts)

    def substitutes(self, rows: pa.Table) -> dict[int, Substitute]:
        """By index. A picked row that waits for its second answer has no outcome yet."""
        firsts = self._firsts(rows)
        ids, revisions = rows[SECOND_ID].to_pylist(), rows[SECOND_REVISION].to_pylist()
        wanted = [ids[index] for index, (is_picked, _, _) in firsts.items() if is_picked]
        seconds = self._answers.find(wanted, "revision", "origin", "reply", "cost_usd")
        failures = self._answers.find_failed_attempts(wanted)
        found = {}
        for index, (is_picked, is_usable, cost) in firsts.items():
            if is_picked is None:
                found[index] = Substitute(note=Note.NO_CONFIDENCE)
            elif is_picked:
                id, revision = ids[index], revisions[index]
                has_failed, second_cost = self._has_failed(revision, seconds.get(id), failures.get(id))
                found[index] = (
                    Substitute(note=Note.SECOND_FAILED, other_usd=second_cost)
                    if has_failed and is_usable
                    else Substitute(id, revision, Note.ESCALATED, cost)
                )
        return found

    def _has_failed(
        self, revision: int, reply: Any, failure: FailedAttempt | None
    ) -> tuple[bool, float | None]:
        """Whether asking the second model again would be no use, and what its reply cost."""
        if reply is not None and reply.revision >= revision:
            return not self._reader.is_usable(reply.origin, reply.reply), reply.cost_usd
        return (
            failure is not None and failure.revision >= revision and failure.outcome != Outcome.RETRYABLE,
            0.0,
        )

    def _firsts(self, rows: pa.Table) -> dict[int, tuple[bool | None, bool, float | None]]:
        """For each row with a first reply: whether it is picked (None: no telling), usable, and its cost."""
        ids = ids_of(rows)
        revisions, keys, causes = (rows[name].to_pylist() for name in ("revision", "key", "cause"))
        stored = self._answers.find(ids, "revision", "origin", "reply", "cost_usd")
        firsts = {}
        for index, id in enumerate(ids):
            if (first := stored.get(id)) and first.revision >= revisions[index] and causes[index] is None:
                reply = self._reader.reply(first.origin, first.reply)
                answer = self._output.judge(reply, None)
                is_usable = not isinstance(answer, Problem)
                is_picked = (
                    not is_usable
                    or self._matches(answer, str(reply.content), keys[index])
                    or self._is_unsure(first.origin, first.reply)
                )
                firsts[index] = (is_picked, is_usable, first.cost_usd)
        return firsts

    def _matches(self, answer: Any, text: str, key: str) -> bool:
        when, output = self._escalate.when, self._output
        if not callable(when):
            cells = answer if isinstance(answer, dict) else {output.fields[0].name: answer}
            return any(cells[name] in values for name, values in self._values.items())
        try:
            return bool(
                when(read_json(text, output.reader.parse) if isinstance(output, ModelOutput) else answer)
            )
        except Exception as error:  # the user's function may raise anything
            what = f"Escalate's `when` raised on the answer for row {key!r}"
            raise BatchError(
                f"{explain(what, error)}. Fix it and run again: the answers are kept."
            ) from error

    def _is_unsure(self, origin: int, raw: bytes) -> bool | None:
        if self._escalate.below_confidence is None:
            return False
        found = confidence(self._reader.format_of(origin).tokens(raw), self._labels)
        return None if found is None else found < self._escalate.below_confidence


def as_second(rows: pa.Table) -> pa.Table:
    """The same rows, standing for the second model's answers."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    return pa.table(columns | {"id": rows[SECOND_ID], "revision": rows[SECOND_REVISION]})
