"""The official SDKs, validating every reply strictly, are the check on what the provider writes."""

from typing import Literal

import anthropic
import numpy as np
import openai
import pytest
from pydantic import BaseModel, Field

from perf_dagster.testing import Answer, Error, default_answer, default_embedding

HELLO = [{"role": "user", "content": "hello there!"}]


class Step(BaseModel):
    minutes: int = Field(ge=200, le=205)


class Triage(BaseModel):
    label: Literal["bug", "billing"]
    steps: list[Step] = Field(min_length=2)
    note: str | None


def test_chat(provider, gpt):
    reply = gpt.chat.completions.create(
        model="m", messages=[{"role": "system", "content": "Be brief"}, *HELLO]
    )
    assert reply.choices[0].message.content == default_answer("hello there!")
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.prompt_tokens == provider.stats.input_tokens == 5
    assert reply.usage.completion_tokens == provider.stats.output_tokens > 0


def test_responses(gpt):
    reply = gpt.responses.create(model="m", input="hello there!", instructions="Be brief", store=False)
    assert (reply.status, reply.output_text) == ("completed", default_answer("hello there!"))
    assert reply.usage.input_tokens == 5


def test_messages(claude):
    reply = claude.messages.create(model="m", messages=HELLO, system="Be brief", max_tokens=50)
    assert (reply.stop_reason, reply.content[0].text) == ("end_turn", default_answer("hello there!"))
    assert reply.usage.input_tokens == 5


def test_embeddings_are_the_same_in_both_encodings(provider, gpt):
    floats = gpt.embeddings.create(model="m", input=["a", "b"], dimensions=8, encoding_format="float")
    with openai.OpenAI(
        base_url=provider.base_url, api_key="key"
    ) as lenient:  # base64 is not its declared type
        packed = lenient.embeddings.create(model="m", input=["a", "b"], dimensions=8)
    expected = [default_embedding(text, 8).tolist() for text in "ab"]
    assert [row.embedding for row in floats.data] == [row.embedding for row in packed.data] == expected
    assert expected[0] != expected[1]
    assert np.linalg.norm(expected[0]) == pytest.approx(1)
    assert (provider.stats.requests, provider.stats.billed, provider.stats.output_tokens) == (2, 4, 0)


def test_one_bad_input_fails_the_whole_embeddings_request(provider, gpt):
    provider.configure(respond=lambda call: Error(400, "no") if call.prompt == "b" else None)
    with pytest.raises(openai.BadRequestError):
        gpt.embeddings.create(model="m", input=["a", "b", "c"])
    assert (provider.stats.billed, provider.stats.failed) == (0, 1)


def test_structured_output(gpt, claude):
    chat = gpt.chat.completions.parse(model="m", messages=HELLO, response_format=Triage)
    response = gpt.responses.parse(model="m", input=HELLO, text_format=Triage)
    message = claude.messages.parse(model="m", messages=HELLO, max_tokens=500, output_format=Triage)
    for parsed in (chat.choices[0].message.parsed, response.output_parsed, message.parsed_output):
        assert isinstance(parsed, Triage)


def test_every_spelling_of_the_output_cap_cuts_the_answer(gpt, claude):
    start = default_answer("hello there!")[:12]
    for cap in ({"max_tokens": 3}, {"max_completion_tokens": 3}):
        (choice,) = gpt.chat.completions.create(model="m", messages=HELLO, **cap).choices
        assert (choice.message.content, choice.finish_reason) == (start, "length")
    response = gpt.responses.create(model="m", input=HELLO, max_output_tokens=3)
    assert (response.output_text, response.incomplete_details.reason) == (start, "max_output_tokens")
    message = claude.messages.create(model="m", messages=HELLO, max_tokens=3)
    assert (message.content[0].text, message.stop_reason, message.usage.output_tokens) == (
        start,
        "max_tokens",
        3,
    )


def test_refusals(provider, gpt, claude):
    provider.configure(respond=lambda call: Answer("No.", finish="refusal"))
    message = gpt.chat.completions.create(model="m", messages=HELLO).choices[0].message
    assert (message.content, message.refusal) == (None, "No.")
    assert gpt.responses.create(model="m", input=HELLO).output[0].content[0].refusal == "No."
    assert claude.messages.create(model="m", messages=HELLO, max_tokens=9).stop_reason == "refusal"
    assert provider.stats.billed == 3


@pytest.mark.parametrize(
    ("settings", "openai_error", "anthropic_error"),
    [
        ({"api_key": "other"}, (401, "invalid_api_key"), (401, "authentication_error")),
        ({"models": ["other"]}, (404, "model_not_found"), (404, "not_found_error")),
        ({"out_of_credit": True}, (429, "insufficient_quota"), (400, "invalid_request_error")),
        ({"outage": True}, (503, None), (503, "api_error")),
        ({"failure_rate": 1}, (500, None), (500, "api_error")),
        ({"respond": lambda call: Error(529, code="busy")}, (529, "busy"), (529, "overloaded_error")),
    ],
)
def test_errors_have_each_vendors_shape(provider, gpt, claude, settings, openai_error, anthropic_error):
    provider.configure(**settings)
    with pytest.raises(openai.APIStatusError) as caught:
        gpt.chat.completions.create(model="m", messages=HELLO)
    assert (caught.value.status_code, caught.value.code) == openai_error
    with pytest.raises(anthropic.APIStatusError) as caught:
        claude.messages.create(model="m", messages=HELLO, max_tokens=50)
    assert (caught.value.status_code, caught.value.body["error"]["type"]) == anthropic_error
    assert (provider.stats.requests, provider.stats.billed) == (2, 0)


def test_anthropic_caches_a_marked_prefix(provider, claude):
    system = [{"type": "text", "text": "x" * 400, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    first, second = (
        claude.messages.create(model="m", system=system, messages=HELLO, max_tokens=50).usage
        for _ in range(2)
    )
    assert (first.input_tokens, first.cache_creation.ephemeral_1h_input_tokens) == (3, 100)
    assert (second.input_tokens, second.cache_creation_input_tokens, second.cache_read_input_tokens) == (
        3,
        0,
        100,
    )
    assert provider.stats.input_tokens == 206


def test_openai_caches_a_marked_prefix_that_is_long_enough(provider, gpt):
    def cache_use(shared):
        part = {"type": "text", "text": shared, "prompt_cache_breakpoint": {"mode": "explicit"}}
        reply = gpt.chat.completions.create(
            model="m", messages=[{"role": "system", "content": [part]}, *HELLO]
        )
        details = reply.usage.prompt_tokens_details
        return details.cache_write_tokens, details.cached_tokens

    provider.configure(min_cache_tokens=100)
    uses = [cache_use(shared) for shared in ("x" * 400, "x" * 400, "y" * 400, "short", "short")]
    assert uses == [(100, 0), (0, 100), (100, 0), (0, 0), (0, 0)]


def test_azure_urls_and_keys(provider):
    provider.configure(api_key="key")
    with openai.AzureOpenAI(
        azure_endpoint=provider.anthropic_base_url, api_key="key", api_version="v"
    ) as azure:
        azure.chat.completions.create(model="prod", messages=HELLO)
    assert provider.calls[0].path == "/openai/deployments/prod/chat/completions?api-version=v"
    assert provider.stats.billed == 1
