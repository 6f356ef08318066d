"""Stored things (batches, files): who may see them, and how they are listed."""

import time
from abc import ABC, abstractmethod

from perf_dagster.testing.apis import Body
from perf_dagster.testing.http import Request
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Rejected
from perf_dagster.testing.vendors import new_id


class Stored(ABC):
    def __init__(self, id_prefix: str, owner: str) -> None:
        self.id = new_id(id_prefix)
        self.owner = owner  # an API key
        self.created_at = time.time()

    @abstractmethod
    def describe(self) -> Body: ...


class Collection[Item: Stored]:
    def __init__(self, model: Model, noun: str) -> None:
        self.items: dict[str, Item] = {}
        self._model = model
        self._noun = noun

    def get(self, request: Request, item_id: str) -> Item:
        item = self.items.get(item_id)
        if item is None or not self._may_see(request, item):
            raise Rejected(404, f"No {self._noun} found with id '{item_id}'.")
        return item

    def newest_first(self, request: Request) -> list[Item]:
        listed_until = time.time() - self._model.settings.batch_list_lag_s
        return [
            item
            for item in reversed(self.items.values())
            if item.created_at <= listed_until and self._may_see(request, item)
        ]

    def _may_see(self, request: Request, item: Item) -> bool:
        return not self._model.settings.batch_private or item.owner == request.api_key


def page[Item: Stored](
    items: list[Item], query: dict[str, str], *, default_limit: int, max_limit: int
) -> Body:
    stated = query.get("limit", str(default_limit))
    if not stated.isdecimal() or not 1 <= (limit := int(stated)) <= max_limit:
        raise Rejected(400, f"limit: must be from 1 to {max_limit}")

    # Ids grow with time, so a cursor still has its place after its item is deleted.
    ascending = query.get("order") == "asc"
    if after := query.get("after") or query.get("after_id"):
        items = [item for item in items if (item.id > after if ascending else item.id < after)]
    if before := query.get("before_id"):
        items = [item for item in items if item.id > before]
    if ascending:
        items = items[::-1]
    shown = items[-limit:] if before else items[:limit]
    return {
        "data": [item.describe() for item in shown],
        "has_more": len(items) > limit,
        "first_id": shown[0].id if shown else None,
        "last_id": shown[-1].id if shown else None,
    }
