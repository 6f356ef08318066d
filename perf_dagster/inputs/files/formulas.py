"""Formulas in an .xlsx file that have no saved value, which the workbook reader takes for empty cells.

Programs that write workbooks leave them so: only a spreadsheet program computes them.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

_ADDRESS = re.compile(r"([A-Z]+)(\d+)")


def unsaved_formulas(file: Any, sheet: str) -> Iterator[tuple[int, int]]:
    """The row and column of each, counted from 0."""
    with zipfile.ZipFile(file) as archive, archive.open(_sheet_path(archive, sheet)) as xml:
        row = -1
        for _, element in ElementTree.iterparse(xml):
            if element.tag.endswith("}row"):
                row = int(element.get("r", row + 2)) - 1
                if element.find("*/{*}f") is not None:
                    yield from ((row, column) for column in _unsaved_columns(element))
                element.clear()


def column_letters(column: int) -> str:
    return (column_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _unsaved_columns(row: ElementTree.Element) -> Iterator[int]:
    column = -1
    for cell in row:
        address = _ADDRESS.fullmatch(cell.get("r", ""))
        column = _column_number(address[1]) if address else column + 1
        value = cell.findtext("{*}v")
        is_saved = value or (value == "" and cell.get("t") == "str") or cell.find("{*}is") is not None
        if cell.find("{*}f") is not None and not is_saved:
            yield column


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def _sheet_path(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
    attributes = next(each.attrib for each in sheets if each.get("name") == sheet)
    link = next(value for name, value in attributes.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
