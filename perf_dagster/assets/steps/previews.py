"""Metadata that shows a table in Dagster's UI. With `previews=False`, none of it holds a row's text."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg
import pyarrow as pa

from perf_dagster.assets import markdown
from perf_dagster.assets.layout import Layout
from perf_dagster.assets.run_config import steps_for
from perf_dagster.engine.judging.buckets import SAMPLE_ROWS, BucketOutcomes, first_rows
from perf_dagster.engine.judging.judgement import Judgement
from perf_dagster.inputs import to_frame
from perf_dagster.results.amounts import counted
from perf_dagster.results.overview import FailureGroup

LABELS_SHOWN = 30
MESSAGE_CHARS = 400  # fewer than are stored, so that a cut shows

_OUR_COLUMNS = {
    "_key": "Stands for the row: a hash of the prompt's inputs, and an occurrence number.",
    "_model": "The model that was asked.",
    "_input_tokens": "Input tokens billed for this row.",
    "_output_tokens": "Output tokens billed for this row.",
    "_cost_usd": "What this row's answer cost. Null if the price is unknown.",
    "_definition": "Stands for the prompt, model and output that gave this row's answer.",
}


class Previews:
    def __init__(self, layout: Layout, period: str) -> None:
        self._layout = layout
        self._period = period
        self._shows_rows = layout.definition.previews
        batch = shlex.join([layout.definition.stored_name, *(["--partition", period] if period else [])])
        self._all_answers = f"perf-dagster export {batch} answers.csv"
        self._all_failures = f"perf-dagster failures {batch} -o failures.csv"

    def of_bucket(self, bucket: BucketOutcomes) -> dict[str, Any]:
        after_the_gate = f"After the gate, {markdown.code(self._all_failures)} writes them all."
        return self._rows(
            "answers", bucket.answers, bucket.answered, _writes_all(f"{self._all_answers} --latest")
        ) | (self._rows("failures", bucket.failures, bucket.failed, after_the_gate))

    def of_result(self, judgement: Judgement, schema: pa.Schema) -> dict[str, Any]:
        verdict, tables = judgement.verdict, judgement.tables
        metadata = _shape(schema, verdict.ok) | {
            "cost_usd": verdict.cost_usd,
            "total_cost_usd": verdict.total_cost_usd,
        }
        shown = tables.source.with_inputs(_first(tables.answers()))
        metadata |= self._rows("preview", shown, verdict.ok, _writes_all(self._all_answers))
        for name, counts in judgement.census.overview.labels.items():
            if counts:
                metadata[f"{name}_distribution"] = _distribution(counts)
        if lineage := self._lineage(schema):
            metadata["dagster/column_lineage"] = lineage
        return metadata

    def of_failures(self, judgement: Judgement, schema: pa.Schema) -> dict[str, Any]:
        tables, failed = judgement.tables, judgement.verdict.failed
        shown = tables.source.with_inputs(_first(tables.failed_rows())) if failed else schema.empty_table()
        return _shape(schema, failed) | self._rows("preview", shown, failed, _writes_all(self._all_failures))

    def failures_by_cause(self, judgement: Judgement) -> dict[str, Any]:
        groups = judgement.census.overview.failures
        if not groups:
            return {}
        sections = [*(self._cause(group, judgement) for group in groups), _writes_all(self._all_failures)]
        steps = steps_for(" ".join(group.remedy for group in groups), self._layout, self._period)
        return {"failures_by_cause": dg.MetadataValue.md("\n\n".join(sections) + steps)}

    def _cause(self, group: FailureGroup, judgement: Judgement) -> str:
        lines = [
            f"**{counted(group.rows, 'row')}: {markdown.prose(group.cause)} ({group.outcome})**",
            markdown.prose(group.remedy),
        ]
        if self._shows_rows:
            table = judgement.tables.source.inputs_at(pa.chunked_array([group.positions]))
            if any(group.replies):
                table = table.append_column("raw_reply", [group.replies])
            table = table.append_column("message", [[message for _, message in group.examples]])
            lines += [
                _table(table, last_limit=MESSAGE_CHARS),
                f"{len(table)} of {group.rows:,} shown." * (len(table) < group.rows),
            ]
        return "\n\n".join(filter(None, lines))

    def _rows(self, name: str, shown: pa.Table, total: int, way_to_all: str) -> dict[str, Any]:
        if not (self._shows_rows and len(shown)):
            return {}
        rest = f"{len(shown)} of {total:,} shown. {way_to_all}\n\n" if len(shown) < total else ""
        return {name: dg.MetadataValue.md(rest + _table(shown))}

    def _lineage(self, schema: pa.Schema) -> dg.TableColumnLineage | None:
        source, definition = self._layout.source.key, self._layout.definition
        if source is None:
            return None
        prompt_columns = definition.rows.prompt_columns or ()
        carried = schema.names[: schema.names.index(definition.output.fields[0].name)]
        made_from: dict[str, Sequence[str]] = {name: [name] for name in carried}
        made_from |= {field.name: prompt_columns for field in definition.output.fields}
        if "_key" in made_from:
            made_from["_key"] = prompt_columns
        return dg.TableColumnLineage(
            {
                name: [dg.TableColumnDep(source, each) for each in columns]
                for name, columns in made_from.items()
            }
        )


def _first(chunks: Iterable[pa.Table]) -> pa.Table:
    found = []
    for chunk in chunks:
        found.append(first_rows(chunk))
        if sum(map(len, found)) >= SAMPLE_ROWS:
            break
    return first_rows(*found)


def _writes_all(command: str) -> str:
    return f"{markdown.code(command)} writes them all."


def _table(table: pa.Table, last_limit: int = markdown.CELL_CHARS) -> str:
    # One column at a time, as an input may have the name of an output field.
    frames = (to_frame(table.select([index])).iloc[:, 0] for index in range(table.num_columns))
    columns = [series.astype(object).where(series.notna(), None).tolist() for series in frames]
    return markdown.table(table.column_names, zip(*columns, strict=True), last_limit)


def _shape(schema: pa.Schema, rows: int) -> dict[str, Any]:
    columns = [
        dg.TableColumn(
            field.name, str(field.type).replace("large_string", "string"), _OUR_COLUMNS.get(field.name)
        )
        for field in schema
    ]
    return {"dagster/row_count": rows, "dagster/column_schema": dg.TableSchema(columns)}


def _distribution(counts: Counter[Any]) -> dg.MetadataValue[Any]:
    total = counts.total()
    lines = [
        ("(null)" if label is None else label, f"{count:,}", f"{count / total:.1%}")
        for label, count in counts.most_common(LABELS_SHOWN)
    ]
    if rest := sum(count for _, count in counts.most_common()[LABELS_SHOWN:]):
        lines.append((f"({len(counts) - LABELS_SHOWN} others)", f"{rest:,}", f"{rest / total:.1%}"))
    return dg.MetadataValue.md(markdown.table(("value", "rows", "share"), lines))
