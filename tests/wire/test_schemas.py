import copy
import enum
import json
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model

from perf_dagster.records import BatchError
from perf_dagster.wire import ANTHROPIC_MESSAGES, OPENAI_CHAT, canonical_schema
from perf_dagster.wire.schemas import anthropic_schema, openai_schema
from perf_dagster.wire.schemas.strict import nodes
from tests.wire.support import TEXT_FORMATS, body, builder, call, endpoint_of


class Mood(enum.StrEnum):
    CALM = "calm"
    ANGRY = "angry"


class Person(BaseModel):
    """Someone named."""

    title: str
    age: int | None = Field(None, ge=0)


class Review(BaseModel):
    model_config = ConfigDict(extra="allow")

    mood: Mood = Field(description="How it reads")
    author: Person = Field(description="Who wrote it")
    tone: Mood = Mood.CALM
    tags: set[str]
    span: tuple[int, int]
    price: Decimal
    path: Path


class Tree(BaseModel):
    name: str
    first: Tree | None = Field(description="The first child")
    rest: list[Tree]


def schema_of(name="Answer", **fields):
    fields = {key: value if isinstance(value, tuple) else (value, ...) for key, value in fields.items()}
    return create_model(name, **fields).model_json_schema()


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_the_schema_is_accepted_and_left_untouched(format, provider):
    schema = Review.model_json_schema()
    before = copy.deepcopy(schema)
    canonical_schema(schema)
    [reply] = call(endpoint_of(provider, format), schema=schema)
    assert json.loads(reply.content).keys() >= {"mood", "author", "span"}
    assert json.dumps(schema) == json.dumps(before)


@pytest.mark.parametrize("convert", [openai_schema, anthropic_schema])
def test_what_is_sent_is_strict(convert):
    strict = convert(Review.model_json_schema())
    for node in nodes(strict):
        assert "$ref" not in node or len(node) == 1
        assert "properties" not in node or node["additionalProperties"] is False
        assert not node.keys() & {"uniqueItems", "prefixItems", "oneOf", "allOf"}
    fields = strict["properties"]
    assert (fields["mood"]["enum"], fields["mood"]["description"]) == (["calm", "angry"], "How it reads")
    assert "uniqueItems: True" in fields["tags"]["description"]
    assert fields["path"]["description"] == "{format: path}"
    answer = {"mood": "calm", "author": {"title": "Dr", "age": None}, "tone": "angry", "tags": ["a"]}
    answer |= {"span": [1, 2], "price": "1.50", "path": "a"}
    jsonschema.validate(answer, strict)
    Review.model_validate(answer)


@pytest.mark.parametrize("format", TEXT_FORMATS)
@pytest.mark.parametrize(
    "kind", [dict[str, Any], dict[str, int], dict[Mood, int], dict, Any, list, list[dict] | None]
)
def test_a_field_that_could_only_be_empty_is_refused_by_name(format, kind):
    inner = create_model("Inner", extras=(kind, ...))
    with pytest.raises(BatchError, match=r"'details\.extras'"):
        builder(format, schema=schema_of(details=list[inner]))


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_the_root_must_be_an_object(format):
    with pytest.raises(BatchError, match="named fields"):
        builder(format, schema=RootModel[list[str]].model_json_schema())


def test_recursion_is_for_openai_only():
    leaf = {"name": "b", "first": None, "rest": []}
    strict = openai_schema(Tree.model_json_schema())
    jsonschema.validate({"name": "a", "first": leaf, "rest": [leaf]}, strict)
    assert strict["type"] == "object"
    with pytest.raises(BatchError, match=r"first.*contains itself"):
        anthropic_schema(Tree.model_json_schema())


def test_a_described_reference_to_itself_stands_alone():
    schema = {"type": "object", "properties": {"next": {"$ref": "#", "description": "The next"}}}
    assert openai_schema(schema)["properties"]["next"] == {
        "anyOf": [{"$ref": "#"}],
        "description": "The next",
    }


def test_the_name_is_one_that_openai_takes():
    sent = body(builder(schema=schema_of("Page[Größe]" * 9, a=int)), "Hi")
    assert sent["response_format"]["json_schema"]["name"] == ("Page_Gr__e_" * 9)[:64]


def test_a_fine_tuned_model_reads_bounds_in_the_description():
    sent = body(builder(model="ft:gpt-4o:x", schema=schema_of(a=(int, Field(le=5)))), "Hi")
    field = sent["response_format"]["json_schema"]["schema"]["properties"]["a"]
    assert field == {"type": "integer", "title": "A", "description": "{maximum: 5}"}


def nested(depth):
    kind = int
    for level in range(depth - 1):
        kind = create_model(f"Level{level}", inner=(kind, ...))
    return schema_of(inner=kind)


