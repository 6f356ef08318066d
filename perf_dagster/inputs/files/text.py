"""The text of a file, a piece at a time."""

import codecs
from collections.abc import Iterator

import webencodings

from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.records import BatchError

PIECE_BYTES = 1 << 20
MAX_ROW_CHARS = 32_000_000

_ADVICE = 'Save it as UTF-8, or name its encoding, as in encoding="cp1252" for Windows in Western Europe.'


def text_pieces(file: SourceFile, encoding: str | None) -> Iterator[str]:
    """Pieces that may end anywhere but inside a CRLF. A byte-order mark wins over `encoding`."""
    codec = codecs.lookup(encoding or "utf-8")
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(codec.name, codec), errors="strict")
    line, held, at_end = 1, "", False
    with file.stream() as stream:
        while not at_end:
            data = stream.read(PIECE_BYTES)
            at_end = not data
            try:
                text = held + decoder.decode(data, final=at_end)
            except UnicodeDecodeError as error:
                name = decoder.encoding.name
                line += count_lines(held + error.object[: error.start].decode(name, "replace"))
                raise BatchError(
                    f"Line {line} of {file.label} is not {name.upper()} text: it holds the bytes "
                    f"{error.object[error.start : error.end].hex(' ').upper()}. If the file is damaged or "
                    f"cut off there, mend that line. If not, it is in another encoding. {_ADVICE}"
                ) from None
            if line == 1 and "\0" in text[:4]:
                raise BatchError(f"Line 1 of {file.label} is not {codec.name.upper()} text. {_ADVICE}")
            text, held = (text[:-1], "\r") if text.endswith("\r") and not at_end else (text, "")
            line += count_lines(text)
            if text:
                yield text


def count_lines(text: str) -> int:
    """How many line ends there are, of any of the three kinds."""
    returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + returns


def row_too_long(file: SourceFile, line: int) -> BatchError:
    return BatchError(
        f"The row that starts on line {line} of {file.label} is over {MAX_ROW_CHARS:,} characters, "
        "the limit. Look for a quote or a bracket that is never closed."
    )
