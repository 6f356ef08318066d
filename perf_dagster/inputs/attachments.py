"""Images and PDFs in prompts. A file is known by its content, so moving it buys nothing again."""

import base64
import functools
import hashlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from perf_dagster.inputs.errors import RowError
from perf_dagster.records import BatchError, FilePart, LinkPart

MAX_FILE_BYTES = 50_000_000

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "application/pdf": re.compile(rb".{0,1024}?%PDF-", re.DOTALL),  # readers allow a short preamble
}
_URL = re.compile(r"https?://", re.IGNORECASE)
_DATA_URL = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)


class FileRef(Struct, frozen=True, omit_defaults=True):
    """The content behind a `FilePart`: a path to read when the row is sent, or the bytes themselves."""

    sha256: str
    size: int
    path: str | None = None
    data: bytes | None = None

    def read(self) -> bytes:
        if self.path is None:
            return self.data or b""
        try:
            with open(self.path, "rb") as file:
                content = file.read(self.size + 1)
        except OSError as error:
            raise BatchError(
                f"Cannot read {self.path}: {error.strerror}. It must be readable wherever the buckets run."
            ) from error
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise BatchError(f"{self.path} has changed since the plan was made. Materialize the plan again.")
        return content


@dataclass(frozen=True, repr=False)
class Attachment:
    source: str | os.PathLike[str] | bytes

    kind: ClassVar[Literal["image", "pdf"]]
    _media_prefix: ClassVar[str]
    _described: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | os.PathLike | bytes | bytearray | memoryview):
            raise BatchError(
                f"{type(self).__name__} takes a path, bytes or a URL, not {type(self.source).__name__}."
            )

    def __repr__(self) -> str:
        # A URL's query often holds a signature.
        shown = str(self.source).partition("?")[0] if isinstance(self.source, str | os.PathLike) else None
        return f"{type(self).__name__}({'<bytes>' if shown is None else repr(shown[:200])})"

    def resolve(self) -> tuple[FilePart, FileRef] | tuple[LinkPart, None]:
        """The part that stands for this in a message, and its content unless the provider fetches it."""
        source = self.source
        if isinstance(source, str) and _URL.match(source):
            return LinkPart(self.kind, source), None
        if isinstance(source, str) and (prefix := _DATA_URL.match(source)):
            source = decode_base64(source[prefix.end() :])
        if isinstance(source, str | os.PathLike):
            media_type, file = _examine_path(source)
        else:
            content = bytes(source)
            _check_size(len(content), "The attachment")
            media_type, file = _media_type(content), FileRef(_sha256(content), len(content), data=content)
        if not media_type.startswith(self._media_prefix):
            raise RowError("unsupported file", f"{file.path or 'The attachment'} is not {self._described}.")
        return FilePart(media_type, file.sha256), file


class Image(Attachment):
    """A PNG, JPEG, GIF or WebP image in a prompt: a path, its bytes, or a URL that the provider fetches."""

    kind = "image"
    _media_prefix = "image/"
    _described = "a PNG, JPEG, GIF or WebP image"


class Pdf(Attachment):
    """A PDF in a prompt: a path, its bytes, or a URL that the provider fetches."""

    kind = "pdf"
    _media_prefix = "application/pdf"
    _described = "a PDF"


def attachments_in(cell: object) -> list[Attachment]:
    """The attachments of a cell that holds one, or a list of nothing else."""
    if isinstance(cell, list | tuple) and all(isinstance(item, Attachment) for item in cell):
        return list(cell)
    return [cell] if isinstance(cell, Attachment) else []


def is_url(text: str) -> bool:
    return bool(_URL.match(text) or _DATA_URL.match(text))


def decode_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise RowError("unsupported file", f"The attachment is not valid base64: {error}.") from error


def _examine_path(source: str | os.PathLike[str]) -> tuple[str, FileRef]:
    if re.match(r"\w{2,}://", str(source)):
        scheme = str(source).partition(":")[0]
        raise RowError("unreadable file", f"Cannot fetch {scheme}:// URLs. Give the bytes, or an https URL.")
    try:
        path = Path(source).expanduser().absolute()
        str(path).encode()  # it goes into the store
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise RowError("unreadable file", f"{path} is not a file.")
        _check_size(status.st_size, str(path))
        return _examine_file(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except RowError:
        raise
    except FileNotFoundError as error:
        raise RowError("missing file", f"There is no file {error.filename}.") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise RowError("unreadable file", f"Cannot read the attachment: {error}.") from error


@functools.lru_cache(maxsize=256)
def _examine_file(path: Path, version: tuple[int, ...]) -> tuple[str, FileRef]:
    """Cached by `version`, so that an example image in every row's prompt is hashed once."""
    content = path.read_bytes()
    return _media_type(content), FileRef(_sha256(content), len(content), path=str(path))


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise RowError("file too large", f"{name} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}.")


def _media_type(content: bytes) -> str:
    return next((name for name, signature in _SIGNATURES.items() if signature.match(content)), "")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
