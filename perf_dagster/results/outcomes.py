"""Reads from the store how each row of a plan has ended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from perf_dagster.policy import ItemRun
from perf_dagster.records import BatchError, Outcome, Problem, Reply
from perf_dagster.results.outputs import Output
from perf_dagster.results.tables import FAILURE_FIELDS, POSITION, USAGE_FIELDS
from perf_dagster.store.answers import Answers, Origin
from perf_dagster.wire import Pricer, WireFormat


@dataclass
class Outcomes:
    """Of some rows of a plan. Both tables start with the rows' positions in the source."""

    answers: pa.Table
    failures: pa.Table
    runs: list[ItemRun]
    pending: list[int] = field(default_factory=list)  # indexes of the rows that have no outcome
    unanswered: list[int] = field(default_factory=list)  # those, and the rows that failed without a reply
    unpriced: int = 0


class OutcomeReader:
    def __init__(
        self,
        answers: Answers,
        output: Output,
        formats: Mapping[str, WireFormat],
        pricer_for: Callable[[Origin], Pricer] | None = None,
    ) -> None:
        self._answers = answers
        self._origins = answers.origins()
        self._output = output
        self._formats = formats
        self._pricer_for = pricer_for
        self._sources: dict[int, tuple[Origin, Callable[[bytes], Reply], Pricer | None]] = {}

    def reply(self, origin: int, raw: bytes) -> Reply:
        return self._source(origin)[1](raw)

    def is_usable(self, origin: int, raw: bytes) -> bool:
        return not isinstance(self._output.judge(self.reply(origin, raw), None), Problem)

    def read(self, rows: pa.Table) -> Outcomes:
        """`rows` is a piece of a plan's rows."""
        ids, keys, positions, revisions = (rows[n].to_pylist() for n in ("id", "key", "position", "revision"))
        stored = self._answers.find(ids, "revision", "origin", "attempts", "cost_usd", "reply")
        judge = self._output.judge
        good: list[tuple[Any, ...]] = []
        bad: list[tuple[Any, ...]] = []
        runs: list[ItemRun] = []
        unanswered: list[int] = []
        unpriced = 0
        for index, id in enumerate(ids):
            found = stored.get(id)
            if found is None or found[1] < revisions[index]:
                unanswered.append(index)
                continue
            _, _, origin_id, attempts, cost, raw = found
            origin, read_reply, pricer = self._sources.get(origin_id) or self._source(origin_id)
            reply = read_reply(raw)
            usage = reply.usage
            if cost is None:
                # The price may have become known since the answer was bought.
                cost = pricer.cost(usage, reply.service_tier) if pricer else None
                unpriced += cost is None
            answer = judge(reply, origin.output_cap)
            if type(answer) is Problem:
                outcome = Outcome.QUARANTINED
                text = reply.content if isinstance(reply.content, str) else None
                bad.append((positions[index], outcome.value, answer.cause, answer.message, attempts, text))
            else:
                outcome = Outcome.OK
                tokens = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
                good.append((positions[index], answer, origin.model, *tokens, cost))
            runs.append(ItemRun(keys[index], outcome, attempts, cost * 1e6 if cost else 0))

        pending: list[int] = []
        failed_attempts = self._answers.find_failed_attempts([ids[index] for index in unanswered])
        causes, messages = (rows[name].to_pylist() for name in ("cause", "message"))
        for index in unanswered:
            failed_attempt = failed_attempts.get(ids[index])
            if causes[index] is not None:
                ending = (Outcome.PERMANENT.value, causes[index], messages[index], 0)
            elif failed_attempt is not None and failed_attempt.revision >= revisions[index]:
                ending = (
                    failed_attempt.outcome,
                    failed_attempt.cause,
                    failed_attempt.message,
                    failed_attempt.attempts,
                )
            else:
                pending.append(index)
                continue
            bad.append((positions[index], *ending, None))
            runs.append(ItemRun(keys[index], Outcome(ending[0]), ending[3], 0))

        failure_fields = [POSITION, *FAILURE_FIELDS]
        failures = pa.table(_transposed(bad, len(failure_fields)), schema=pa.schema(failure_fields))
        sendable = [index for index in unanswered if causes[index] is None]
        return Outcomes(self._answer_table(good), failures, runs, pending, sendable, unpriced)

    def _answer_table(self, good: list[tuple[Any, ...]]) -> pa.Table:
        positions, answers, *usage = _transposed(good, 2 + len(USAGE_FIELDS))
        schema = pa.schema([POSITION, *self._output.fields, *USAGE_FIELDS])
        return pa.table([positions, *self._output.arrays(answers), *usage], schema=schema)

    def _source(self, origin_id: int) -> tuple[Origin, Callable[[bytes], Reply], Pricer | None]:
        if origin_id not in self._sources:
            origin = self._origins[origin_id]
            if origin.format not in self._formats:
                raise BatchError(
                    f"Some stored replies are in the format {origin.format!r}, which only the provider "
                    "that bought them can read. Use that provider, or name their rows in `redo`."
                )
            pricer = self._pricer_for(origin) if self._pricer_for else None
            known = pricer if pricer and pricer.known else None
            self._sources[origin_id] = (origin, self._formats[origin.format].read, known)
        return self._sources[origin_id]


def _transposed(rows: list[tuple[Any, ...]], width: int) -> list[Any]:
    return list(zip(*rows, strict=True)) if rows else [[] for _ in range(width)]
