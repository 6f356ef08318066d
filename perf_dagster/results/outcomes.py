"""Reads from the store how each row of a plan has ended."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from perf_dagster.policy import ItemRun
from perf_dagster.records import Outcome, Problem, Reply
from perf_dagster.results.corrections import COLUMN, Corrector, with_corrections
from perf_dagster.results.outputs import Output
from perf_dagster.results.tables import DEFINITION, FAILURE_SCHEMA, POSITION, USAGE_FIELDS
from perf_dagster.store.answers import Answers, Origin
from perf_dagster.store.database import ROWS_PER_STATEMENT
from perf_dagster.store.id_columns import ids_of
from perf_dagster.wire import Pricer, WireFormat, unknown_format

FIRST_PIECE_ROWS = 200
PIECE_BYTES = 4 * 2**20  # of stored replies


class Substitute(NamedTuple):
    """What stands in for a row's own answer: a second model's, or a classifier's label."""

    id: bytes | None = None  # None: its own stands after all
    revision: int = 0
    note: str = ""  # rows are counted by it
    other_usd: float | None = 0.0  # the cost of the row's reply that is not used


@dataclass
class Outcomes:
    """Of some rows of a plan. Both tables start with the rows' positions in the source."""

    answers: pa.Table
    failures: pa.Table
    runs: list[ItemRun]
    pending: list[int] = field(default_factory=list)  # indexes of the rows that have no outcome
    unanswered: list[int] = field(default_factory=list)  # those, and the rows that failed without a reply
    unpriced: int = 0
    bought_by: Counter[str | None] = field(default_factory=Counter)  # replies by job; None for free copies
    notes: Counter[str] = field(default_factory=Counter)


