"""For the same input, the provider receives the same body from us as from its own SDK."""

import base64
import datetime
import enum
from typing import Annotated, Literal

import anthropic
import openai
import pytest
from pydantic import BaseModel, Field

from perf_dagster.records import LinkPart, Message, TextPart
from perf_dagster.wire import ANTHROPIC_MESSAGES, OPENAI_CHAT, OPENAI_EMBEDDINGS, OPENAI_RESPONSES
from tests.wire.support import attach, call, endpoint_of, prompt

GPT, CLAUDE = "gpt-5.5", "claude-sonnet-4-6"
TEXT = 'Héllo "world" \\ {"role":"x"} \n 😀'
USER = [{"role": "user", "content": TEXT}]
SYSTEM = [{"role": "system", "content": "Be brief."}]


class Mood(enum.StrEnum):
    CALM = "calm"
    ANGRY = "angry"


class Entity(BaseModel):
    """Something the ticket names."""

    title: str
    seen: datetime.date | None = None


class Triage(BaseModel):
    """A ticket's triage."""

    label: Literal["bug", "billing"] = Field(description="The team")
    version: Literal["v1"]
    mood: Mood
    urgency: int = Field(ge=1, le=5)
    summary: str = Field(max_length=200)
    entities: list[Entity] = Field(min_length=2, max_length=3)
    main: Entity | None
    escalate: bool = False


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.fixture
def oai(provider):
    with openai.OpenAI(base_url=provider.base_url, api_key="test-key-0123", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(provider):
    url = provider.anthropic_base_url
    with anthropic.Anthropic(base_url=url, api_key="test-key-0123", max_retries=0) as client:
        yield client


def assert_same(provider, format, prompts=None, files=None, **spec):
    theirs = provider.calls[-1]
    replies = call(endpoint_of(provider, format), prompts or [prompt(TEXT)], files, **spec)
    ours = provider.calls[-1]
    assert ours is not theirs
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    for name in ("authorization", "content-type", "anthropic-version"):
        assert ours.headers.get(name) == theirs.headers.get(name)
    return replies


def test_chat(provider, oai):
    sdk = oai.chat.completions.create(model=GPT, messages=SYSTEM + USER, max_completion_tokens=50, seed=1)
    spec = {"system": "Be brief.", "max_output_tokens": 50, "params": {"seed": 1}}
    [reply] = assert_same(provider, OPENAI_CHAT, model=GPT, **spec)
    assert reply.content == sdk.choices[0].message.content
    assert reply.usage.input_tokens == sdk.usage.prompt_tokens


def test_nothing_is_sent_that_was_not_set(provider, oai):
    oai.chat.completions.create(model=GPT, messages=USER)
    assert_same(provider, OPENAI_CHAT, model=GPT)


@pytest.mark.parametrize("output", [Triage, Owner])
def test_chat_with_a_schema(provider, oai, output):
    oai.chat.completions.parse(model=GPT, messages=USER, response_format=output)
    provider.calls[-1].body.pop("stream", None)  # parse() alone spells out this default
    [reply] = assert_same(provider, OPENAI_CHAT, model=GPT, schema=output.model_json_schema())
    output.model_validate_json(reply.content)


@pytest.mark.parametrize("output", [Triage, Owner])
def test_responses_with_a_schema(provider, oai, output):
    params = {"text": {"verbosity": "low"}, "reasoning": {"effort": "low"}}
    sdk = oai.responses.parse(
        model=GPT, input=SYSTEM + USER, text_format=output, store=False, max_output_tokens=500, **params
    )
    spec = {"system": "Be brief.", "max_output_tokens": 500, "schema": output.model_json_schema()}
    [reply] = assert_same(provider, OPENAI_RESPONSES, model=GPT, params=params, **spec)
    assert reply.content == sdk.output_text


def test_messages(provider, claude):
    sdk = claude.messages.create(model=CLAUDE, messages=USER, system="Be brief.", max_tokens=4096)
    [reply] = assert_same(provider, ANTHROPIC_MESSAGES, model=CLAUDE, system="Be brief.")
    assert reply.content == sdk.content[0].text


@pytest.mark.parametrize("output", [Triage, Owner])
def test_messages_with_a_schema(provider, claude, output):
    params = {"output_config": {"effort": "low"}}
    claude.messages.parse(model=CLAUDE, messages=USER, max_tokens=500, output_format=output, **params)
    spec = {"max_output_tokens": 500, "schema": output.model_json_schema(), "params": params}
    assert_same(provider, ANTHROPIC_MESSAGES, model=CLAUDE, **spec)


def test_embeddings(provider, oai):
    import numpy as np

    sdk = oai.embeddings.create(model="e", input=["one", TEXT], dimensions=8)
    prompts = [prompt("one"), prompt(TEXT)]
    replies = assert_same(provider, OPENAI_EMBEDDINGS, prompts, model="e", params={"dimensions": 8})
    assert [np.frombuffer(r.content, "<f4").tolist() for r in replies] == [d.embedding for d in sdk.data]
    assert sum(reply.usage.input_tokens for reply in replies) == sdk.usage.prompt_tokens


IMAGE, IMAGE_FILE = attach("image/png", b"\x89PNG pixels")
PDF, PDF_FILE = attach("application/pdf", b"%PDF pages")
IMAGE_64, PDF_64 = (base64.b64encode(content).decode() for content in (b"\x89PNG pixels", b"%PDF pages"))
LINK = "https://example.com/a"
MEDIA = [TextPart("Look"), IMAGE, PDF, LinkPart("image", LINK)]
PDF_DATA = {"filename": "document.pdf", "file_data": f"data:application/pdf;base64,{PDF_64}"}


def test_chat_with_files(provider, oai):
    content = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE_64}"}},
        {"type": "file", "file": PDF_DATA},
        {"type": "image_url", "image_url": {"url": LINK}},
    ]
    oai.chat.completions.create(model=GPT, messages=[{"role": "user", "content": content}])
    assert_same(provider, OPENAI_CHAT, [prompt(Message("user", MEDIA))], IMAGE_FILE | PDF_FILE, model=GPT)


def test_responses_with_files(provider, oai):
    content = [
        {"type": "input_text", "text": "Look"},
        {"type": "input_image", "image_url": f"data:image/png;base64,{IMAGE_64}", "detail": "auto"},
        {"type": "input_file", **PDF_DATA},
        {"type": "input_image", "image_url": LINK, "detail": "auto"},
        {"type": "input_file", "file_url": LINK},
    ]
    oai.responses.create(model=GPT, input=[{"role": "user", "content": content}], store=False)
    prompts = [prompt(Message("user", [*MEDIA, LinkPart("pdf", LINK)]))]
    assert_same(provider, OPENAI_RESPONSES, prompts, IMAGE_FILE | PDF_FILE, model=GPT)


def test_messages_with_files(provider, claude):
    content = [
        {"type": "text", "text": "Look"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE_64}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF_64}},
        {"type": "image", "source": {"type": "url", "url": LINK}},
        {"type": "document", "source": {"type": "url", "url": LINK}},
    ]
    claude.messages.create(model=CLAUDE, messages=[{"role": "user", "content": content}], max_tokens=4096)
    prompts = [prompt(Message("user", [*MEDIA, LinkPart("pdf", LINK)]))]
    assert_same(provider, ANTHROPIC_MESSAGES, prompts, IMAGE_FILE | PDF_FILE, model=CLAUDE)
