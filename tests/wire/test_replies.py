"""What a 200 can hold. A paid answer is kept however odd its wrapping; nothing else passes for one."""

import base64
import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf_dagster.records import Fault, FaultKind, Finish, Usage
from perf_dagster.wire import ANTHROPIC_MESSAGES, FORMATS, OPENAI_CHAT, OPENAI_EMBEDDINGS, OPENAI_RESPONSES
from perf_dagster.wire.replies import MAX_REPLY_DEPTH, read_replies
from tests.wire.support import API_FORMATS, completion, prompt

COMPLETE, CUT_OFF, REFUSED, INVALID = Finish
CHAT, RESPONSES, MESSAGES, EMBEDDINGS = OPENAI_CHAT, OPENAI_RESPONSES, ANTHROPIC_MESSAGES, OPENAI_EMBEDDINGS
LOST = FaultKind.LOST


def read(format, body, sizes=(1,)):
    outcome = read_replies(format, body if isinstance(body, bytes) else json.dumps(body).encode(), sizes)
    if not isinstance(outcome, Fault):
        assert len(outcome) == len(sizes)
        assert [format.read(reply.raw) for reply in outcome] == outcome
    return outcome


def response(*parts, status="completed", reason=None, **fields):
    output = [{"type": "reasoning", "summary": []}, {"type": "message", "content": parts}]
    return {"status": status, "output": output, "incomplete_details": {"reason": reason}, **fields}


def said(text):
    return {"type": "output_text", "text": text}


def message(*texts, stop_reason="end_turn", **fields):
    content = [{"type": "thinking", "thinking": "Hm."}, *({"type": "text", "text": text} for text in texts)]
    return {"content": content, "stop_reason": stop_reason, **fields}


