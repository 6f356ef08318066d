"""Reading a source into chunks of keyed, rendered rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from perf_dagster.inputs.carried import Carrier, ColumnType
from perf_dagster.inputs.chunks import Block, RowChunk, in_chunks
from perf_dagster.inputs.columns import Column, values_of
from perf_dagster.inputs.function import render_with
from perf_dagster.inputs.keys import check_exact, keys_of
from perf_dagster.inputs.names import ColumnNames, fold, listed
from perf_dagster.inputs.sources import Part, open_source
from perf_dagster.inputs.spec import MADE_KEY, USAGE_COLUMNS, RowSpec
from perf_dagster.inputs.template import Template
from perf_dagster.records import BatchError


def read_rows(source: object, spec: RowSpec) -> Iterator[RowChunk]:
    """The source's rows in order, in chunks whose boundaries depend on the rows alone.

    A source that has the columns but no rows gives one empty chunk.
    """
    all_columns = spec.keep is True or spec.prompt_columns is None
    parts = open_source(source, spec.named_columns, all_columns=all_columns)
    kept = _kept_columns(parts, spec)
    carried = [*spec.source_key, *kept]
    types: dict[str, list[ColumnType]] = (
        {} if spec.source_key else {MADE_KEY: [ColumnType(pa.large_string())]}
    )
    for part in parts:
        positions = _positions(part, [*spec.named_columns, *kept])
        for name in carried:
            types.setdefault(name, []).append(part.table.column_type(positions[name]))
    carrier = Carrier(types)
    blocks = (block for part in parts for block in _blocks(part, spec, carried, carrier))
    yield from in_chunks(blocks, carrier.schema, make_keys=not spec.source_key)


def _positions(part: Part, wanted: Sequence[str]) -> dict[str, int]:
    names = ColumnNames(part.table.names, part.label)
    return {name: names.position(name) for name in wanted}


def _kept_columns(parts: list[Part], spec: RowSpec) -> list[str]:
    first = parts[0]
    if isinstance(spec.keep, tuple):
        kept = list(spec.keep)
    else:
        for part in parts[1:]:
            if differing := set(map(fold, part.table.names)) ^ set(map(fold, first.table.names)):
                raise BatchError(
                    f"keep=True needs the same columns throughout, but {first.label} and {part.label} differ "
                    f"in {listed(sorted(differing))}. List the columns to keep."
                )
        positions = _positions(first, spec.named_columns)
        spellings = {position: name for name, position in reversed(positions.items())}
        spelt = [spellings.get(position, name) for position, name in enumerate(first.table.names)]
        kept = [name for name in spelt if name not in (*spec.source_key, *USAGE_COLUMNS)]
    if MADE_KEY in kept and not spec.source_key:
        raise BatchError(f"The kept column {MADE_KEY!r} clashes with the made key. Set key={MADE_KEY!r}.")
    return kept


def _blocks(part: Part, spec: RowSpec, carried: Sequence[str], carrier: Carrier) -> Iterator[Block]:
    names = ColumnNames(part.table.names, part.label)
    positions = _positions(part, [*spec.named_columns, *carried])
    needed = sorted(set(positions.values())) if spec.prompt_columns else range(len(names.names))
    if not needed:
        raise BatchError(f"There are no columns in {part.label}.")
    rows_before = 0
    for block in part.table.blocks(needed):
        by_position = dict(zip(needed, block, strict=True))
        columns = {name: by_position[position] for name, position in positions.items()}
        rows = len(block[0])
        keys: list[str] = []
        digests: list[bytes] = []
        inputs: list[bytes] = []
        if spec.source_key:
            keys = _keys({name: columns[name] for name in spec.source_key}, _locator(part, rows_before))
        if isinstance(spec.prompt, Template):
            values = {name: values_of(columns[name]) for name in spec.prompt.columns}
            rendered = spec.prompt.render(values)
            inputs = spec.prompt.inputs(values)
            digests = [] if spec.source_key else spec.prompt.digests(values)
        else:
            rendered = render_with(spec.prompt, names, by_position, rows, inputs)
        if not spec.source_key:
            columns[MADE_KEY] = pa.nulls(rows)  # filled in when the chunk is cut
        yield Block(carrier.table(columns), keys, digests, inputs, rendered)
        rows_before += rows


def _locator(part: Part, rows_before: int) -> Callable[[int], str]:
    return lambda index: f"row {rows_before + index + 1} of {part.label}"


def _keys(columns: Mapping[str, Column], locate: Callable[[int], str]) -> list[str]:
    for name, column in columns.items():
        if isinstance(column, list):
            if float in set(map(type, column)):
                check_exact(name, np.array([cell if type(cell) is float else 0.0 for cell in column]), locate)
        elif pa.types.is_floating(column.type):
            check_exact(name, column.to_numpy(zero_copy_only=False), locate)
    return keys_of({name: values_of(column) for name, column in columns.items()}, locate)
