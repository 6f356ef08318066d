"""Reads a plan's good rows back from the store, in source order, with none of the user's code."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from perf_dagster.engine.admin.substitutes import StoredSubstitutes
from perf_dagster.engine.judging.tables import SourceColumns, Tables
from perf_dagster.engine.published import ROW_COUNT
from perf_dagster.records import BatchError
from perf_dagster.results.corrections import COLUMN as CORRECTION
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.results.outputs import EmbeddingOutput, Output, RawOutput, SchemaOutput, TextOutput
from perf_dagster.results.tables import DEFINITION
from perf_dagster.store import StoredBatch
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plans
from perf_dagster.wire import FORMATS

type Mask = npt.NDArray[np.bool_]  # by position in the source

_NOT_REBUILT = (
    "so the published table cannot be rebuilt from the store. Read the asset itself, or export the newest "
    "answers with --latest."
)


class Export:
    """Exactly the published rows, or an error. With `latest`, the newest plan's, held or not.

    The values are those that the gate judged and kept. Where it kept none, the replies are judged again.
    """

    def __init__(self, batch: StoredBatch, plans: Plans, *, latest: bool, raw: bool) -> None:
        plan = plans.all()[0] if latest else plans.published()
        if plan is None:
            raise BatchError(
                f"{batch.name} has not been published. To export its answers so far, add --latest."
            )
        if plan.summary.adds_rows and not latest:
            raise BatchError(
                f"{batch.name} is upserted, so only the warehouse has its whole table. Read that, or export "
                "the last run's rows with --latest."
            )
        self.plan = plan
        self._answers = batch.answers
        self._latest = latest
        self._raw = raw
        self._contents = plans.contents(plan)
        self._source = SourceColumns(self._contents, plan.summary.key_columns)
        self._last = plans.last_verdict(on_plan=plan.id)
        self._judged = self._contents.parts(PartKind.ANSWERS)
        is_whole = bool(self._judged) and not self._judged[-1].row_count
        if latest:
            # A hold leaves the published plan's answers as they were.
            is_whole &= self._last is not None and not (self._last.verdict.held and plan.published)
            self._as_judged = is_whole and not raw and not self._bought_since_verdict.any()
            return
        is_of_format_1 = plans.state.get(ROW_COUNT) is None
        self._as_judged = not (raw or plan.summary.embeds or is_of_format_1)
        if self._as_judged and not is_whole:
            raise BatchError("A run is publishing, or was stopped while it did. Export when one has ended.")

    @property
    def skips_validators(self) -> bool:
        return not self._as_judged and not self._raw and self.plan.summary.output_schema is not None

    def chunks(self) -> Iterator[pa.Table]:
        yield from self._source.beside(self._judged_answers()) if self._as_judged else self._judged_again()
        if not self._contents.parts(PartKind.CARRIED):
            raise PlanReplacedError

    def _judged_answers(self) -> Iterator[pa.Table]:
        for part in self._judged:
            if not (found := self._contents.read([part])):
                raise PlanReplacedError
            yield from found

    def _judged_again(self) -> Iterator[pa.Table]:
        if not self._latest and (self._last is None or self._last.verdict.held):
            raise BatchError(f"The published plan has been run again and not passed, {_NOT_REBUILT}")
        wanted = ~self._failed()
        if self._latest:
            wanted |= self._bought_since_verdict
        with_definition = DEFINITION.name in self.plan.summary.result_columns
        reader = OutcomeReader(self._answers, self._output(), FORMATS, with_definition=with_definition)
        reader.substitutes = StoredSubstitutes(self._answers, self._judged_answers(), self.plan.rows)
        with closing(Tables(self._source, reader.answer_schema)) as tables:
            readable = 0
            for rows in self._rows():
                for piece in reader.pieces(rows.filter(wanted[rows["position"].to_numpy()])):
                    if self._raw and CORRECTION in piece.column_names:
                        # A correction is no reply, and its row may have none.
                        is_corrected = piece[CORRECTION].is_valid()
                        piece = piece.drop_columns(CORRECTION)
                        readable += len(reader.read(piece.filter(is_corrected)).failures)
                    outcomes = reader.read(piece)
                    tables.add(outcomes)
                    readable += len(outcomes.answers)
            if not self._latest:
                self._check_as_published(wanted, readable)
            yield from tables.results()

    def _check_as_published(self, published: Mask, readable: int) -> None:
        # This comes after the reading, so that an answer that is replaced meanwhile counts too.
        if (published & self._bought_since_verdict).any():
            raise BatchError(f"Some answers have been bought again since the publish, {_NOT_REBUILT}")
        if readable < published.sum():
            way_out = "" if self._raw else ", or export the replies' text with --raw"
            raise BatchError(
                "Some published rows can be made only by the batch's own code, such as an output with "
                f"aliases. Read the asset itself{way_out}."
            )

    def _output(self) -> Output:
        summary = self.plan.summary
        if summary.embeds:
            return EmbeddingOutput()
        if self._raw:
            return RawOutput(summary.answer_column)
        schema = summary.output_schema
        return TextOutput(summary.answer_column) if schema is None else SchemaOutput(schema)

    def _rows(self) -> Iterator[pa.Table]:
        return (rows for _, rows in self._contents.scan(PartKind.ROWS))

    @cached_property
    def _bought_since_verdict(self) -> Mask:
        newer, judged_at = np.zeros(self.plan.rows, bool), self._last.at if self._last else 0.0
        for rows in self._rows():
            positions = dict(zip(ids_of(rows), rows["position"].to_pylist(), strict=True))
            stored = self._answers.find(list(positions), "bought_at").values()
            newer[[positions[id] for id, bought_at in stored if bought_at > judged_at]] = True
        return newer

    def _failed(self) -> Mask:
        """The rows that the last verdict failed. The failures are in source order too."""
        failed = np.zeros(self.plan.rows, bool)
        source_keys = enumerate(self._keys(PartKind.CARRIED))
        for failed_key in self._keys(PartKind.FAILURES):
            position = next((position for position, key in source_keys if key == failed_key), None)
            if position is None:
                raise PlanReplacedError
            failed[position] = True
        return failed

    def _keys(self, kind: PartKind) -> Iterator[tuple[Any, ...]]:
        for _, table in self._contents.scan(kind):
            yield from key_values(table, self._source.key_columns)


class PlanReplacedError(BatchError):
    def __init__(self) -> None:
        super().__init__("A run published again during the export. Export again.")


def key_values(table: pa.Table, key_columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[name].to_pylist() for name in key_columns), strict=True)
