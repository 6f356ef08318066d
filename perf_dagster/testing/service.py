"""Sends each request to what serves it: a model API, a Batch API, or the provider's own controls."""

import asyncio
from functools import lru_cache
from typing import Any

import msgspec

from perf_dagster.records import BatchError
from perf_dagster.testing.apis import Api, api_at
from perf_dagster.testing.batches import BatchRoutes
from perf_dagster.testing.http import Connection, Request, parse
from perf_dagster.testing.live import LiveCalls
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Rejected
from perf_dagster.testing.vendors import OPENAI

_CHANGES = msgspec.json.Decoder(dict[str, Any])


@lru_cache(maxsize=1024)
def _route(target: bytes) -> tuple[str, Api | None]:
    path = target.decode("latin-1").partition("?")[0].rstrip("/")
    return path, api_at(path)


class Service:
    def __init__(self, model: Model, loop: asyncio.AbstractEventLoop) -> None:
        self._model = model
        self._live = LiveCalls(model, loop)
        self._batches = BatchRoutes(model, loop)

    def handle(self, request: Request, connection: Connection) -> None:
        path, api = _route(request.target)
        try:
            if api is not None and request.method == b"POST":
                self._live.handle(api, request, connection)
            elif not self._batches.handle(path, request, connection):
                connection.send(OPENAI.respond(self._control(path, request)))
        except Rejected as rejected:
            connection.send(OPENAI.fail(rejected.error))
        except BaseException as exception:  # pytest's failures are not Exceptions
            connection.send(OPENAI.fail(self._model.crashed(exception)))

    def settings_changed(self) -> None:
        self._live.serve_queue()
        self._batches.advance()

    def _control(self, path: str, request: Request) -> object:
        match request.method, path.rpartition("/")[2]:
            case b"GET", "models":
                names = sorted(self._model.settings.models or ())
                data = [{"id": name, "object": "model", "created": 0, "owned_by": "system"} for name in names]
                return {"object": "list", "data": data}
            case b"GET", "_stats":
                pass
            case b"POST", "_reset":
                self._model.recorder.reset()
            case b"POST", "_configure":
                try:
                    self._model.configure(parse(request.body, _CHANGES))
                except BatchError as error:
                    raise Rejected(400, str(error)) from None
                self.settings_changed()
            case _:
                raise Rejected(404, f"Unknown request URL: {request.method.decode()} {path}", "unknown_url")
        return self._model.recorder.snapshot()
