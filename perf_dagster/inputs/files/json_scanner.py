"""The objects in a JSON file, whether one to a line, in arrays, or spread over lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.inputs.files.text import MAX_ROW_CHARS, count_lines, row_too_long, text_pieces
from perf_dagster.records import BatchError

type Record = dict[str, Any]

_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")  # files that were joined end to end keep their byte-order marks
_decode_lines = msgspec.json.Decoder(Record).decode_lines
_decode_one = json.JSONDecoder().raw_decode  # slower, but it takes NaN and says where the value ends


def record_lists(file: SourceFile, encoding: str | None) -> Iterator[list[Record]]:
    """The objects that have fields, about a megabyte of them at a time."""
    scanner = _Scanner(file)
    for piece in text_pieces(file, encoding):
        if records := scanner.take(piece):
            yield records
    if records := scanner.take("", at_end=True):
        yield records


class _Scanner:
    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._text = ""  # not yet decoded
        self._line = 1  # on which that starts
        self._in_array = False

    def take(self, piece: str, *, at_end: bool = False) -> list[Record]:
        """The objects that this piece completes."""
        self._text += piece
        records = self._whole_lines() + self._one_by_one(at_end)
        if len(self._text) > MAX_ROW_CHARS:
            raise row_too_long(self._file, self._line)
        if at_end and self._in_array:
            raise BatchError(
                f"{self._file.label} ends on line {self._line} without closing its array. It may be cut off."
            )
        return list(filter(None, records))

    def _whole_lines(self) -> list[Record]:
        end = self._text.rfind("\n") + 1
        try:
            records = _decode_lines(self._text[:end])
        except ValueError, RecursionError:
            return []
        self._advance(end)
        return records

    def _one_by_one(self, at_end: bool) -> list[Record]:
        text, records = self._text, []
        position = _skip(text, 0)
        while position < len(text):
            if text[position] == "[]"[self._in_array]:
                self._in_array = not self._in_array
                position += 1
            elif text[position] != "{":
                raise self._not_an_object(position, f"it starts with {text[position : position + 20]!r}")
            else:
                try:
                    record, position = _decode_one(text, position)
                except json.JSONDecodeError as error:
                    # No token spans lines, so a fault before the last line is not for want of more text.
                    if at_end or "\n" in text[error.pos :]:
                        fault = f"{error.msg.removesuffix(' at')} on line {self._line_at(error.pos)}"
                        raise self._not_an_object(position, fault) from None
                    break
                except (ValueError, RecursionError) as error:
                    raise self._not_an_object(position, str(error)) from None
                records.append(record)
            position = _skip(text, position)
        self._advance(position)
        return records

    def _advance(self, position: int) -> None:
        self._line, self._text = self._line_at(position), self._text[position:]

    def _line_at(self, position: int) -> int:
        return self._line + count_lines(self._text[:position])

    def _not_an_object(self, position: int, fault: str) -> BatchError:
        return BatchError(
            f"Line {self._line_at(position)} of {self._file.label} is not a JSON object: {fault}. "
            "Each row must be an object, on a line of its own or in an array."
        )


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_ROWS.match(text, position)
    return gap.end() if gap else position
