"""Long calls are streamed, and give the reply that they would have given unstreamed."""

import json
import random
import time
from contextlib import suppress

import httpx
import pytest

from perf_dagster.records import FaultKind, Finish, RequestSpec
from perf_dagster.testing import Answer, Drop, Error, Hang, Raw
from perf_dagster.wire import ANTHROPIC_MESSAGES, OPENAI_CHAT, OPENAI_RESPONSES, Caller, Endpoint
from perf_dagster.wire.faults import CallError
from perf_dagster.wire.streams import ChatStream
from tests.wire.support import TEXT_FORMATS, call, completion, endpoint_of, prompt, run, serve

LONG = 32_000
EVENTS = {"content-type": "text/event-stream"}
TEXT = 'A "long" reply\r\ndata: with\u2028breaks, é and 🙂. ' * 3


def in_turn(endpoint, *texts, **spec):
    async def send():
        async with Caller(endpoint, RequestSpec(model="m", **spec), max_connections=1) as caller:
            return [await caller.call([prompt(text)], {}) for text in texts]

    return run(send())


def streamed(provider):
    return [bool(each.body.get("stream")) for each in provider.calls]


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events).encode()


def delta(finish_reason=None, logprobs=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason, "logprobs": logprobs}]}


def without_ids(value):
    if isinstance(value, list):
        return [without_ids(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {k: without_ids(v) for k, v in value.items() if k not in ("id", "created") and v not in (None, [])}


@pytest.mark.parametrize("finish", ["stop", "length", "refusal"])
@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_the_stored_form_is_the_same(provider, format, finish):
    provider.configure(respond=lambda call: Answer(TEXT, finish))
    [short], [long] = (call(endpoint_of(provider, format), max_output_tokens=cap) for cap in (4096, LONG))
    assert streamed(provider) == [False, True]
    assert (long.content, long.finish, long.usage) == (TEXT, short.finish, short.usage)
    assert without_ids(json.loads(long.raw)) == without_ids(json.loads(short.raw))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, False),
        ({"params": {"reasoning_effort": "low"}}, False),
        ({"params": {"reasoning_effort": "high"}}, True),
        ({"params": {"reasoning_effort": "high"}, "max_output_tokens": 500}, False),
        ({"params": {"stream": False}, "max_output_tokens": LONG}, False),
    ],
)
def test_which_calls_are_streamed(provider, spec, expected):
    call(endpoint_of(provider), **spec)
    assert streamed(provider) == [expected]


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_slow_reply_outlasts_both_timeouts(provider, format):
    provider.configure(latency_s=0.9, idle_timeout_s=0.1)
    assert call(endpoint_of(provider, format, timeout_s=0.6), max_output_tokens=LONG)[0].content
    assert provider.stats.billed == 1


def test_a_row_whose_call_was_cut_is_streamed_next_time(provider):
    provider.configure(latency_s=0.05, idle_timeout_s=0.01)
    first, second, _ = in_turn(endpoint_of(provider), "slow", "slow", "other")
    assert (first.kind, second[0].finish) == (FaultKind.LOST, Finish.COMPLETE)
    assert streamed(provider) == [False, True, False]


def test_after_one_slow_call_all_are_streamed(provider, monkeypatch):
    monkeypatch.setattr("perf_dagster.wire.streams.choice.SLOW_CALL_S", 0)
    in_turn(endpoint_of(provider), "a", "b")
    assert streamed(provider) == [False, True]


@pytest.mark.parametrize(
    "refusal",
    [
        Error(400, "Your organization must be verified to stream this model."),
        Error(422, "Extra inputs are not permitted"),
        Error(403, "Not authorized to perform bedrock:InvokeModelWithResponseStream"),
        Error(501),
    ],
)
def test_a_server_that_refuses_streams_is_asked_for_one_once(provider, refusal):
    provider.configure(respond=lambda call: refusal if call.body.get("stream") else "Yes")
    outcomes = in_turn(endpoint_of(provider), "a", "b", max_output_tokens=LONG)
    assert [replies[0].content for replies in outcomes] == ["Yes", "Yes"]
    assert streamed(provider) == [True, False, False]


def test_a_bad_row_does_not_end_streaming(provider):
    provider.configure(respond=lambda call: Error(400, "No.") if call.prompt == "bad" else None)
    in_turn(endpoint_of(provider), "bad", "good", "bad", max_output_tokens=LONG)
    assert streamed(provider) == [True, False, True, True]


def test_a_server_that_ignores_the_request_to_stream(provider):
    provider.configure(respond=lambda call: Raw(200, completion()))
    assert call(endpoint_of(provider), max_output_tokens=LONG)[0].content == "Yes"


