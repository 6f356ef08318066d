"""One file of a source, on this machine or in an object store."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from perf_dagster.inputs.paths import Location, shown_path
from perf_dagster.records import BatchError

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_REMOTE_BLOCK_BYTES = 8 << 20


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Name the file in any error, of which each store's client and each parser has its own kinds."""
    try:
        yield
    except BatchError:
        raise
    except Exception as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else shown_path(error)
        raise BatchError(f"Cannot read {label}: {cause or type(error).__name__}") from error


class SourceFile:
    """It is opened anew for each pass and never kept open, since a glob can match thousands of files."""

    def __init__(self, location: Location, folders: Sequence[str] = (), default_format: str = "") -> None:
        self.location = location
        self.folders = folders  # those between the file and the part of the source that the user spelt out
        self.label = shown_path(location)
        name = PurePosixPath(self.label.replace(os.sep, "/").lower())
        self._compression = _COMPRESSIONS.get(name.suffix)
        self.format = (name.with_suffix("") if self._compression else name).suffix or default_format
        self._version: tuple[int, int] | None = None

    @contextmanager
    def stream(self) -> Iterator[Any]:
        """The file's bytes, decompressed, from start to end."""
        with reading(self.label), self._open() as file:
            yield pa.input_stream(file, compression=self._compression) if self._compression else file

    @contextmanager
    def seekable(self) -> Iterator[Any]:
        with self.stream() as file:
            yield io.BytesIO(file.read()) if self._compression else file

    @contextmanager
    def _open(self) -> Iterator[Any]:
        location = self.location
        if not isinstance(location, Path):
            with location.fs.open(location.path, "rb", block_size=_REMOTE_BLOCK_BYTES) as remote:
                yield remote
            return
        with location.open("rb") as file:
            self._check_unchanged(file.fileno())
            yield file
            self._check_unchanged(file.fileno())

    def _check_unchanged(self, descriptor: int) -> None:
        """Or its rows could be read under an earlier header, or end where a writer has got to."""
        status = os.fstat(descriptor)
        version = (status.st_size, status.st_mtime_ns)
        if self._version not in (None, version):
            raise BatchError(f"{self.label} changed while it was read. Run again once it has been written.")
        self._version = version
