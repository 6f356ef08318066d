"""What a rerun still has to send, and how long answers must be kept for that to work."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, Protocol

from msgspec import Struct

from perf_dagster.policy.arguments import whole_number


class IdempotencyState(StrEnum):
    FRESH = "fresh"
    IN_FLIGHT = "in-flight"
    DONE = "done"


class IdempotencyLookup(Struct, frozen=True, gc=False):
    state: IdempotencyState
    result: str | None = None


class Keyed(Protocol):
    @property
    def key(self) -> Any: ...


class PeekableStore[Key](Protocol):
    def peek_many(self, keys: Sequence[Key], /) -> Sequence[IdempotencyLookup]:
        """One lookup for each key, in the same order. It claims nothing."""


class ResumePlan[Item: Keyed | Mapping[str, Any]](Struct, frozen=True):
    todo: list[Item]
    reused: int
    in_flight: int


def plan_resume[Item: Keyed | Mapping[str, Any]](
    items: Iterable[Item], store: PeekableStore[Any]
) -> ResumePlan[Item]:
    """Pick the items, in order, that have no answer and that nobody is working on."""
    items = list(items)
    states = [lookup.state for lookup in store.peek_many(_keys_of(items))]
    fresh = IdempotencyState.FRESH
    return ResumePlan(
        todo=[item for item, state in zip(items, states, strict=True) if state == fresh],
        reused=states.count(IdempotencyState.DONE),
        in_flight=states.count(IdempotencyState.IN_FLIGHT),
    )


def required_window_ms(job_duration_ms: int, retry_tail_ms: int, clock_skew_ms: int) -> int:
    """The shortest time to keep answers. With less, a job could outlive its own and buy them again."""
    return (
        whole_number("job_duration_ms", job_duration_ms, minimum=0)
        + whole_number("retry_tail_ms", retry_tail_ms, minimum=0)
        + whole_number("clock_skew_ms", clock_skew_ms, minimum=0)
    )


def _keys_of(items: Iterable[Any]) -> list[Any]:
    return [item.key if hasattr(item, "key") else item["key"] for item in items]
