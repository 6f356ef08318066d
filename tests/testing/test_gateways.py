"""The simulated Claude behind a gateway. The requests are those that a LiteLLM 1.108 proxy sent it."""

import json

import anthropic
import pytest

SCHEMA = {
    "type": "object",
    "properties": {"team": {"enum": ["a", "b"]}},
    "required": ["team"],
    "additionalProperties": False,
}
ASK = {"model": "claude-haiku-4-5", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def sdk(provider):
    with anthropic.Anthropic(base_url=provider.anthropic_base_url, api_key="key", max_retries=0) as client:
        yield client


def test_a_schema_in_output_format(sdk):
    output = {"output_format": {"type": "json_schema", "schema": SCHEMA}}
    older = {"anthropic-version": "2023-06-01"}
    reply = sdk.messages.create(**ASK, extra_body=output, extra_headers=older)
    assert json.loads(reply.content[0].text)["team"] in ("a", "b")


def test_a_schema_as_a_forced_tool(sdk):
    tool = {
        "tools": [{"name": "json", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "json"},
    }
    whole = sdk.messages.create(**ASK, **tool)
    with sdk.messages.stream(**ASK, **tool) as stream:
        assert stream.get_final_message().content[0].input == whole.content[0].input
    assert (whole.stop_reason, whole.content[0].input["team"] in ("a", "b")) == ("tool_use", True)