@pytest.mark.parametrize(
    "events", [sse(delta("stop", content="No usage")), sse(delta(content="No end"), "[DONE]"), sse("<html>")]
)
def test_a_server_whose_streams_lack_something_gets_plain_calls(provider, events):
    provider.configure(respond=lambda call: Raw(200, events, EVENTS) if call.body.get("stream") else None)
    assert in_turn(endpoint_of(provider), "a", "b", max_output_tokens=LONG)[1][0].usage
    assert streamed(provider) == [True, False]


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_a_dropped_stream_may_have_been_billed(provider, format):
    provider.configure(respond=lambda call: Drop())
    assert call(endpoint_of(provider, format), max_output_tokens=LONG).kind is FaultKind.LOST
    assert provider.stats.requests == 1


def test_spaces_that_trickle_in_place_of_events_do_not_put_off_the_timeout(provider):
    provider.configure(respond=lambda call: Hang(trickle_s=0.02))
    assert call(endpoint_of(provider, timeout_s=0.3), max_output_tokens=LONG).kind is FaultKind.TIMEOUT


def test_a_stream_that_falls_silent_times_out():
    def stall(request):
        request.reply(200, sse(delta(content="Half")), {**EVENTS, "content-length": None})
        time.sleep(0.8)

    with serve(stall) as url:
        fault = call(Endpoint(format=OPENAI_CHAT, base_url=url, timeout_s=0.3), max_output_tokens=LONG)
    assert fault.kind is FaultKind.TIMEOUT


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_however_a_stream_is_split_or_cut_short_it_gives_the_whole_text_or_none(provider, format):
    provider.configure(respond=lambda call: TEXT)
    messages = [{"role": "user", "content": "Hi"}]
    body = {"model": "m", "messages": messages, "input": messages, "stream": True}
    whole = httpx.post(
        provider.base_url + format.path.removeprefix("/v1"),
        json={k: v for k, v in body.items() if k != ("messages" if format is OPENAI_RESPONSES else "input")}
        | ({"max_tokens": 999} if format is ANTHROPIC_MESSAGES else {}),
        headers={"anthropic-version": "2023-06-01"},
        trust_env=False,
    ).content
    rng, outcomes = random.Random(0), set()
    for end in [*rng.sample(range(len(whole)), 150), len(whole)]:
        data = whole[:end].replace(b"\n", rng.choice([b"\n", b"\r\n"]))
        stream, size = format.stream(), rng.randint(5, 300)
        try:
            for start in range(0, len(data), size):
                stream.feed(data[start : start + size])
            outcomes.add(format.read(stream.finish()).content)
        except CallError as error:
            outcomes.add(error.fault.kind)
    assert outcomes == {TEXT, FaultKind.LOST}


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
BLOCK = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Half"}}
ITEM = {"type": "response.output_item.added"}
FAILED = {"type": "response.failed", "response": {"status": "failed", "error": {"code": "server_error"}}}


@pytest.mark.parametrize(
    ("format", "events", "kind"),
    [
        (ANTHROPIC_MESSAGES, [OVERLOADED], FaultKind.THROTTLED),
        (ANTHROPIC_MESSAGES, [BLOCK, OVERLOADED], FaultKind.LOST),
        (OPENAI_CHAT, [{"error": {"code": 429, "message": "Later"}}], FaultKind.THROTTLED),
        (OPENAI_CHAT, [delta(content="Half"), {"error": {"code": 502}, **delta("error")}], FaultKind.LOST),
        (OPENAI_CHAT, [delta(content="Half"), {"error": {"code": 500}}, delta("stop")], FaultKind.LOST),
        (OPENAI_RESPONSES, [ITEM, {"type": "error", "code": "server_error"}], FaultKind.LOST),
        (OPENAI_RESPONSES, [FAILED], FaultKind.PASSING),
    ],
)
def test_an_error_inside_a_stream(provider, format, events, kind):
    provider.configure(respond=lambda call: Raw(200, sse(*events), EVENTS))
    assert call(endpoint_of(provider, format), max_output_tokens=LONG).kind is kind
    assert provider.stats.requests == 1


def test_reasoning_probabilities_and_split_characters_are_joined():
    stream = ChatStream()
    stream.feed(sse({"id": "", "model": "", "choices": []}, {"model": "m", **delta(reasoning="Hm")}))
    stream.feed(
        sse(*(delta(content=half, logprobs={"content": [{"logprob": -1}]}) for half in "\ud83d\ude42"))
    )
    stream.feed(sse(delta("stop"), {"model": "", **delta()}).rstrip())
    reply = json.loads(stream.finish())
    assert reply["model"] == "m"
    assert reply["choices"][0]["message"] == {"role": "assistant", "reasoning": "Hm", "content": "🙂"}
    assert reply["choices"][0]["logprobs"] == {"content": [{"logprob": -1}] * 2}


@pytest.mark.parametrize("piece", [b"x" * 2**20, sse(delta(content="x" * 2**20))], ids=["line", "text"])
def test_an_endless_stream_is_refused_while_it_is_read(piece):
    def endless(request):
        request.reply(200, b"", {**EVENTS, "content-length": None})
        with suppress(OSError):
            while True:
                request.wfile.write(piece)

    with serve(endless) as url:
        fault = call(Endpoint(format=OPENAI_CHAT, base_url=url), max_output_tokens=LONG)
    assert fault.cause == "reply_too_large"
