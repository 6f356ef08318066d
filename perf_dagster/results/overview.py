"""What a person wants to see of a table at a glance, gathered a piece at a time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.results.outputs import Output
from perf_dagster.results.remedies import remedy

MAX_SCORES = 20  # whole numbers with more values than this are amounts, not labels
EXAMPLES = 3


def count_values(column: pa.ChunkedArray) -> dict[Any, int]:
    values, numbers = pc.value_counts(column).flatten()
    return dict(zip(values.to_pylist(), numbers.to_pylist(), strict=True))


@dataclass
class FailureGroup:
    outcome: str
    cause: str
    rows: int = 0
    examples: list[tuple[str, str]] = field(default_factory=list)  # key and message
    positions: list[int] = field(default_factory=list)  # of those rows, in the source
    replies: list[str | None] = field(default_factory=list)  # to those rows

    @property
    def remedy(self) -> str:
        return remedy(self.outcome, self.cause)


class Overview:
    def __init__(self, output: Output) -> None:
        self._scores = {field.name for field in output.fields if field.type == pa.int64()} - {*output.labels}
        self.labels: dict[str, Counter[Any]] = {
            field.name: Counter()
            for field in output.fields
            if field.name in output.labels or field.name in self._scores
        }
        self._groups: dict[tuple[str, str], FailureGroup] = {}

    @property
    def failures(self) -> list[FailureGroup]:
        """Largest first."""
        return sorted(self._groups.values(), key=lambda group: -group.rows)

    def add_answers(self, answers: pa.Table) -> None:
        for name, counts in list(self.labels.items()):
            counts.update(count_values(answers[name]))
            if name in self._scores and len(counts) > MAX_SCORES:
                del self.labels[name]

    def add_failures(self, keys: list[str], positions: Iterable[int], failures: pa.Table) -> None:
        columns = (failures[name].to_pylist() for name in ("outcome", "cause", "message", "raw_reply"))
        for key, position, outcome, cause, message, reply in zip(keys, positions, *columns, strict=True):
            group = self._groups.setdefault((outcome, cause), FailureGroup(outcome, cause))
            group.rows += 1
            if len(group.examples) < EXAMPLES:
                group.examples.append((key, message))
                group.positions.append(position)
                group.replies.append(reply)
