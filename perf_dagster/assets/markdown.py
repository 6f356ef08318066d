"""Markdown in which rows' text and models' replies stay text."""

import re
from collections.abc import Iterable, Sequence

from perf_dagster.results.amounts import plain_number

CELL_CHARS = 160  # fewer than are stored of an input, so that a cut always ends in "…"
BLOCK_CHARS = 6_000

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_MARKUP = re.compile(r"[\\`*<~]|(?<=\])\(|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
# The UI makes a link of an address even if it is escaped, but not if it is code.
_ADDRESS = re.compile(r"([\w.+-]*(?:://|www\.|@)[\w./?=&%#:@~+-]*)", re.IGNORECASE)


def text(value: object, limit: int = CELL_CHARS) -> str:
    spelt = "" if value is None else plain_number(value, 10) if isinstance(value, float) else str(value)
    return _escaped(spelt if len(spelt) <= limit else spelt[: limit - 1] + "…", _PUNCTUATION)


def prose(message: str) -> str:
    """A message of ours, which may quote a label. Its later lines become a list.

    Only what would be markup is escaped, since the run's log shows it as it is.
    """
    first, *items = (_escaped(line, _MARKUP) for line in message.split("\n"))
    return "\n- ".join([first, *filter(None, items)])


def table(header: Sequence[object], rows: Iterable[Sequence[object]], last_limit: int = CELL_CHARS) -> str:
    lines = [[*map(text, cells), text(last, last_limit)] for *cells, last in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code(content: str) -> str:
    return f"`` {content.replace('``', '` `')} ``" if "`" in content else f"`{content}`"


def block(content: str, language: str = "") -> str:
    rest = f"\n\n{BLOCK_CHARS:,} of {len(content):,} characters shown." * (len(content) > BLOCK_CHARS)
    content = content[:BLOCK_CHARS]
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", content)), default=0))
    return f"{fence}{language}\n{content}\n{fence}{rest}"


def _escaped(content: str, markup: re.Pattern[str]) -> str:
    return "".join(
        f"`{piece}`" if number % 2 else markup.sub(r"\\\g<0>", piece)
        for number, piece in enumerate(_ADDRESS.split(" ".join(content.split())))
    )
