"""Writes a plan's parts again without some rows, as if the source had never had them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import Any, assert_never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from perf_dagster.engine.admin.export import key_values
from perf_dagster.inputs.categories import categories_of, used_categories, with_categories
from perf_dagster.results.tables import POSITION
from perf_dagster.store.plan_contents import Part, PartKind, PlanContents
from perf_dagster.store.plans import Plan, PlanSummary


class PlanRewrite:
    def __init__(self, plan: Plan, contents: PlanContents, keys: Collection[str], stripes: set[int]) -> None:
        self._plan = plan
        self._contents = contents
        self._keys = pa.array(list(keys), pa.string())
        self._rows = [
            row
            for part in contents.parts(PartKind.ROWS)
            if not stripes.isdisjoint(part.stripes)
            for rows in contents.read([part])
            for row in rows.filter(pc.is_in(rows["key"], self._keys)).to_pylist()
        ]
        self.keys = {row["key"] for row in self._rows}
        self._positions = np.array(sorted(row["position"] for row in self._rows), np.int64)
        self._key_values: set[tuple[Any, ...]] = set()
        # A categorical column names every category, even that of a row which has left the source.
        self._used: dict[str, set[Any]] = defaultdict(set)
        [first] = contents.read(contents.parts(PartKind.CARRIED)[:1])
        self._categories = categories_of(first)
        if self._rows or self._categories:
            self._read_source()

    @property
    def is_needed(self) -> bool:
        return bool(self._rows) or any(
            len(self._used[name]) < len(all) for name, all in self._categories.items()
        )

    def summary(self) -> PlanSummary:
        summary, gone = self._plan.summary, Counter(row["bucket"] for row in self._rows)
        return replace(summary, rows_by_bucket=[n - gone[b] for b, n in enumerate(summary.rows_by_bucket)])

    def write(self, draft: PlanContents) -> set[str]:
        """Returns the digests of the attached files that other rows still need."""
        files = set()
        for kind in PartKind:
            for part, start, table in self._parts(kind):
                # Every part is copied: one that was cut from a larger table has the next row's first bytes.
                kept = table.take(np.flatnonzero(~np.asarray(self._is_forgotten(kind, start, table), bool)))
                if len(kept) or kind not in (PartKind.ROWS, PartKind.REQUESTS, PartKind.PROMPTS):
                    draft.add(
                        kind, [(part.stripes, with_categories(self._renumbered(kind, kept), self._used))]
                    )
                if kind in (PartKind.REQUESTS, PartKind.PROMPTS):
                    files.update(pc.list_flatten(kept["files"]).to_pylist())
        return files

    def _read_source(self) -> None:
        for _, start, carried in self._parts(PartKind.CARRIED):
            forgotten = self._is_forgotten(PartKind.CARRIED, start, carried)
            self._key_values.update(key_values(carried.filter(forgotten), self._plan.summary.key_columns))
            for name, used in used_categories(carried.filter(~forgotten)).items():
                self._used[name] |= used

    def _parts(self, kind: PartKind) -> Iterator[tuple[Part, int, pa.Table]]:
        """Each with the number of rows before it."""
        parts = self._contents.parts(kind)
        for part, start in zip(
            parts, accumulate((part.row_count for part in parts), initial=0), strict=False
        ):
            [table] = self._contents.read([part])
            yield part, start, table

    def _is_forgotten(self, kind: PartKind, start: int, table: pa.Table) -> Any:
        match kind:
            case PartKind.CARRIED | PartKind.EXCERPTS:
                return np.isin(np.arange(start, start + len(table)), self._positions)
            case PartKind.TRUTH | PartKind.ANSWERS | PartKind.INPUTS:
                return np.isin(table[POSITION.name].to_numpy(), self._positions)
            case PartKind.ROWS | PartKind.REQUESTS | PartKind.PROMPTS | PartKind.SAMPLES:
                return pc.is_in(table["key"], self._keys).to_numpy()
            case PartKind.FAILURES:
                return [key in self._key_values for key in key_values(table, self._plan.summary.key_columns)]
            case _:
                assert_never(kind)

    def _renumbered(self, kind: PartKind, table: pa.Table) -> pa.Table:
        index = table.schema.get_field_index("position" if kind is PartKind.ROWS else POSITION.name)
        if index < 0:
            return table
        positions = table[index].to_numpy()
        closed_up = positions - np.searchsorted(self._positions, positions)
        return table.set_column(index, table.field(index), pa.array(closed_up))