class OutcomeReader:
    def __init__(
        self,
        answers: Answers,
        output: Output,
        formats: Mapping[str, WireFormat],
        pricer_for: Callable[[Origin], Pricer] | None = None,
        *,
        with_definition: bool = False,
    ) -> None:
        self._answers = answers
        self._origins = answers.origins()
        self._output = output
        self._formats = formats
        self._pricer_for = pricer_for
        self.substitutes: Callable[[pa.Table], Mapping[int, Substitute]] = lambda rows: {}  # by index
        self._sources: dict[int, tuple[Origin, Callable[[bytes], Reply], Pricer | None]] = {}
        self._piece_rows = FIRST_PIECE_ROWS
        self.answer_schema = pa.schema(
            [POSITION, *output.fields, *USAGE_FIELDS, *([DEFINITION] if with_definition else [])]
        )

    def can_read(self, origin: int) -> bool:
        return self._origins[origin].format in self._formats

    def format_of(self, origin: int) -> WireFormat:
        return self._formats[self._origins[origin].format]

    def answer_ids(self, rows: pa.Table) -> list[bytes]:
        """Of the answers that count."""
        substitutes = self.substitutes(rows)
        return [substitutes.get(index, Substitute()).id or id for index, id in enumerate(ids_of(rows))]

    def reply(self, origin: int, raw: bytes) -> Reply:
        return self._source(origin)[1](raw)

    def is_usable(self, origin: int, raw: bytes) -> bool:
        return not isinstance(self._output.judge(self.reply(origin, raw), None), Problem)

    def pieces(self, rows: pa.Table) -> Iterator[pa.Table]:
        """As many rows at a time as are safe to `read`, going by the size of the replies read last."""
        while len(rows):
            piece, rows = rows.slice(0, self._piece_rows), rows.slice(min(len(rows), self._piece_rows))
            yield piece

    def read(self, rows: pa.Table) -> Outcomes:
        """`rows` is a piece of a plan's rows."""
        outcomes = self._answered(rows)
        if COLUMN in rows.column_names and rows[COLUMN].null_count < len(rows):
            return with_corrections(outcomes, rows, self._corrector)
        return outcomes

    @cached_property
    def _corrector(self) -> Corrector:
        return Corrector(self._output)

    def _answered(self, rows: pa.Table) -> Outcomes:
        ids = ids_of(rows)
        keys, positions, revisions = (rows[name].to_pylist() for name in ("key", "position", "revision"))
        substitutes = self.substitutes(rows)
        for index, substitute in substitutes.items():
            if substitute.id is not None:
                ids[index], revisions[index] = substitute.id, substitute.revision
        stored = self._answers.find(ids, "revision", "origin", "attempts", "cost_usd", "reply")
        if size := sum(len(found[-1]) for found in stored.values()):
            self._piece_rows = min(ROWS_PER_STATEMENT, PIECE_BYTES * len(stored) // size + 1)
        judge = self._output.judge
        good: list[tuple[Any, ...]] = []
        bad: list[tuple[Any, ...]] = []
        runs: list[ItemRun] = []
        jobs: list[str | None] = []
        unanswered: list[int] = []
        unpriced = 0
        for index, id in enumerate(ids):
            found = stored.get(id)
            if found is None or found[1] < revisions[index]:
                unanswered.append(index)
                continue
            _, _, origin_id, attempts, cost, raw = found
            origin, read_reply, pricer = self._sources.get(origin_id) or self._source(origin_id)
            jobs.append(origin.job if attempts else None)
            reply = read_reply(raw)
            usage = reply.usage
            if cost is None:
                # The price may have become known since the answer was bought.
                cost = pricer.cost(usage, reply.service_tier) if pricer else None
                unpriced += cost is None
            if cost is not None and index in substitutes:
                other_usd = substitutes[index].other_usd
                cost = None if other_usd is None else cost + other_usd
                unpriced += cost is None
            answer = judge(reply, origin.output_cap)
            if type(answer) is Problem:
                outcome = Outcome.QUARANTINED
                text = reply.content if isinstance(reply.content, str) else None
                bad.append((positions[index], outcome.value, answer.cause, answer.message, attempts, text))
            else:
                outcome = Outcome.OK
                tokens = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
                good.append((positions[index], answer, origin.model, *tokens, cost, origin.definition))
            runs.append(ItemRun(keys[index], outcome, attempts, cost * 1e6 if cost else 0))

        pending: list[int] = []
        sendable: list[int] = []
        failed = self._answers.find_failed_attempts([ids[index] for index in unanswered])
        without_reply = rows.select(["cause", "message"]).take(pa.array(unanswered, pa.int64())).to_pylist()
        for index, row in zip(unanswered, without_reply, strict=True):
            last = failed.get(ids[index])
            ending: tuple[Any, ...]
            if row["cause"] is not None:  # it has no prompt
                ending = (Outcome.PERMANENT.value, row["cause"], row["message"], 0, None)
            else:
                sendable.append(index)
                if last is None or last.revision < revisions[index]:
                    pending.append(index)
                    continue
                ending = (last.outcome, last.cause, last.message, last.attempts, last.reply)
                if last.outcome == Outcome.QUARANTINED:
                    jobs.append(last.job)
            bad.append((positions[index], *ending))
            runs.append(ItemRun(keys[index], Outcome(ending[0]), ending[3], 0))

        failures = pa.table(_transposed(bad, len(FAILURE_SCHEMA)), schema=FAILURE_SCHEMA)
        notes = Counter(substitute.note for substitute in substitutes.values())
        answers = self._answer_table(good)
        return Outcomes(answers, failures, runs, pending, sendable, unpriced, Counter(jobs), notes)

    def _answer_table(self, good: list[tuple[Any, ...]]) -> pa.Table:
        positions, answers, *usage, costs, definitions = _transposed(good, 3 + len(USAGE_FIELDS))
        dollars = pa.array(np.array(costs, float).round(12), from_pandas=True)  # less the noise of floats
        columns = [positions, *self._output.arrays(answers), *usage, dollars, definitions]
        return pa.table(columns[: len(self.answer_schema)], schema=self.answer_schema)

    def _source(self, origin_id: int) -> tuple[Origin, Callable[[bytes], Reply], Pricer | None]:
        if origin_id not in self._sources:
            origin = self._origins[origin_id]
            if origin.format not in self._formats:
                raise unknown_format(origin.format)
            pricer = self._pricer_for(origin) if self._pricer_for else None
            known = pricer if pricer and pricer.known else None
            self._sources[origin_id] = (origin, self._formats[origin.format].read, known)
        return self._sources[origin_id]


def _transposed(rows: list[tuple[Any, ...]], width: int) -> list[Any]:
    return list(zip(*rows, strict=True)) if rows else [[] for _ in range(width)]
