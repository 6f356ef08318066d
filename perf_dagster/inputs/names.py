"""Matching the names that a batch uses to the columns that a source has."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from perf_dagster.records import BatchError

_NAMES_SHOWN = 30
_NAME_CHARS_SHOWN = 60


def fold(name: str) -> str:
    """A name without what people do not see as a difference: case, stray spaces, Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").casefold().split())


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:_NAME_CHARS_SHOWN]) for name in names[:_NAMES_SHOWN])
    hidden = len(names) - _NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown


class ColumnNames:
    def __init__(self, names: Sequence[str], owner: str) -> None:
        self.names = names
        self._owner = owner
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            self._positions[fold(name)].append(position)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and fold(name) in self._positions

    def position(self, name: str) -> int:
        """Where `name` is. An exact match wins over those that differ in case or spaces."""
        alike = self._positions.get(fold(name))
        if not alike:
            raise BatchError(self.missing(name))
        matches = [position for position in alike if self.names[position] == name] or alike
        if len(matches) > 1:
            rivals = listed([self.names[position] for position in matches])
            raise BatchError(
                f"Column {name!r} is ambiguous: {self._owner} has {rivals}. Rename or drop all but one."
            )
        return matches[0]

    def missing(self, name: str) -> str:
        near = difflib.get_close_matches(fold(name), self._positions, n=1)
        hint = f" Did you mean {self.names[self._positions[near[0]][0]]!r}?" if near else ""
        return f"There is no column {name!r} in {self._owner}.{hint} Its columns are {listed(self.names)}."