def test_openais_size_limits_hold_only_for_its_models():
    labels = schema_of(label=Literal[tuple(map(str, range(1001)))])
    for schema, named in ((labels, "1,001 enum values"), (nested(11), "over 10 levels")):
        builder(OPENAI_CHAT, model="llama3", schema=schema)
        with pytest.raises(BatchError, match=named):
            builder(OPENAI_CHAT, model="gpt-6-luna", schema=schema)
    builder(OPENAI_CHAT, model="gpt-6-luna", schema=nested(10))


def test_anthropics_size_limits():
    builder(ANTHROPIC_MESSAGES, schema=schema_of(**{f"f{i}": int | None for i in range(16)}))
    with pytest.raises(BatchError, match=r"17 fields.*f16"):
        builder(ANTHROPIC_MESSAGES, schema=schema_of(**{f"f{i}": int | None for i in range(17)}))
    assert len(anthropic_schema(schema_of(**{f"f{i}": (int, 0) for i in range(25)}))["required"]) == 25


@pytest.mark.parametrize("convert", [openai_schema, anthropic_schema, canonical_schema])
def test_a_schema_too_deep_to_walk_is_refused(convert):
    schema = {"type": "string"}
    for _ in range(2000):
        schema = {"type": "object", "properties": {"a": schema}}
    with pytest.raises(BatchError, match="64 levels"):
        convert(schema)


# Stored answers are found by a hash of these. If one fails, fix the code, never the expectation.
GOLDEN = [
    (
        Review,
        '{"properties":{"mood":{"description":"How it reads","enum":["angry","calm"]},'
        '"author":{"description":"Who wrote it","properties":{"title":{"type":"string"},'
        '"age":{"anyOf":[{"minimum":0,"type":"integer"},{"type":"null"}],"default":null}},'
        '"propertyOrder":["title","age"],"required":["title"],"type":"object"},'
        '"tone":{"default":"calm","enum":["angry","calm"]},'
        '"tags":{"items":{"type":"string"},"type":"array","uniqueItems":true},'
        '"span":{"maxItems":2,"minItems":2,"prefixItems":[{"type":"integer"},{"type":"integer"}],'
        '"type":"array"},"price":{"anyOf":[{"type":"number"},{"type":"string"}]},'
        '"path":{"format":"path","type":"string"}},'
        '"propertyOrder":["mood","author","tone","tags","span","price","path"],'
        '"required":["author","mood","path","price","span","tags"],"type":"object"}',
    ),
    (
        Tree,
        '{"properties":{"name":{"type":"string"},'
        '"first":{"anyOf":[{"$up":1},{"type":"null"}],"description":"The first child"},'
        '"rest":{"items":{"$up":1},"type":"array"}},'
        '"propertyOrder":["name","first","rest"],"required":["first","name","rest"],"type":"object"}',
    ),
]


@pytest.mark.parametrize(("model", "expected"), GOLDEN)
def test_the_canonical_form_is_fixed(model, expected):
    assert json.dumps(canonical_schema(model.model_json_schema()), separators=(",", ":")) == expected


def hashed(schema):
    return json.dumps(canonical_schema(schema), sort_keys=True)


@pytest.mark.parametrize("model", [Review, Tree])
def test_class_names_do_not_count(model):
    text = renamed = json.dumps(model.model_json_schema())
    for old, new in (("Person", "app__Author"), ("Mood", "Zeal"), ("Review", "Note"), ("Tree", "Node")):
        renamed = renamed.replace(f'/{old}"', f'/{new}"').replace(f'"{old}"', f'"{new}"')
    assert renamed != text
    assert hashed(json.loads(renamed)) == hashed(json.loads(text))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"allOf": [{"$ref": "#/$defs/A"}], "description": "d"}, {"$ref": "#/$defs/A", "description": "d"}),
        ({"const": "a"}, {"const": "a", "enum": ["a"], "type": "string"}),
        ({"type": "object"}, {"type": "object", "additionalProperties": True}),
        ({"type": "number", "minimum": 0.0}, {"minimum": 0, "type": "number"}),
        ({"type": "string"}, {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}),
        ({"enum": ["a", "b"]}, {"enum": ["b", "a"]}),
        ({"uniqueItems": True, "default": ["a", "b"]}, {"uniqueItems": True, "default": ["b", "a"]}),
    ],
)
def test_pydantics_habits_do_not_count(old, new):
    old, new = ({"$defs": {"A": {"type": "string"}}, "properties": {"a": field}} for field in (old, new))
    assert hashed(old) == hashed(new)


def test_what_the_model_reads_counts():
    schemas = [
        schema_of(a=int, b=int),
        schema_of(b=int, a=int),
        schema_of(a=int, b=int, title=int),
        schema_of(a=int, b=str),
        schema_of(a=int, b=(int, Field(description="Stars"))),
        schema_of(a=int, b=(int, Field(title="Stars"))),
        schema_of(a=int, b=(int, Field(le=5))),
        schema_of(a=int, b=(int, Field(examples=[{"title": 1}]))),
        schema_of(a=int, b=(int, Field(examples=[{"title": 2}]))),
    ]
    assert len({hashed(schema) for schema in schemas}) == len(schemas)
