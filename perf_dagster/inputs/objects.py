"""Columns of Python objects in Arrow: in a type of their own where one fits, else as tagged JSON."""

import base64
import datetime as dt
import json
import os
import re
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from perf_dagster.inputs.attachments import Image, Pdf
from perf_dagster.inputs.cells import BrokenCell, is_missing, plain

_TAG = "$type"
_NEEDS_JSON = re.compile(r"^\s*[\[{]|[\ud800-\udfff]")
_TEXTS_PER_CHECK = 10_000

# Tag: the type, its JSON form, and the way back. A subclass stands before its base.
_TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "timestamp": (pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": (dt.timedelta, lambda v: pd.Timedelta(v).isoformat(), pd.Timedelta),
    "period": (pd.Period, lambda v: [str(v), v.freqstr], lambda v: pd.Period(*v)),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], lambda v: pd.Interval(*v)),
    "decimal": (Decimal, str, Decimal),
    "complex": (complex, str, complex),
    "uuid": (UUID, str, UUID),
    "path": (Path, os.fspath, Path),
    "bytes": (bytes, lambda v: base64.b64encode(v).decode(), base64.b64decode),
    "tuple": (tuple, list, tuple),
    "set": (set, lambda v: sorted(v, key=repr), set),
    "frozenset": (frozenset, lambda v: sorted(v, key=repr), frozenset),
    "dict": (dict, lambda v: [list(item) for item in v.items()], dict),
    "image": (Image, lambda v: v.source, Image),
    "pdf": (Pdf, lambda v: v.source, Pdf),
}
SIMPLE = {str, int, bool, type(None)}  # `native` leaves these as they are
_NATIVE = {str, bool, int, float, bytes, list, dict, Decimal, dt.date, dt.datetime, dt.time, dt.timedelta}


def native(value: Any) -> Any:
    """The value without NumPy's wrappers. Unlike `plain`, it leaves a whole float a float."""
    if type(value) in (str, int):
        return value
    if is_missing(value) or isinstance(value, BrokenCell):
        return None
    if isinstance(value, list | np.ndarray):
        return [native(item) for item in value]
    if isinstance(value, dict):
        return {name: native(item) for name, item in value.items()}
    if isinstance(value, Enum):
        return native(value.value)
    return float(value) if isinstance(value, float | np.floating) else plain(value)


def arrow_type(values: list[Any], *, one_number_type: bool = False) -> pa.DataType | None:
    """The Arrow type that gives these values back unchanged, if there is one.

    With `one_number_type`, as in JSON and workbooks, an integer among floats may come back a float.
    """
    try:
        if not set(map(type, values)) <= SIMPLE:
            values = list(map(native, values))
        kinds = set(map(type, values)) - {type(None)}
        if not kinds <= _NATIVE or (len(kinds) > 1 and not (one_number_type and kinds == {int, float})):
            return None
        if kinds == {str}:
            for start in range(0, len(values), _TEXTS_PER_CHECK):
                pa.array(values[start : start + _TEXTS_PER_CHECK], pa.large_string())
            return pa.large_string()
        array = pa.array(values)
        if kinds <= {int, float, bool}:  # Arrow has refused any number that it would round
            return array.type
        fits_parquet = "struct<>" not in str(array.type)
        return array.type if fits_parquet and array.to_pylist() == values else None
    except pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError:
        return None


def dump(value: Any) -> str:
    """Raises TypeError for an object that JSON and the tags cannot hold."""
    # Text that cannot be taken for JSON stands as it is, for whoever reads the column outside pandas.
    if isinstance(value, str) and not _NEEDS_JSON.search(value) and load(value) is value:
        return value
    return json.dumps(_tagged(value))


def load(text: str) -> Any:
    try:
        return json.loads(text, object_hook=_untagged)
    except ValueError:
        return text


def _tagged(value: Any) -> Any:
    value = native(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return list(map(_tagged, value))
    if isinstance(value, dict) and _TAG not in value and all(isinstance(name, str) for name in value):
        return {name: _tagged(item) for name, item in value.items()}
    for tag, (kind, to_json, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {_TAG: tag, "value": _tagged(to_json(value))}
    raise TypeError(f"objects of type {type(value).__name__}")


def _untagged(entries: dict[str, Any]) -> Any:
    return _TAGGED[entries[_TAG]][2](entries["value"]) if _TAG in entries else entries
