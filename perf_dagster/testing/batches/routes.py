"""The routes of both Batch APIs, the hook around each step, and the clock that moves batches on."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from perf_dagster.testing.apis import Body
from perf_dagster.testing.batches.anthropic_batches import AnthropicBatches
from perf_dagster.testing.batches.batch import Batch
from perf_dagster.testing.batches.collection import Collection
from perf_dagster.testing.batches.openai_batches import OpenAIBatches
from perf_dagster.testing.batches.openai_files import OpenAIFiles
from perf_dagster.testing.http import Connection, Delivery, Request, response
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Failure, Rejected, as_failure
from perf_dagster.testing.vendors import ANTHROPIC, OPENAI, Vendor

ADVANCE_EVERY_S = 0.02


class Route(NamedTuple):
    vendor: Vendor
    method: bytes
    path_end: str  # a regular expression; its group is the id
    step: str
    serve: Callable[..., Body | bytes]


def _poll(collection: Collection[Any], request: Request, batch_id: str) -> Body:
    batch: Batch = collection.get(request, batch_id)
    return batch.describe()


def _cancel(collection: Collection[Any], request: Request, batch_id: str) -> Body:
    batch: Batch = collection.get(request, batch_id)
    batch.cancel()
    return batch.describe()


class BatchRoutes:
    def __init__(self, model: Model, loop: asyncio.AbstractEventLoop) -> None:
        self._model = model
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None
        files = OpenAIFiles(model)
        openai, anthropic = OpenAIBatches(model, files), AnthropicBatches(model)
        self._collections = (openai.collection, anthropic.collection)
        an_id = "/([^/]+)"
        # Any prefix is allowed, so Anthropic's paths, which end as OpenAI's do, must come first.
        self._routes = (
            Route(ANTHROPIC, b"POST", "/messages/batches", "create", anthropic.create),
            Route(ANTHROPIC, b"GET", "/messages/batches", "list", anthropic.list),
            Route(
                ANTHROPIC, b"GET", f"/messages/batches{an_id}", "poll", partial(_poll, anthropic.collection)
            ),
            Route(
                ANTHROPIC,
                b"POST",
                f"/messages/batches{an_id}/cancel",
                "cancel",
                partial(_cancel, anthropic.collection),
            ),
            Route(ANTHROPIC, b"GET", f"/messages/batches{an_id}/results", "download", anthropic.results),
            Route(ANTHROPIC, b"DELETE", f"/messages/batches{an_id}", "delete", anthropic.delete),
            Route(OPENAI, b"POST", "/batches", "create", openai.create),
            Route(OPENAI, b"GET", "/batches", "list", openai.list),
            Route(OPENAI, b"GET", f"/batches{an_id}", "poll", partial(_poll, openai.collection)),
            Route(OPENAI, b"POST", f"/batches{an_id}/cancel", "cancel", partial(_cancel, openai.collection)),
            Route(OPENAI, b"POST", "/files", "upload", files.upload),
            Route(OPENAI, b"GET", "/files", "list_files", files.list),
            Route(OPENAI, b"GET", f"/files{an_id}", "get_file", files.get),
            Route(OPENAI, b"GET", f"/files{an_id}/content", "download", files.content),
            Route(OPENAI, b"DELETE", f"/files{an_id}", "delete", files.delete),
        )

    def handle(self, path: str, request: Request, connection: Connection) -> bool:
        """Serve the request, if it is for one of these routes."""
        if "/deployments/" in path:  # Azure keeps files and batches outside its deployments
            return False
        for route in self._routes:
            if route.method == request.method and (found := re.search(f"{route.path_end}$", path)):
                connection.deliver(self._serve(route, request, *found.groups()))
                return True
        return False

    def advance(self) -> None:
        unfinished = False
        for collection in self._collections:
            for batch in collection.items.values():
                if batch.ending is None:
                    batch.advance()
                    unfinished |= batch.ending is None
        if self._timer is not None:
            self._timer.cancel()
        if unfinished and not self._model.settings.batch_hold:
            self._timer = self._loop.call_later(ADVANCE_EVERY_S, self.advance)

    def _serve(self, route: Route, request: Request, *ids: str) -> Delivery:
        vendor = route.vendor
        if failure := self._model.access_error(vendor, request) or self._hook(f"before_{route.step}"):
            return vendor.delivery(failure)
        self.advance()
        try:
            result = route.serve(request, *ids)
        except Rejected as rejected:
            return vendor.fail(rejected.error)
        self.advance()
        if failure := self._hook(f"after_{route.step}"):
            return vendor.delivery(failure)
        if isinstance(result, bytes):
            return response(200, result, b"content-type: application/octet-stream\r\n")
        return vendor.respond(result)

    def _hook(self, name: str) -> Failure | None:
        hook = self._model.settings.on_batch_step
        return None if hook is None else as_failure(hook(name))
