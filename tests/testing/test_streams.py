"""The official SDKs join the simulated provider's streams, validating each event."""

import pytest

from perf_dagster.testing import Answer

HELLO = [{"role": "user", "content": "hello there!"}]
TEXT = "A reply that is long enough to come in several pieces."


@pytest.fixture(autouse=True)
def slow_enough_for_pings(provider):
    provider.configure(respond=lambda call: Answer(TEXT, latency_s=0.06))


def test_chat(provider, gpt):
    with gpt.chat.completions.stream(model="m", messages=HELLO, stream_options={"include_usage": True}) as s:
        reply = s.get_final_completion()
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (TEXT, "stop")
    assert reply.usage.completion_tokens == provider.stats.output_tokens


def test_chat_gives_usage_only_when_asked(gpt):
    chunks = list(gpt.chat.completions.create(model="m", messages=HELLO, stream=True))
    assert {chunk.usage for chunk in chunks} == {None}


def test_responses(gpt):
    with gpt.responses.stream(model="m", input="hello there!") as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(pieces) == stream.get_final_response().output_text == TEXT


def test_messages(provider, claude):
    with claude.messages.stream(model="m", messages=HELLO, max_tokens=32_000) as stream:
        reply = stream.get_final_message()
    assert (reply.content[0].text, reply.stop_reason) == (TEXT, "end_turn")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (3, provider.stats.output_tokens)
