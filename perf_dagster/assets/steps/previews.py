"""Metadata that shows a table in Dagster's UI."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import dagster as dg
import pyarrow as pa

from perf_dagster.assets import markdown
from perf_dagster.assets.layout import Layout
from perf_dagster.results.overview import FailureGroup

PREVIEW_ROWS = 10
LABELS_SHOWN = 30
MESSAGE_CHARS = 500

_OUR_COLUMNS = {
    "_key": "Stands for the row: a hash of the prompt's inputs, and an occurrence number.",
    "_model": "The model that was asked.",
    "_input_tokens": "Input tokens billed for this row.",
    "_output_tokens": "Output tokens billed for this row.",
    "_cost_usd": "What this row's answer cost. Null if the price is unknown.",
}


def dollars(usd: float | None) -> float | None:
    """Without the noise that adding floats leaves in the last digits."""
    return None if usd is None else float(f"{usd:.10g}")


def rows(table: pa.Table) -> dg.MetadataValue[Any]:
    cells = [list(row.values()) for row in table.slice(0, PREVIEW_ROWS).to_pylist()]
    return dg.MetadataValue.md(markdown.table(table.column_names, cells))


def distribution(counts: Counter[Any]) -> dg.MetadataValue[Any]:
    total = counts.total()
    lines = [
        ("(null)" if label is None else label, f"{count:,}", f"{count / total:.1%}")
        for label, count in counts.most_common(LABELS_SHOWN)
    ]
    if rest := sum(count for _, count in counts.most_common()[LABELS_SHOWN:]):
        lines.append((f"({len(counts) - LABELS_SHOWN} others)", f"{rest:,}", f"{rest / total:.1%}"))
    return dg.MetadataValue.md(markdown.table(("value", "rows", "share"), lines))


def failures(groups: Sequence[FailureGroup]) -> dg.MetadataValue[Any]:
    sections = [
        f"**{group.rows:,} {group.outcome}: {markdown.text(group.cause)}**\n\n"
        f"{markdown.text(group.remedy, MESSAGE_CHARS)}\n\n"
        f"{markdown.table(('key', 'message'), group.examples, MESSAGE_CHARS)}"
        for group in groups
    ]
    return dg.MetadataValue.md("\n\n".join(sections))


def column_schema(schema: pa.Schema) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                field.name, str(field.type).replace("large_string", "string"), _OUR_COLUMNS.get(field.name)
            )
            for field in schema
        ]
    )


def lineage(layout: Layout, carried: Sequence[str]) -> dg.TableColumnLineage | None:
    source, definition = layout.source.key, layout.definition
    if source is None:
        return None
    prompt_columns = definition.rows.prompt_columns or ()
    made_from: dict[str, Sequence[str]] = {name: [name] for name in carried}
    made_from |= {field.name: prompt_columns for field in definition.output.fields}
    if "_key" in made_from:
        made_from["_key"] = prompt_columns
    return dg.TableColumnLineage(
        {
            name: [dg.TableColumnDep(source, column) for column in columns]
            for name, columns in made_from.items()
        }
    )
