"""Writes a table to a file of the kind that its suffix names, a chunk at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any, TextIO

import msgspec
import pyarrow as pa

from perf_dagster.inputs import Location, resolve_path, shown_path, to_frame
from perf_dagster.records import BatchError
from perf_dagster.results.destination import replacing
from perf_dagster.results.parquet import write_parquet
from perf_dagster.results.sheets import escape_formula

_ROWS_AT_ONCE = 2_000  # as Python objects, embeddings are eight times their size
_JSON = msgspec.json.Encoder(
    enc_hook=lambda value: value.isoformat() if isinstance(value, date) else str(value)
)


def write_table(chunks: Iterable[pa.Table], file: str) -> int:
    """Returns the number of rows. After an error, the file is as it was."""
    path, rows = resolve_path(file), 0

    def counted() -> Iterator[pa.Table]:
        nonlocal rows
        for chunk in chunks:
            rows += len(chunk)
            yield chunk

    try:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                write_parquet(counted(), path)
            case ".csv":  # Excel takes it for UTF-8 only with a byte-order mark
                _write_text(_csv, counted(), path, "utf-8-sig")
            case ".jsonl" | ".ndjson":
                _write_text(_json_lines, counted(), path, "utf-8")
            case _:
                raise BatchError(f"{shown_path(path)} must end in .csv, .jsonl or .parquet.")
    except OSError as error:
        raise BatchError(f"Cannot write {shown_path(path)}: {error.strerror or error}.") from None
    return rows


def _write_text(
    write: Callable[[Iterable[pa.Table], TextIO], None],
    chunks: Iterable[pa.Table],
    path: Location,
    encoding: str,
) -> None:
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding, newline="")
        write(chunks, text)
        text.detach()


def _csv(chunks: Iterable[pa.Table], file: TextIO) -> None:
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for number, chunk in enumerate(chunks):
        if number == 0:
            writer.writerow(map(_cell, chunk.column_names))
        writer.writerows(map(_cell, row) for row in _rows(chunk))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_formula(value)
    if isinstance(value, list | tuple | dict):
        return _JSON.encode(value).decode()
    return value


def _json_lines(chunks: Iterable[pa.Table], file: TextIO) -> None:
    for chunk in chunks:
        names = chunk.column_names
        file.writelines(
            f"{_JSON.encode(dict(zip(names, row, strict=True))).decode()}\n" for row in _rows(chunk)
        )


def _rows(chunk: pa.Table) -> Iterator[tuple[Any, ...]]:
    """The source's own values, with None for each kind of missing one."""
    for start in range(0, len(chunk), _ROWS_AT_ONCE):
        frame = to_frame(chunk.slice(start, _ROWS_AT_ONCE))
        yield from frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
