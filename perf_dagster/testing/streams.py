"""Cuts a finished reply into the events in which each API would have streamed it."""

import struct
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from perf_dagster.testing.http import chunk

PIECE_CHARS = 16
LAST_CHUNK = chunk(b"")

type Body = dict[str, Any]


class Framing(NamedTuple):
    content_type: bytes
    frame: Callable[[Body], bytes]  # of an event that has a type
    ping: bytes


def _server_sent_event(event: Body) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))


def aws_frame(headers: dict[str, str], payload: Body) -> bytes:
    """One message in Amazon's event stream encoding. 7 is the type of a header that holds text."""
    head = b"".join(
        struct.pack("!B", len(name)) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    content = msgspec.json.encode(payload)
    lengths = struct.pack("!II", 16 + len(head) + len(content), len(head))
    message = lengths + struct.pack("!I", crc32(lengths)) + head + content
    return message + struct.pack("!I", crc32(message))


def _bedrock_chunk(event: Body) -> bytes:
    headers = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    return aws_frame(headers, {"bytes": b64encode(msgspec.json.encode(event)).decode()})


SERVER_SENT = Framing(b"text/event-stream", _server_sent_event, b": ping\n\n")
AWS_FRAMES = Framing(b"application/vnd.amazon.eventstream", _bedrock_chunk, _bedrock_chunk({"type": "ping"}))


def events(api: str, framing: Framing, request: Body, reply: Body) -> list[bytes]:
    """Each is a chunk of the HTTP body."""
    if api == "chat":
        data = [*map(msgspec.json.encode, _chat(request, reply)), b"[DONE]"]
        return [chunk(b"data: %b\n\n" % each) for each in data]
    return [chunk(framing.frame(event)) for event in _TYPED_EVENTS[api](reply)]


def _pieces(text: str) -> list[str]:
    return [text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS)]


def _chat(request: Body, reply: Body) -> Iterator[Body]:
    (choice,) = reply["choices"]
    shared = {name: value for name, value in reply.items() if name != "usage"}
    shared["object"] = "chat.completion.chunk"
    field = "content" if choice["message"]["refusal"] is None else "refusal"

    def with_delta(delta: Body, finish_reason: str | None = None, logprobs: Body | None = None) -> Body:
        only = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
        return shared | {"choices": [only]}

    yield with_delta({"role": "assistant", "content": None, "refusal": None, field: ""})
    yield from (with_delta({field: piece}) for piece in _pieces(choice["message"][field]))
    yield with_delta({}, choice["finish_reason"], choice["logprobs"])
    if "usage" in reply and (request.get("stream_options") or {}).get("include_usage"):
        yield shared | {"choices": [], "usage": reply["usage"]}


def _messages(reply: Body) -> Iterator[Body]:
    ending = {name: reply[name] for name in ("stop_reason", "stop_sequence", "stop_details")}
    usage = reply.get("usage")
    start: Body = reply | dict.fromkeys(ending) | {"content": []}
    yield {
        "type": "message_start",
        "message": start | ({"usage": usage | {"output_tokens": 1}} if usage else {}),
    }
    for index, block in enumerate(reply["content"]):
        empty: Body
        if block["type"] == "tool_use":
            empty, kind, field = {"input": {}}, "input_json_delta", "partial_json"
            text = msgspec.json.encode(block["input"]).decode()
        else:
            empty, kind, field, text = {"text": ""}, "text_delta", "text", block["text"]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for piece in _pieces(text):
            delta = {"type": kind, field: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    written = {"usage": {"output_tokens": usage["output_tokens"]}} if usage else {}
    yield {"type": "message_delta", "delta": ending} | written
    yield {"type": "message_stop"}


def _responses(reply: Body) -> Iterator[Body]:
    (item,) = reply["output"]
    (part,) = item["content"]
    kind = part["type"]
    field = "refusal" if kind == "refusal" else "text"
    extras: Body = {} if kind == "refusal" else {"logprobs": []}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    empty: Body = reply | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    steps: list[tuple[str, Body]] = [
        ("created", {"response": empty}),
        ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
        ("content_part.added", place | {"part": part | {field: ""}}),
        *[(f"{kind}.delta", {**place, **extras, "delta": piece}) for piece in _pieces(part[field])],
        (f"{kind}.done", {**place, **extras, field: part[field]}),
        ("content_part.done", place | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": item}),
        (reply["status"], {"response": reply}),
    ]
    for number, (name, fields) in enumerate(steps):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


_TYPED_EVENTS: dict[str, Callable[[Body], Iterator[Body]]] = {"messages": _messages, "responses": _responses}
