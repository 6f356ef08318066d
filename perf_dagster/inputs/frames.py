"""pandas and Polars DataFrames as tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.carried import ColumnType, origin_of
from perf_dagster.inputs.columns import Column, storable
from perf_dagster.inputs.tables import in_blocks


class PandasTable:
    def __init__(self, frame: pd.DataFrame) -> None:
        names = [str(name) for name in frame.columns]
        levels: Mapping[str, Any] = {
            str(name): frame.index.get_level_values(level)
            for level, name in enumerate(frame.index.names)
            if name is not None and str(name) not in names
        }
        self._columns = [*levels.values(), *(column for _, column in frame.items())]
        self.names: Sequence[str] = [*levels, *names]
        self.rows = len(frame)
        self.is_empty = not self.rows

    def column_type(self, position: int) -> ColumnType:
        column = self._columns[position]
        sample = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
        if _arrow_holds(sample.dtype):
            kind = storable(_from_pandas(sample.array[:0]).type)
        else:
            kind = objects.arrow_type(sample.tolist())
        try:
            return ColumnType(kind, origin_of(column.dtype), all_null=bool(column.isna().all()))
        except TypeError:
            return ColumnType(None)  # categories that cannot be carried: the first row says so

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        for block in in_blocks([self._columns[position].array for position in positions], self.rows):
            yield list(map(_from_pandas, block))


def _arrow_holds(dtype: Any) -> bool:
    """Whether Arrow takes every value that a column of this dtype can have."""
    if isinstance(dtype, pd.StringDtype):
        return dtype.storage != "python"  # Python's strings can hold lone surrogates
    if isinstance(dtype, pd.SparseDtype):
        return False
    return isinstance(dtype, pd.ArrowDtype) or dtype.kind in "biufmM"


def _from_pandas(array: Any) -> Any:
    if isinstance(array, pd.Categorical):
        categories = array.categories.array
        if _arrow_holds(array.categories.dtype):
            return _from_pandas(categories).take(pa.array(array.codes, mask=array.codes < 0))
        array = categories.take(array.codes, allow_fill=True)
    if type(array) is pd.arrays.NumpyExtensionArray:
        array = np.asarray(array)
    return pa.array(array, from_pandas=True) if _arrow_holds(array.dtype) else array.tolist()


class PolarsTable:
    def __init__(self, frame: Any) -> None:
        self._columns = frame.get_columns()
        self.names: Sequence[str] = frame.columns
        self.rows: int = frame.height
        self.is_empty = not self.rows

    def column_type(self, position: int) -> ColumnType:
        column = self._columns[position]
        if _polars_only(column):
            return ColumnType(objects.arrow_type(column.to_list()))
        return ColumnType(storable(column.head(0).to_arrow().type))

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        for block in in_blocks([self._columns[position] for position in positions], self.rows):
            yield [column.to_list() if _polars_only(column) else column.to_arrow() for column in block]


def _polars_only(column: Any) -> bool:
    return any(name in str(column.dtype) for name in ("Object", "Int128"))
