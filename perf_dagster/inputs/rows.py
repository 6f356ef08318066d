"""Reading a source into chunks of keyed, rendered rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa

from perf_dagster.inputs import digests, excerpts
from perf_dagster.inputs.carried import Carrier, ColumnType
from perf_dagster.inputs.cells import BrokenCell
from perf_dagster.inputs.chunks import Block, RowChunk, in_chunks
from perf_dagster.inputs.columns import Column, ColumnValues
from perf_dagster.inputs.function import FunctionColumns, render_with
from perf_dagster.inputs.keys import keys_of
from perf_dagster.inputs.messages import Rendered
from perf_dagster.inputs.names import ColumnNames, fold, listed
from perf_dagster.inputs.sources import open_source
from perf_dagster.inputs.spec import MADE_KEY, USAGE_COLUMNS, RowSpec
from perf_dagster.inputs.tables import Part
from perf_dagster.inputs.template import Template
from perf_dagster.records import BatchError, Problem

# Told of each rendered block: its first row's position, its rows, and the columns that the prompt read.
type OnInputs = Callable[[int, int, Mapping[str, Column]], None]


def read_rows(source: object, spec: RowSpec, on_inputs: OnInputs | None = None) -> Iterator[RowChunk]:
    """The source's rows in order, in chunks whose boundaries depend on the rows alone.

    A source that has the columns but no rows gives one empty chunk.
    """
    parts = open_source(source, spec.read_options)
    spec = spec.for_source(ColumnNames(parts[0].table.names, parts[0].label))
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
    reader = _BlockReader(spec, carried, carrier, on_inputs)
    blocks = (block for part in parts for block in reader.blocks(part))
    any_rows = False
    for chunk in in_chunks(blocks, make_keys=not spec.source_key):
        any_rows = True
        yield chunk
    if not any_rows:
        shown = pa.schema(dict.fromkeys(spec.prompt_columns or ["input"], pa.string()))
        yield RowChunk(carrier.schema.empty_table(), [], [], [], shown.empty_table(), {}, {})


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


class _BlockReader:
    def __init__(
        self, spec: RowSpec, carried: Sequence[str], carrier: Carrier, on_inputs: OnInputs | None
    ) -> None:
        self._spec = spec
        self._carried = carried
        self._carrier = carrier
        self._on_inputs = on_inputs
        self._position = 0

    def blocks(self, part: Part) -> Iterator[Block]:
        spec, names = self._spec, ColumnNames(part.table.names, part.label)
        positions = _positions(part, [*spec.named_columns, *self._carried])
        needed = sorted(set(positions.values())) if spec.prompt_columns else range(len(names.names))
        if not needed:
            raise BatchError(f"There are no columns in {part.label}.")
        first_position = self._position
        for block in part.table.blocks(needed):
            by_position = dict(zip(needed, block, strict=True))
            columns = {name: by_position[position] for name, position in positions.items()}
            rows = len(block[0])
            locate = _locator(part, self._position - first_position)
            keys = (
                keys_of({name: columns[name] for name in spec.source_key}, locate) if spec.source_key else []
            )
            carried = self._carrier.table(columns if keys else {**columns, MADE_KEY: pa.nulls(rows)})
            broken = _broken_cells([columns[name] for name in self._carried])
            if isinstance(spec.prompt, Template):
                read = {name: ColumnValues(columns[name]) for name in spec.prompt.columns}
                made = [] if keys else digests.key_digests(read)
                rendered = _failing(spec.prompt.render(read), broken)
                yield Block(
                    carried, keys, made, digests.row_digests(read), excerpts.of_fields(read), rendered
                )
            else:
                inputs: list[bytes] = []
                asked = FunctionColumns(names, by_position)
                rendered = _failing(render_with(spec.prompt, asked, rows, inputs), broken)
                yield Block(carried, keys, [], inputs, None, rendered)
                read = asked.read
            if self._on_inputs:
                self._on_inputs(self._position, rows, {name: each.column for name, each in read.items()})
            self._position += rows


def _locator(part: Part, rows_before: int) -> Callable[[int], str]:
    return lambda index: f"row {rows_before + index + 1} of {part.label}"


def _broken_cells(columns: Sequence[Column]) -> dict[int, Problem]:
    """By row. A kept cell that cannot be read fails its row too, or it would be published as missing."""
    suspects = [each for each in columns if isinstance(each, list) and BrokenCell in set(map(type, each))]
    cells = ((index, cell) for column in suspects for index, cell in enumerate(column))
    return {index: cell.error().problem for index, cell in cells if isinstance(cell, BrokenCell)}


def _failing(rendered: Iterator[Rendered], problems: Mapping[int, Problem]) -> Iterator[Rendered]:
    return (problems.get(index, each) for index, each in enumerate(rendered)) if problems else rendered
