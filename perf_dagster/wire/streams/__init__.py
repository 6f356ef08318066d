"""Streamed replies, joined into the body that the same call would have had unstreamed."""

from perf_dagster.wire.streams.base import ReplyStream
from perf_dagster.wire.streams.chat import ChatStream
from perf_dagster.wire.streams.messages import MessagesStream
from perf_dagster.wire.streams.responses import ResponsesStream

__all__ = ["ChatStream", "MessagesStream", "ReplyStream", "ResponsesStream"]
