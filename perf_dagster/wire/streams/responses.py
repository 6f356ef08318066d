"""Picks the whole response out of the events of OpenAI's Responses API. The last one holds it."""

from perf_dagster.wire.faults import error_in_reply
from perf_dagster.wire.streams.base import Json, ReplyStream


class ResponsesStream(ReplyStream):
    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}
        self._items: list[Json] = []
        self._has_output = False

    def on_event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_item.added":
                self._has_output = True
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = {**event["response"]}
            case "error":
                raise error_in_reply(event.get("error") or event, billed=self._has_output)

    def reply(self) -> Json:
        # Some gateways do not repeat the items in the last event.
        return self._response | {"output": self._response.get("output") or self._items}

    def is_whole(self) -> bool:
        return bool(self._response)
