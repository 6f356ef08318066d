"""Where the marks of the report's plot go. The template draws them."""

import math
from typing import NamedTuple

import pandas as pd

WIDTH, HEIGHT = 680, 340
LEFT, RIGHT, TOP, BOTTOM = 64, 530, 16, 290  # the margin on the right is for a name
_LINE_HEIGHT = 15
_CHARACTER_WIDTH = 7
_NAME_CHARS = 20


class Axis:
    def __init__(self, low: float, high: float, start: int, end: int) -> None:
        rough = (high - low) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        self.ticks: list[float] = [
            n * step for n in range(math.floor(low / step), math.ceil(round(high / step, 9)) + 1)
        ]
        self._start, self._end = start, end

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self._start + share * (self._end - self._start), 1)


class Mark(NamedTuple):
    name: str
    x: float
    y: float
    low: float
    high: float
    name_y: float


class Plot:
    """Accuracy against cost, for the variants whose cost is known."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.cost = Axis(0, table["cost_per_1000"].max() or 1, LEFT, RIGHT)
        self.accuracy = Axis(table["accuracy_low"].min(), table["accuracy_high"].max(), BOTTOM, TOP)
        self.marks: list[Mark] = []
        for row in table.sort_values("accuracy", ascending=False).to_dict("records"):
            x = self.cost.place(row["cost_per_1000"])
            y, low, high = (self.accuracy.place(row[f"accuracy{end}"]) for end in ("", "_low", "_high"))
            name = row["variant"]
            name = name if len(name) <= _NAME_CHARS else name[: _NAME_CHARS - 1] + "…"
            self.marks.append(Mark(name, x, y, low, high, self._free_line(name, x, y)))

    def _free_line(self, name: str, x: float, y: float) -> float:
        """Names that would overlap are stacked."""
        for mark in self.marks:
            if -len(name) < (x - mark.x) / _CHARACTER_WIDTH < len(mark.name):
                y = max(y, mark.name_y + _LINE_HEIGHT)
        return y
