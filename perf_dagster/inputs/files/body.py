"""Telling the rows below a header from what is not data: empty rows, the header again, and totals."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from perf_dagster.inputs.cells import BrokenCell
from perf_dagster.inputs.names import fold, listed
from perf_dagster.records import BatchError

type Row = tuple[int, list[Any]]  # its number in the file, and its cells; an empty cell is ""

TOTAL_LABELS = frozenset(
    label + colon
    for label in (
        *("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "gesamtergebnis"),
        *(
            "totaal",
            "totale",
            "total général",
            "total general",
            "total geral",
            "razem",
            "итого",
            "合計",
            "合计",
        ),
    )
    for colon in ("", ":")
)
_AMOUNT = re.compile(r"[^\w-]*(?:[A-Z]{3} ?)?(-?[^\w-]?\d[\d\s.,']*)\W*(?:[A-Z]{3})?")
_LONGEST_LABEL = max(map(len, TOTAL_LABELS)) + 10  # with stray spaces


def is_header(cells: Sequence[Any], header: Sequence[str]) -> bool:
    """Whether the cells name the same columns, in any order."""
    return sorted(fold(str(cell)) for cell in cells) == sorted(map(fold, header))


def data_rows(
    rows: Iterable[Row], header: Sequence[str], every_row: Callable[[], Iterable[Row]], place: str
) -> Iterator[list[Any]]:
    """The data in `rows`, with its cells in the header's order.

    `every_row` reads from the header again, to check totals. `place` is as in "line {} of a.csv".
    """
    names = list(map(fold, header))
    can_repeat = sum(map(bool, names)) > 1  # in a single column, its name may well be a value
    longest_name = max(map(len, header)) + _LONGEST_LABEL
    order: list[int] | None = None
    totals: Row | None = None  # held back until it is known to end its table
    section = 0
    for number, cells in rows:
        first = next((cell for cell in cells if not _is_blank(cell)), None)
        if first is None:
            continue
        label = fold(first) if isinstance(first, str) and len(first) <= longest_name else None
        if can_repeat and label in names and is_header(cells, header):  # files that were joined end to end
            if totals and not _is_totals(totals, section, every_row, place):
                yield _ordered(totals[1], order)
            totals, section, order = None, number, _order(names, cells)
            continue
        if totals:
            yield _ordered(totals[1], order)
            totals = None
        if can_repeat and label in TOTAL_LABELS:
            totals = (number, cells)
        else:
            yield _ordered(cells, order)
    if totals and not _is_totals(totals, section, every_row, place):
        yield _ordered(totals[1], order)


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and (not cell or cell.isspace())


def _order(names: list[str], cells: Sequence[Any]) -> list[int] | None:
    found = [fold(str(cell)) for cell in cells]
    if found == names:
        return None
    positions = sorted(range(len(found)), key=found.__getitem__)
    by_name = sorted(range(len(names)), key=names.__getitem__)
    return [position for _, position in sorted(zip(by_name, positions, strict=True))]


def _ordered(cells: list[Any], order: list[int] | None) -> list[Any]:
    return cells if order is None else [cells[position] for position in order]


def _is_own_text(cell: Any) -> bool:
    """Whether a cell is more than the label, the amounts and the dashes that fill a row of totals."""
    if isinstance(cell, BrokenCell) or _amount(cell, ".") is not None:
        return False
    return not isinstance(cell, str) or (fold(cell) not in TOTAL_LABELS and any(map(str.isalnum, cell)))


def _amount(cell: Any, point: str) -> float | None:
    if type(cell) in (int, float):
        return float(cell)
    if not isinstance(cell, str) or not (match := _AMOUNT.fullmatch(cell)):
        return None
    digits = re.sub(f"[^-0-9{point}]", "", match[1]).replace(point, ".")
    try:
        return float(digits)
    except ValueError:
        return math.nan  # a number, but with the other decimal point


def _is_totals(candidate: Row, section: int, every_row: Callable[[], Iterable[Row]], place: str) -> bool:
    """A last row labelled as totals is left out only if it adds up. Total is also a company."""
    last, cells = candidate
    has_text = any(map(_is_own_text, cells))
    if not has_text and any(isinstance(cell, BrokenCell) for cell in cells):
        return True  # a formula, with no value to check
    above = (row for number, row in every_row() if section < number < last)
    # Beside text, one equal number above is no sign of a sum.
    adds_up = _adds_up(cells, above, least_terms=2 if has_text else 1)
    if adds_up == has_text:
        raise BatchError(
            f"Cannot tell whether {place.replace('{}', str(last), 1)} is data or a row of totals: "
            f"{listed(list(map(str, cells)))}. If it is totals, remove it. If it is data, move it up."
        )
    return adds_up


def _adds_up(cells: list[Any], above: Iterable[list[Any]], *, least_terms: int) -> bool:
    """Whether one of the cells is the sum of its column."""
    stated = {
        (n, point): amount
        for n, cell in enumerate(cells)
        for point in ".,"
        if (amount := _amount(cell, point))
    }
    sums, terms = dict.fromkeys(stated, 0.0), dict.fromkeys(stated, 0)
    for row in above if stated else ():
        for n, point in stated:
            if amount := _amount(row[n], point):
                sums[n, point] += amount
                terms[n, point] += 1
    return any(
        terms[column] >= least_terms and math.isclose(sums[column], amount, abs_tol=0.005)
        for column, amount in stated.items()
    )
