"""One row's part of a packed reply, as the store keeps it. No request is written in this format."""

from typing import Any

import msgspec
from msgspec import Struct

from perf_dagster.records import Finish, Reply, RequestSpec, Usage
from perf_dagster.wire.format import Request, WireFormat
from perf_dagster.wire.server import Server


class _Stored(Struct, gc=False, omit_defaults=True):
    answer: str
    usage: Usage | None = None
    model: str | None = None
    service_tier: str | None = None


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Stored).decode


def packed_reply(answer: str, usage: Usage | None, model: str | None, service_tier: str | None) -> Reply:
    raw = _encode(_Stored(answer, usage, model, service_tier))
    return Reply(raw, answer, Finish.COMPLETE, usage, model, service_tier)


class PackedRow(WireFormat):
    name = "packed"

    def body(self, request: Request, server: Server, spec: RequestSpec) -> dict[str, Any]:
        raise NotImplementedError("A pack is sent in its provider's format.")

    def read(self, raw: bytes) -> Reply:
        stored = _decode(raw)
        return Reply(raw, stored.answer, Finish.COMPLETE, stored.usage, stored.model, stored.service_tier)
