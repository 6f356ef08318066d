"""How a cell is spelt in a prompt or a key.

The spelling goes into fingerprints: to change it makes users buy their answers again. It depends on
the value alone, never on the library that held it or on the other values in its column.
"""

import dataclasses
import datetime as dt
import json
import math
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from perf_dagster.inputs.attachments import Attachment
from perf_dagster.inputs.errors import RowError

MAX_NESTING = 64

_LARGEST_INTEGER = 2.0**64  # beyond this, a float never came from an integer column
_POSITIONAL_EXPONENTS = range(-20, 40)


class BrokenCell:
    """Stands for a cell that has no readable value, such as a sheet's `#REF!`."""

    def __init__(self, message: str) -> None:
        self.message = message

    def error(self) -> RowError:
        return RowError("broken cell", self.message)


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or value is pd.NA or value is pd.NaT


def plain(value: Any) -> Any:
    """The Python value behind a cell, without the marks that NumPy and pandas leave on it."""
    kind = type(value)
    if kind is str or kind is int:
        return value
    if kind is float and value == value:
        # pandas turns a column of integers into floats as soon as one of them is missing.
        return int(value) if value.is_integer() and abs(value) < _LARGEST_INTEGER else value
    if value is None or is_missing(value):
        return None
    if isinstance(value, np.generic):
        return _from_numpy(value)
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return [plain(item) for item in value]
    if isinstance(value, pd.Timestamp) and not value.nanosecond:
        return value.to_pydatetime()
    if isinstance(value, pd.Timedelta) and not value.nanoseconds:
        return value.to_pytimedelta()
    return value


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return plain(pd.Timestamp(value))
    if isinstance(value, np.timedelta64):
        return plain(pd.Timedelta(value))
    if isinstance(value, np.float32 | np.float16):
        return plain(float(str(value)))  # 0.1, not 0.10000000149011612
    return plain(float(value)) if isinstance(value, np.floating) else value.item()


def spell(value: Any) -> str:
    """A cell as text. Lists and dicts are JSON; a missing value is nothing."""
    value = plain(value)
    if speller := _COMMON_TYPES.get(type(value)):
        return speller(value)
    value = _unwrapped(value)
    if value is None:
        return ""
    return _as_json(value, 0) if is_nested(value) else _spell_scalar(value)


def is_nested(value: object) -> bool:
    return isinstance(value, list | tuple | Mapping | Set | np.ndarray)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Enum):
        return _unwrapped(value.value)
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, Attachment | type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return plain(value)


def _spell_scalar(value: Any) -> str:
    if isinstance(value, str | int):
        return str(value)
    if isinstance(value, float | Decimal):
        return _spell_number(value)
    if isinstance(value, dt.datetime):
        return _spell_datetime(value)
    if isinstance(value, dt.time):
        return f"{value:%H:%M:%S}{_fraction(value.microsecond * 1000)}{_offset(value)}"
    if isinstance(value, dt.timedelta):
        return _spell_duration(value)
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            raise RowError(
                "unusable value", "A cell holds bytes that are not text. Wrap a file in Image or Pdf."
            ) from None
    if isinstance(value, BrokenCell):
        raise value.error()
    text = str(value)
    # An object's address differs in every process, so its row would be bought again on every run.
    if isinstance(value, Attachment) or " at 0x" in text:
        raise RowError("unusable value", f"A value of type {type(value).__name__} cannot be written as text.")
    return text


def _spell_number(value: float | Decimal) -> str:
    if isinstance(value, float):
        text = repr(value)
        if "e" not in text:
            return text
        value = Decimal(text)
    if not value.is_finite():
        return repr(math.copysign(math.inf, value))
    if not value:
        return "0"
    # Trailing zeros go, because Arrow pads every decimal to the longest in its column.
    notation = "f" if value.adjusted() in _POSITIONAL_EXPONENTS else "e"
    digits, marker, exponent = format(value, notation).partition("e")
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + marker + exponent


def _spell_datetime(value: dt.datetime) -> str:
    fraction = _fraction(value.microsecond * 1000 + getattr(value, "nanosecond", 0))
    clock = f"{value.hour:02}:{value.minute:02}:{value.second:02}{fraction}{_offset(value)}"
    # pandas has no type for dates: it holds them as midnights.
    return value.date().isoformat() if clock == "00:00:00" else f"{value.date().isoformat()} {clock}"


def _spell_duration(value: dt.timedelta) -> str:
    if value.days < 0:
        return "-" + _spell_duration(-value)
    fraction = _fraction(value.microseconds * 1000 + getattr(value, "nanoseconds", 0))
    return f"{dt.timedelta(value.days, value.seconds)}{fraction}"


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".rstrip("0") if nanoseconds else ""


def _offset(value: dt.datetime | dt.time) -> str:
    offset = value.utcoffset()
    if offset is None:
        return ""
    hours, minutes = divmod(round(abs(offset).total_seconds() / 60), 60)
    return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}"


def _as_json(value: Any, depth: int) -> str:
    if depth > MAX_NESTING:
        raise RowError("unusable value", f"A cell is nested more than {MAX_NESTING} levels deep.")
    value = _unwrapped(value)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Mapping):
        # Arrow gives each dict the keys of all the others in its column, in an order of its own.
        entries = sorted((spell(k), _as_json(v, depth + 1)) for k, v in value.items() if not is_missing(v))
        return "{" + ", ".join(f"{_quoted(name)}: {item}" for name, item in entries) + "}"
    if is_nested(value):
        items = [_as_json(item, depth + 1) for item in value]
        return "[" + ", ".join(sorted(items) if isinstance(value, Set) else items) + "]"
    text = _spell_scalar(value)
    return text if isinstance(value, int | float | Decimal) else _quoted(text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


# A short cut for the types that fill most columns.
_COMMON_TYPES: dict[type, Callable[[Any], str]] = {
    str: str,
    int: str,
    bool: str,
    float: _spell_number,
    dt.date: str,
    dt.datetime: _spell_datetime,
}
