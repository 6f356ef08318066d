"""Finding the header of a sheet or a delimited file, below any title and empty rows."""

from collections.abc import Sequence
from typing import NamedTuple

from perf_dagster.inputs.names import fold, listed
from perf_dagster.records import BatchError

MAX_HEADER_ROW = 100


class Header(NamedTuple):
    """Of two candidates, the greater is the likelier."""

    matches: int  # how many of the batch's columns it names
    rank: int  # its row, negated: the earlier the better
    filled: int

    @property
    def row(self) -> int:
        return -self.rank


def find_header(rows: Sequence[Sequence[str]], named: Sequence[str]) -> Header | None:
    """The first row that names most of the batch's columns; failing that, the first that is no title."""
    wanted = set(map(fold, named))
    candidates = [
        Header(len(wanted.intersection(map(fold, cells))), -row, filled)
        for row, cells in enumerate(rows)
        if (filled := _filled(cells))
    ]
    if not candidates or max(candidates).matches:
        return max(candidates, default=None)
    widest = max(each.filled for each in candidates)
    return next(each for each in candidates if each.filled * 2 > widest)


def check_header(rows: Sequence[Sequence[str]], header: Header, named: Sequence[str], label: str) -> None:
    """Refuse where a row above the header, or the next one, may be the real header."""
    wanted = set(map(fold, named))
    if header.matches > 1 or header.matches < len(wanted):
        return  # certain; or a column is missing, which has its own message
    cells = rows[header.row]
    rivals = []
    if header.row and _filled(rows[header.row - 1]):  # no empty row sets a title apart
        above = [row for row in rows[: header.row] if _filled(row)]
        if header.matches:
            rivals = [row for row in above if _filled(row) >= header.filled > 1]
        else:
            rivals = [row for row in above if _filled(row) > 1 or len(row) != len(cells)]
    if header.filled == 1:  # perhaps a title that happens to be a column's name
        following = next((row for row in rows[header.row + 1 :] if _filled(row)), [])
        rivals += [following] if _filled(following) > 1 and wanted & set(map(fold, following)) else []
    if rivals:
        raise BatchError(
            f"Cannot tell which row of {label} is the header: {listed(cells)} or {listed(rivals[0])}. "
            "Remove what stands above the header, or name two of its columns in `key` or `keep`."
        )


def column_name(cell: str, position: int) -> str:
    return cell.strip() or f"column_{position + 1}"


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