def vectors(*items, tokens=10):
    data = [{"index": index, "embedding": vector} for index, vector in items]
    return {"model": "e", "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


PARTS = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Y"}, {"type": "text", "text": "es"}]
REPLIES = [
    (CHAT, completion(" Yes\n"), " Yes\n", COMPLETE),
    (CHAT, completion("a\x00b"), "a\x00b", COMPLETE),
    (CHAT, completion(None), "", COMPLETE),
    (CHAT, completion(None, "length"), "", CUT_OFF),
    (CHAT, completion("Yes", None), "Yes", COMPLETE),
    (CHAT, completion("Yes", "eos_token"), "Yes", COMPLETE),
    (CHAT, completion(None, message={"refusal": "No."}), "No.", REFUSED),
    (CHAT, completion(None, "content_filter"), "", REFUSED),
    (CHAT, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, "", REFUSED),
    (CHAT, completion(None, "tool_calls"), "", INVALID),
    (CHAT, completion(None, "function_call"), "", INVALID),
    (CHAT, completion(message={"reasoning": "Hm.", "reasoning_content": "Hm."}), "Yes", COMPLETE),
    (CHAT, completion(PARTS), "Yes", COMPLETE),
    (CHAT, completion("Half \ud83d", "length"), "Half \ufffd", CUT_OFF),
    (CHAT, completion(logprob=float("-inf")), "Yes", COMPLETE),
    (CHAT, json.dumps(completion()).encode().replace(b"Yes", b"Y\xf0\x9f"), "Y\ufffd", COMPLETE),
    (CHAT, b"\n \n" + json.dumps(completion()).encode(), "Yes", COMPLETE),
    (CHAT, completion('\\"[{' * 500), '\\"[{' * 500, COMPLETE),
    (RESPONSES, response(said("Y"), said("es")), "Yes", COMPLETE),
    (RESPONSES, response({"type": "refusal", "refusal": "No."}), "No.", REFUSED),
    (RESPONSES, response(status="incomplete", reason="max_output_tokens"), "", CUT_OFF),
    (RESPONSES, response(status="incomplete", reason="content_filter"), "", REFUSED),
    *[
        (RESPONSES, response(said("Y"), status="incomplete", reason=reason), "Y", CUT_OFF)
        for reason in ("max_messages", "steered", "reasoning_deadline_exceeded")
    ],
    (MESSAGES, message("Y", "es"), "Yes", COMPLETE),
    (MESSAGES, {"content": [], "stop_reason": "end_turn"}, "", COMPLETE),
    (MESSAGES, message("Yes", stop_reason="stop_sequence"), "Yes", COMPLETE),
    (MESSAGES, message("Y", stop_reason="max_tokens"), "Y", CUT_OFF),
    (MESSAGES, message("Y", stop_reason="model_context_window_exceeded"), "Y", CUT_OFF),
    (MESSAGES, message(stop_reason="refusal", stop_details={"explanation": "No."}), "No.", REFUSED),
    *[
        (MESSAGES, message("{}", stop_reason=reason), "{}", INVALID)
        for reason in ("schema_enforcement_failed", "tool_use", "pause_turn", "something_new")
    ],
    (EMBEDDINGS, vectors((0, [0.5, 1])), floats(0.5, 1), COMPLETE),
    (EMBEDDINGS, vectors((0, base64.b64encode(floats(0.5)).decode())), floats(0.5), COMPLETE),
    (EMBEDDINGS, vectors((0, [1e300])), floats(float("inf")), INVALID),
]


@pytest.mark.parametrize(("format", "body", "content", "finish"), REPLIES)
def test_a_paid_reply(format, body, content, finish):
    [reply] = read(format, body)
    assert (reply.content, reply.finish) == (content, finish)


BROKEN_CHOICE = {"message": {"content": "Ye"}, "finish_reason": "error", "error": {"code": 502}}
NO_REPLIES = [
    *[(format, body, LOST) for format in API_FORMATS for body in (b"", b"<html>", b"[]", b"null", b"{}")],
    (CHAT, {"choices": None}, LOST),
    (CHAT, {"choices": []}, LOST),
    (CHAT, {"choices": [{}]}, LOST),
    (CHAT, json.dumps(completion()).encode()[:-20], LOST),
    (CHAT, b'data: {"choices": []}\n\n', LOST),
    (CHAT, {"choices": [BROKEN_CHOICE]}, LOST),
    (CHAT, completion("Ye", "abort"), LOST),
    *[
        (RESPONSES, response(status=status), LOST)
        for status in ("queued", "in_progress", "cancelled", "failed")
    ],
    (RESPONSES, {"status": "failed", "error": {"code": "server_error"}}, FaultKind.PASSING),
    (RESPONSES, response(status="failed", error={"code": "server_error"}), LOST),
    (RESPONSES, {"status": "failed", "error": {"code": "rate_limit_exceeded"}}, FaultKind.THROTTLED),
    *[
        (RESPONSES, {"status": "failed", "error": {"code": code}}, FaultKind.REJECTED)
        for code in ("invalid_prompt", "bio_policy", "invalid_image", "failed_to_download_image")
    ],
    (MESSAGES, {"type": "error", "error": {"type": "overloaded_error"}}, FaultKind.THROTTLED),
    (EMBEDDINGS, {"error": {"code": 429}}, FaultKind.THROTTLED),
    (EMBEDDINGS, vectors((0, [1]), (1, [1])), LOST),
    (EMBEDDINGS, vectors((1, [1])), LOST),
    (EMBEDDINGS, vectors((0, [])), LOST),
    (EMBEDDINGS, vectors((0, "not base64")), LOST),
]


@pytest.mark.parametrize(("format", "body", "kind"), NO_REPLIES)
def test_no_reply(format, body, kind):
    assert read(format, body).kind is kind


CACHE = {"cached_tokens": 60, "cache_write_tokens": 30}
THINKING = {"reasoning_tokens": 15}
USAGES = [
    (CHAT, None, None),
    (CHAT, {}, None),
    (CHAT, {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, None),
    (CHAT, {"prompt_tokens": -1, "completion_tokens": 2**70}, None),
    (CHAT, "lots", None),
    (CHAT, {"prompt_tokens": 9.0, "completion_tokens": "2", "prompt_tokens_details": None}, Usage(9, 2)),
    (CHAT, {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 50}, Usage(9, 41, 0, 0, 0, 39)),
    (CHAT, {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": CACHE}, Usage(9, 2, 9)),
    (
        CHAT,
        {"prompt_tokens": 100, "prompt_tokens_details": CACHE}
        | {"completion_tokens": 20, "completion_tokens_details": THINKING},
        Usage(100, 20, 60, 30, 0, 15),
    ),
    (
        RESPONSES,
        {"input_tokens": 100, "input_tokens_details": CACHE}
        | {"output_tokens": 20, "output_tokens_details": THINKING},
        Usage(100, 20, 60, 30, 0, 15),
    ),
    (MESSAGES, None, None),
    (MESSAGES, {"input_tokens": 9, "output_tokens": 0, "cache_creation": None}, Usage(9, 0)),
    (
        MESSAGES,
        {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
        | {"cache_creation": {"ephemeral_1h_input_tokens": 5}}
        | {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 15}},
        Usage(100, 20, 60, 30, 5, 15),
    ),
    (EMBEDDINGS, None, None),
]
GOOD = {
    CHAT: completion(),
    RESPONSES: response(said("Y")),
    MESSAGES: message("Y"),
    EMBEDDINGS: vectors((0, [1])),
}


@pytest.mark.parametrize(("format", "stated", "usage"), USAGES)
def test_usage(format, stated, usage):
    [reply] = read(format, GOOD[format] | {"usage": stated})
    assert (reply.usage, reply.finish) == (usage, COMPLETE)


def test_a_cut_off_reply_with_no_text_keeps_its_tokens_and_tier():
    [reply] = read(CHAT, completion(None, "length", service_tier="flex"))
    assert (reply.usage, reply.service_tier, reply.model) == (Usage(10, 5), "flex", "m")


def test_a_response_is_stored_without_its_echo_of_the_request():
    [reply] = read(RESPONSES, response(said("Y"), id="resp_1", instructions="A long prompt"))
    assert b"resp_1" in reply.raw
    assert b"A long prompt" not in reply.raw


def test_vectors_are_matched_by_index_and_share_the_tokens():
    sizes = [len(prompt("a" * length)) for length in (10, 20, 70)]
    replies = read(EMBEDDINGS, vectors((2, [3]), (None, [1]), (1, [2]), tokens=101), sizes)
    assert [reply.content for reply in replies] == [floats(1), floats(2), floats(3)]
    assert [reply.usage.input_tokens for reply in replies] == [10, 20, 71]
    assert read(EMBEDDINGS, vectors((0, [1]), (0, [2])), [1, 1]).kind is LOST
    assert read(EMBEDDINGS, vectors((0, [1]), (1, [2, 3])), [1, 1]).kind is LOST


def test_one_broken_vector_fails_alone():
    replies = read(EMBEDDINGS, vectors((0, [None]), (1, [float("nan")]), (2, [2])), [1, 1, 1])
    assert [reply.finish for reply in replies] == [INVALID, INVALID, COMPLETE]


def test_what_is_stored_never_changes_its_meaning():
    assert list(FORMATS) == [
        "anthropic_messages",
        "openai_chat",
        "openai_embeddings",
        "openai_responses",
        "packed",
    ]
    assert read(EMBEDDINGS, vectors((0, [1])))[0].raw == b"\n\x00\x00\x00\x01\x01e\x00\x00\x80?"


def test_the_depth_limit():
    def nested(depth):
        return json.dumps(completion())[:-1].encode() + b',"x":' + b"[" * depth + b"]" * depth + b"}"

    assert read(CHAT, nested(MAX_REPLY_DEPTH - 1))[0].content == "Yes"
    for depth in (MAX_REPLY_DEPTH, 1_000_000):
        assert read(CHAT, nested(depth)).cause == "reply_too_deep"
        assert CHAT.classify(500, nested(depth)).kind is FaultKind.PASSING


WORDS = ["error", "code", "message", "details", "detail", "metadata", "msg", "retryDelay", "type", "usage"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=8,
)


@st.composite
def damaged(draw, value):
    """The value with one part, at any depth, replaced."""
    if isinstance(value, dict) and draw(st.integers(0, 5)):
        key = draw(st.sampled_from([*value, "error"]))
        return value | {key: draw(damaged(value.get(key)))}
    if isinstance(value, list | tuple) and value and draw(st.integers(0, 5)):
        return [*value[:-1], draw(damaged(value[-1]))]
    return draw(JSON)


@pytest.mark.parametrize("format", API_FORMATS)
@settings(derandomize=True, max_examples=250, deadline=None)
@given(data=st.data(), status=st.integers(300, 999))
def test_any_bytes_give_a_classified_outcome(format, data, status):
    body = json.dumps(data.draw(damaged(GOOD[format]))).encode()
    cut = data.draw(st.integers(0, len(body)))
    for each in (body, body[:cut], body[:cut] + data.draw(st.binary(max_size=4)) + body[cut:]):
        outcome = read(format, each)
        if not isinstance(outcome, Fault) and format.generates:
            outcome[0].content.encode()  # it can go into a table
        assert isinstance(format.classify(status, each), Fault)
