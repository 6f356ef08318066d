"""A row on its way to the provider, and where its reply comes from."""

from collections.abc import Mapping
from dataclasses import dataclass

from perf_dagster.store.submissions import SubmittedRow
from perf_dagster.wire import Pricer


class Row(SubmittedRow, gc=False):
    prompt: bytes = b""
    files: Mapping[str, bytes] | None = None
    unusable_reply: str | None = None  # the text of its last one
    throttles: int = 0  # those that point to the row, not to a rate limit
    throttled_at: float = 0.0


type Call = list[Row]
"""The rows of one request: one, or many for embeddings and packs."""


@dataclass(frozen=True)
class Route:
    origin: int
    model: str
    output_cap: int | None
    pricer: Pricer
    packed_origin: int | None = None  # of the answers that come in packs
    submitted_at: float | None = None  # a provider batch is billed to that day, however late it is read
