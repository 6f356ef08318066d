"""What stands between the job and the model may cut a call or reshape its stream."""

import json
from datetime import timedelta

from perf_dagster.testing import Raw
from tests.support.pipeline import tickets


def test_a_gateway_that_soon_cuts_every_silent_call_gets_streams(pipeline, provider):
    pipeline.source = tickets(200)
    provider.configure(latency_s=0.05, idle_timeout_s=0.01)
    run = pipeline.run(wait_budget=timedelta(seconds=2))
    assert run.check["mode"] == "all"
    assert run.billed <= 210


def test_a_byte_order_mark_costs_a_stream_none_of_its_text(pipeline, provider):
    choices = [{"delta": {"content": "Not "}}, {"delta": {"content": "urgent"}, "finish_reason": "stop"}]
    events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    reply = Raw(200, events.encode("utf-8-sig"), {"content-type": "text/event-stream"})
    provider.configure(respond=lambda _: reply)
    pipeline.run(max_output_tokens=9000)
    assert set(pipeline.table["answer"]) == {"Not urgent"}
