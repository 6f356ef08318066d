"""Keeps Python's cycle collector from walking all of Dagster's objects every few thousand rows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

ALLOCATIONS_PER_COLLECTION = 100_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Rows make many short-lived objects and no cycles. At the default, collecting takes 7% of a run."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < ALLOCATIONS_PER_COLLECTION:  # the user's own choice, or another step's
        yield
        return
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
