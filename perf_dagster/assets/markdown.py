"""Markdown in which rows' text and models' replies stay text."""

import re
from collections.abc import Iterable, Sequence

from perf_dagster.results.amounts import plain_number

CELL_CHARS = 160
BLOCK_CHARS = 6_000

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# The UI makes a link of an address even if it is escaped, but not if it is code.
_ADDRESS = re.compile(r"([\w.+-]*(?:://|www\.|@)[\w./?=&%#:@~+-]*)", re.IGNORECASE)


def text(value: object, limit: int = CELL_CHARS) -> str:
    spelt = "" if value is None else plain_number(value, 10) if isinstance(value, float) else str(value)
    line = _shortened(" ".join(spelt.split()), limit)
    return "".join(
        f"`{piece}`" if number % 2 else _PUNCTUATION.sub(r"\\\g<0>", piece)
        for number, piece in enumerate(_ADDRESS.split(line))
    )


def table(header: Sequence[object], rows: Iterable[Sequence[object]], limit: int = CELL_CHARS) -> str:
    lines = [[text(cell, limit) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code(content: str) -> str:
    return f"`` {content.replace('``', '` `')} ``" if "`" in content else f"`{content}`"


def block(content: str, language: str = "") -> str:
    content = _shortened(content, BLOCK_CHARS)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", content)), default=0))
    return f"{fence}{language}\n{content}\n{fence}"


def _shortened(content: str, limit: int) -> str:
    return content if len(content) <= limit else content[: limit - 1] + "…"
