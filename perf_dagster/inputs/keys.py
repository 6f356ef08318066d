"""Row keys: the user's own, in one spelling, or made from the prompt's inputs."""

import datetime as dt
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from perf_dagster.inputs.cells import BrokenCell, is_nested, plain, spell
from perf_dagster.inputs.columns import Column, values_of
from perf_dagster.inputs.errors import RowError
from perf_dagster.records import BatchError

_EXACT_FLOATS = {4: 2**24, 8: 2**53}  # by width in bytes: from here on, neighbouring integers are one float
_ROWS_SHOWN = 5


def canonical_key(value: object) -> str:
    """The key as the store knows it, from a scalar or, for several key columns, a list."""
    values = value if isinstance(value, list | tuple) else [value]
    try:
        texts = [_spell_key(item) for item in values]
    except RowError as error:
        raise BatchError(f"{value!r} is not a key: it {error}.") from None
    if not texts:
        raise BatchError("An empty list is not a key. Give one value for each key column.")
    return texts[0] if len(texts) == 1 else _joined(texts)


def keys_of(columns: Mapping[str, Column], locate: Callable[[int], str]) -> list[str]:
    """The key of each row. `locate` names a row by its index, for the error."""
    spelt = [_spell_column(name, column, locate) for name, column in columns.items()]
    return spelt[0] if len(spelt) == 1 else list(map(_joined, zip(*spelt, strict=True)))


def _check_exact(name: str, floats: NDArray[np.floating[Any]], locate: Callable[[int], str]) -> None:
    """Refuse floats so large that they may no longer be the ids that they were made from."""
    inexact = np.flatnonzero(np.abs(floats) >= _EXACT_FLOATS.get(floats.itemsize, np.inf))
    if inexact.size:
        raise BatchError(
            f"Key column {name!r} holds floats too large to be exact, such as {floats[inexact[0]]} in "
            f"{locate(int(inexact[0]))}, so digits may be lost. Load the column as integers or text."
        )


def _joined(texts: Sequence[str]) -> str:
    return msgspec.json.encode(texts).decode()


def _spell_column(name: str, column: Column, locate: Callable[[int], str]) -> list[str]:
    if isinstance(column, list):
        if float in set(map(type, column)):
            _check_exact(name, np.array([cell if type(cell) is float else 0.0 for cell in column]), locate)
    elif pa.types.is_floating(column.type):
        _check_exact(name, column.to_numpy(zero_copy_only=False), locate)
    elif pa.types.is_integer(column.type) and not column.null_count:
        return values_of(column.cast(pa.string()))
    values = values_of(column)
    kinds = set(map(type, values))
    if kinds == {int}:
        return list(map(str, values))
    if kinds == {str} and all(map(str.strip, values)) and all(map(str.isascii, values)):
        return values
    texts = []
    faults: dict[str, list[int]] = {}
    for index, value in enumerate(values):
        if isinstance(value, BrokenCell):
            raise BatchError(f"A row has no key in column {name!r}. {value.message}")
        try:
            texts.append(_spell_key(value))
        except RowError as error:
            faults.setdefault(str(error), []).append(index)
    for fault, indexes in faults.items():
        rows = ", ".join(map(locate, indexes[:_ROWS_SHOWN])) + (" and more" * (len(indexes) > _ROWS_SHOWN))
        raise BatchError(
            f"Key column {name!r} {fault} in {rows}. Fix or drop such rows, or choose another key."
        )
    return texts


def _spell_key(value: Any) -> str:
    value = plain(value)
    if is_nested(value):
        raise RowError("bad key", "holds a list or a dict")
    if isinstance(value, dt.datetime) and value.utcoffset() is not None:
        value = value.astimezone(dt.UTC)  # databases hand back instants in the reader's own zone
    try:
        text = spell(value)
        text.encode()
    except UnicodeEncodeError:
        raise RowError("bad key", "holds text that cannot be encoded as UTF-8") from None
    except RowError:
        if not isinstance(value, bytes):
            raise RowError("bad key", f"holds an object of type {type(value).__name__}") from None
        text = f"0x{value.hex()}"
    if not text.strip():
        raise RowError("bad key", "is null or blank")
    return text


def digest(inputs: bytes) -> bytes:
    """Eight bytes are enough: rows whose digests collide still differ by their occurrence number."""
    return hashlib.sha256(inputs).digest()[:8]


class Occurrences:
    """Numbers the rows that share a digest, in source order. It holds eight bytes a row."""

    def __init__(self) -> None:
        self._runs: list[NDArray[np.uint64]] = []  # each sorted, and larger than the next

    def keys(self, digests: list[bytes]) -> list[str]:
        numbers = np.frombuffer(b"".join(digests), dtype=np.uint64)
        order = np.argsort(numbers, kind="stable")
        run = numbers[order]
        earlier = np.arange(len(run)) - np.searchsorted(run, run)
        for seen in self._runs:
            earlier += np.searchsorted(seen, run, side="right") - np.searchsorted(seen, run)
        occurrence = np.empty_like(earlier)
        occurrence[order] = earlier + 1

        while self._runs and len(self._runs[-1]) <= len(run):
            run = np.concatenate([self._runs.pop(), run])
            run.sort()
        self._runs.append(run)
        return [f"{each.hex()}-{n}" for each, n in zip(digests, occurrence.tolist(), strict=True)]
