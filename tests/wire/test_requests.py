"""Settings, rows that cannot be carried, caching, and the bound on input."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from pypdf import PdfWriter

from perf_dagster.records import BatchError, LinkPart, Message, TextPart
from perf_dagster.wire import ANTHROPIC_MESSAGES, CAP_PARAMS, OPENAI_CHAT, OPENAI_EMBEDDINGS, OPENAI_RESPONSES
from tests.wire.support import TEXT_FORMATS, attach, body, builder, call, endpoint_of, prompt

LONG = "Shared instructions. " * 300


class Label(BaseModel):
    label: str


SCHEMA = Label.model_json_schema()


@pytest.mark.parametrize("format", TEXT_FORMATS)
@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(['{"role"', '"}]', "\\", "é", "\x00", "{x}"])).map("".join), min_size=1)
)
def test_text_arrives_as_it_is(format, texts):
    sent = body(builder(format), *texts)
    assert sent.get("messages", sent.get("input")) == [{"role": "user", "content": text} for text in texts]


@pytest.mark.parametrize(
    ("format", "spec", "named"),
    [
        *[(OPENAI_CHAT, {"params": {name: True}}, name) for name in ("stream", "model", "extra_body")],
        (OPENAI_CHAT, {"params": {"messages": []}}, "messages"),
        (OPENAI_CHAT, {"params": {"n": 2}}, "n=2"),
        (OPENAI_CHAT, {"params": {"stop": object()}}, "stop"),
        (OPENAI_CHAT, {"params": {"max_tokens": 5, "max_completion_tokens": 6}}, "different output caps"),
        (OPENAI_CHAT, {"params": {"max_tokens": -1}}, "max_tokens"),
        (OPENAI_CHAT, {"params": {"response_format": {}}, "schema": SCHEMA}, "response_format"),
        (OPENAI_CHAT, {"max_output_tokens": 0}, "max_output_tokens"),
        (OPENAI_CHAT, {"model": ""}, "model"),
        (OPENAI_RESPONSES, {"max_output_tokens": 15}, "at least 16"),
        (OPENAI_RESPONSES, {"params": {"background": True}}, "background"),
        (OPENAI_RESPONSES, {"params": {"input": "x"}}, "input"),
        (OPENAI_RESPONSES, {"params": {"text": {"format": {}}}, "schema": SCHEMA}, "format"),
        (ANTHROPIC_MESSAGES, {"params": {"system": "x"}}, "system="),
        (OPENAI_EMBEDDINGS, {"system": "x"}, "system"),
    ],
)
def test_a_setting_that_cannot_work_is_named(format, spec, named):
    with pytest.raises(BatchError, match=named):
        builder(format, **spec)


@pytest.mark.parametrize("spelling", CAP_PARAMS)
@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_one_cap_is_sent_in_a_spelling_that_the_format_knows(format, spelling):
    for cap, max_output_tokens in ((70, None), (99, 99)):
        made = builder(format, params={spelling: 70}, max_output_tokens=max_output_tokens)
        [(name, sent)] = [item for item in body(made, "Hi").items() if item[0] in CAP_PARAMS]
        assert sent == made.output_cap == cap
        assert name == spelling or (spelling not in format.cap_names and name in format.cap_names)


@pytest.mark.parametrize(
    ("base_url", "model", "name"),
    [
        ("https://api.openai.com/v1", "anything", "max_completion_tokens"),
        ("https://team.openai.azure.com/openai/v1", "deployment", "max_completion_tokens"),
        ("http://localhost:4000", "gpt-6-luna", "max_completion_tokens"),
        ("http://localhost:11434/v1", "gpt-oss:20b", "max_tokens"),
    ],
)
def test_the_cap_is_spelt_for_the_server(base_url, model, name):
    assert body(builder(base_url=base_url, model=model, max_output_tokens=9), "Hi")[name] == 9


def test_caps_when_none_is_set():
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 8000}}
    assert builder(OPENAI_CHAT).output_cap is None
    assert builder(OPENAI_EMBEDDINGS).output_cap == 0
    assert builder(ANTHROPIC_MESSAGES).output_cap == 4096
    assert builder(ANTHROPIC_MESSAGES, params=thinking).output_cap == 12096


def test_responses_are_not_stored_unless_asked():
    assert body(builder(OPENAI_RESPONSES), "Hi")["store"] is False
    assert body(builder(OPENAI_RESPONSES, params={"store": True}), "Hi")["store"] is True


def test_openrouter_must_honour_a_schema():
    made = builder(
        base_url="https://openrouter.ai/api/v1", schema=SCHEMA, params={"provider": {"sort": "price"}}
    )
    assert body(made, "Hi")["provider"] == {"require_parameters": True, "sort": "price"}


def test_the_schema_can_go_in_the_prompt():
    system = body(builder(schema=SCHEMA, system="Be brief.", schema_in_prompt=True), "Hi")["messages"][0]
    assert system["content"].startswith("Be brief.\n\n")
    assert json.loads(system["content"].splitlines()[-1]) == SCHEMA


def test_anthropic_gets_all_leading_system_messages_as_its_system():
    sent = body(builder(ANTHROPIC_MESSAGES, system="One"), Message("system", "Two"), "Hi")
    assert [block["text"] for block in sent["system"]] == ["One", "Two"]


AUDIO, AUDIO_FILE = attach("audio/wav", b"RIFF")
TIFF, TIFF_FILE = attach("image/tiff", b"II*")


@pytest.mark.parametrize(
    ("format", "messages", "files", "named"),
    [
        (OPENAI_CHAT, [], {}, "no messages"),
        (OPENAI_CHAT, [Message("user", [LinkPart("pdf", "https://example.com/a")])], {}, "fetch a PDF"),
        (OPENAI_CHAT, [Message("user", [AUDIO])], AUDIO_FILE, "audio/wav"),
        (OPENAI_CHAT, [Message("user", [TIFF])], {}, "missing"),
        (OPENAI_RESPONSES, [Message("assistant", [TIFF]), "Hi"], TIFF_FILE, "only text"),
        (ANTHROPIC_MESSAGES, [Message("user", [TIFF])], TIFF_FILE, "image/tiff"),
        (ANTHROPIC_MESSAGES, ["Hi", Message("system", "Late")], {}, "system messages first"),
        (ANTHROPIC_MESSAGES, [Message("system", "Alone")], {}, "user message"),
        (OPENAI_EMBEDDINGS, [""], {}, "empty"),
        (OPENAI_EMBEDDINGS, [Message("user", [TIFF])], TIFF_FILE, "one text"),
    ],
)
def test_a_row_that_cannot_be_carried(format, messages, files, named):
    with pytest.raises(BatchError, match=named):
        body(builder(format), *messages, files=files)


def marked(sent):
    """The texts that carry a cache mark."""
    contents = [sent.get("system"), *(m["content"] for m in sent.get("messages") or sent["input"])]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    return [part["text"] for part in parts if {"cache_control", "prompt_cache_breakpoint"} & part.keys()]


@pytest.mark.parametrize("format", TEXT_FORMATS)
class TestCaching:
    def test_a_long_system_prompt_is_marked_and_read_back(self, format, provider):
        endpoint = endpoint_of(provider, format)
        first, second = (call(endpoint, [prompt(row)], model="gpt-6-luna", system=LONG)[0] for row in "ab")
        assert marked(provider.calls[0].body) == [LONG]
        assert 0 < first.usage.cache_write_tokens == second.usage.cache_read_tokens
        assert second.usage.cache_write_tokens == 0

    def test_a_long_row_is_never_written_to_the_cache(self, format):
        sent = body(builder(format, model="gpt-5.6-sol", system="Be brief."), LONG)
        assert marked(sent) == []
        explicit = None if format is ANTHROPIC_MESSAGES else {"mode": "explicit"}
        assert sent.get("prompt_cache_options") == explicit

    def test_a_short_request_says_nothing_of_caching(self, format):
        assert "cache" not in json.dumps(body(builder(format, model="gpt-6-luna", system="Be brief."), "Hi"))

    def test_examples_are_marked_once_a_second_row_shares_them(self, format):
        made = builder(format, model="gpt-6-luna")
        examples = [LONG, Message("assistant", "Fine.")]
        assert marked(body(made, *examples, "a")) == []
        assert marked(body(made, *examples, "a")) == []  # a retry is not a second row
        assert marked(body(made, *examples, "b")) == [LONG if format is OPENAI_RESPONSES else "Fine."]

    def test_a_rows_own_document_is_not_marked_though_it_comes_early(self, format):
        made = builder(format, model="gpt-6-luna", system=LONG)
        for row in "abc":
            assert marked(body(made, row + LONG, "Summarize it.")) == [LONG]


@pytest.mark.parametrize("model", ["gpt-5.5", "gpt-4o", "gpt-35-turbo", "gpt-oss-20b", "llama3"])
def test_models_without_cache_controls_get_none(model):
    assert "cache" not in json.dumps(body(builder(model=model, system=LONG), "Hi"))


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_the_input_bound_counts_every_byte(format):
    def bound(text="", **spec):
        return builder(format, **spec).max_input_tokens([prompt(text)], {})

    assert bound("語" * 1000) == bound() + 3000
    assert bound(system="語" * 1000) == bound() + 3000
    assert bound(schema=SCHEMA) > bound() + len(json.dumps(SCHEMA))
    assert bound(params={"tools": [{"type": "function", "name": "f" * 5000}]}) > 5000
    assert bound(params={"tools": [{"type": "web_search"}]}) is None


def test_the_input_bound_for_files():
    def bound(part, files=None):
        return builder().max_input_tokens([prompt(Message("user", [TextPart("Look"), part]))], files or {})

    writer, pdf = PdfWriter(), io.BytesIO()
    for _ in range(3):
        writer.add_blank_page(100, 100)
    writer.write(pdf)
    assert 180_000 < bound(*attach("application/pdf", pdf.getvalue())) < 181_000
    assert 50_000 < bound(*attach("image/png", b"pixels")) < 51_000
    assert 50_000 < bound(LinkPart("image", "https://example.com/a")) < 51_000
    assert bound(LinkPart("pdf", "https://example.com/a")) is None
    assert bound(*attach("application/pdf", b"%PDF broken")) is None


@pytest.mark.parametrize(
    ("base_url", "params", "sent"),
    [
        ("https://api.openai.com/v1", {}, False),
        ("https://eu.api.openai.com/v1", {}, False),
        ("https://api.openai.com/v1", {"store": True}, True),
        ("https://generativelanguage.googleapis.com/v1beta/openai", {}, None),
    ],
)
def test_openai_is_asked_not_to_keep_rows(base_url, params, sent):
    """`store` in the SDK's chat/completion_create_params.py. Only the body is built; nothing is sent."""
    assert body(builder(base_url=base_url, params=params), "Hi").get("store") is sent


@pytest.mark.parametrize(
    ("model", "params", "cap"),
    [
        ("claude-haiku-4-5-20251001", {}, 4096),
        ("claude-sonnet-4-20250514", {}, 4096),
        ("claude-3-5-haiku-20241022", {}, 4096),
        ("claude-sonnet-4-6", {"thinking": {"type": "adaptive"}}, 32_000),
        ("us.anthropic.claude-opus-5-v1:0", {}, 32_000),
        ("claude-haiku-5-5", {"output_config": {"effort": "max"}}, 64_000),
        ("claude-sonnet-5", {"thinking": {"type": "disabled"}}, 4096),
    ],
)
def test_claudes_default_cap_leaves_room_for_thinking(model, params, cap):
    assert builder(ANTHROPIC_MESSAGES, model=model, params=params).output_cap == cap


def test_a_cap_within_the_thinking_budget_is_refused():
    params = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    with pytest.raises(BatchError, match="above budget_tokens"):
        builder(ANTHROPIC_MESSAGES, params=params, max_output_tokens=2000)
