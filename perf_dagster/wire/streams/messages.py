"""Joins the events of one of Anthropic's messages."""

from perf_dagster.wire.faults import error_in_reply
from perf_dagster.wire.streams.base import Json, ReplyStream, append, update


class MessagesStream(ReplyStream):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}

    def on_event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                update(self._message, event["message"])
                update(self._usage, self._message.pop("usage", None) or {})
            case "content_block_start":
                self._blocks[event["index"]] = {**event["content_block"]}
            case "content_block_delta":
                block, delta = self._blocks[event["index"]], event["delta"]
                for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    append(block, name, delta[name])
                if "citation" in delta:
                    append(block, "citations", [delta["citation"]])
            case "message_delta":
                update(self._message, event["delta"])
                update(self._usage, event.get("usage") or {})  # totals, not increments
            case "message_stop":
                self.closed = True
            case "error":
                raise error_in_reply(event.get("error") or event, billed=bool(self._blocks))

    def reply(self) -> Json:
        usage = {"usage": self._usage} if self._usage else {}
        return self._message | {"content": list(self._blocks.values())} | usage

    def is_whole(self) -> bool:
        return bool(self._message.get("stop_reason"))
