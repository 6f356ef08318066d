"""Replies that look like answers and are not, and output models that pydantic accepts."""

import datetime as dt
import json
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    PlainSerializer,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from perf_dagster.records import BatchError, Problem, Reply
from perf_dagster.results.outputs import ModelOutput, Output, SchemaOutput, TextOutput


def read(output, reply):
    """The row as Arrow holds it, or the cause of its failure."""
    output = output if isinstance(output, Output) else ModelOutput(output)
    answer = output.judge(Reply(b"", reply if isinstance(reply, str) else json.dumps(reply)), None)
    if isinstance(answer, Problem):
        return answer.cause
    return pa.table(output.arrays([answer]), schema=pa.schema(output.fields)).to_pylist()[0]


def stored(model):
    return SchemaOutput(json.loads(json.dumps(ModelOutput(model).column_schema)))


both_readers = pytest.mark.parametrize("reader", [ModelOutput, stored])


class Person(BaseModel):
    name: str | None = None
    age: int | None = None


class Tidied(Person):
    @model_validator(mode="after")
    def tidy(self):
        self.name = self.name and self.name.strip()
        return self


class Open(Person, extra="allow"):
    pass


class People(BaseModel):
    people: list[Person]


@both_readers
@pytest.mark.parametrize("model", [Person, Tidied, Open])
@pytest.mark.parametrize(
    "reply",
    [
        '{"Person": {"name": "Ann"}}',
        '{"error": "overloaded"}',
        "I cannot. {}",
        "{} is all that I can say.",
        '{"name": "Ann", "Age": 30}',
        '{"name": "Ann", "name": "Bo"}',
        'So: {"age": 1, "name": "a:b", "\\u0061ge" : 2}',
    ],
)
def test_defaults_do_not_hide_a_reply_that_is_no_answer(reader, model, reply):
    assert read(reader(model), reply) == "invalid"


@both_readers
@pytest.mark.parametrize("people", ['{"person": {"name": "Ann"}}', '{"age": 1, "age": 2}'])
def test_nested_objects_are_held_to_the_same_rules(reader, people):
    assert read(reader(People), f'{{"people": [{{"age": 1}}, {people}]}}') == "invalid"


@both_readers
@pytest.mark.parametrize(
    ("reply", "name"),
    [
        ("{}", None),
        ("<think>Nobody.</think>\n```json\n{}\n```", None),
        ('{"name": null}', None),
        ('{"name": "a:b", "name": "a:b"}', "a:b"),
        ('Given {"text": "Ann"}, not {}: {"name": "Ann"}', "Ann"),
    ],
)
def test_fields_may_be_left_out(reader, reply, name):
    assert read(reader(Person), reply) == {"name": name, "age": None}


def test_a_validator_may_make_the_fields_out_of_other_names():
    class Unwrapped(Person):
        @model_validator(mode="before")
        @classmethod
        def unwrap(cls, given):
            return given.get("Person", given)

    assert read(Unwrapped, {"Person": {"age": 3}}) == {"name": None, "age": 3}
    assert read(Unwrapped, {"error": "overloaded"}) == "invalid"


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>maybe Lyon</think>\nParis", "Paris"),
        ("\n<THINKING>a</THINKING> <think>b</think>Paris\n", "Paris\n"),
        ("maybe Lyon\n</think>\n\nParis", "Paris"),
        ("<think>It says </think>, so Lyon?</think>Paris", "Paris"),
        ("[THINK]Lyon[/THINK]Paris", "Paris"),
        (
            "<|channel|>analysis<|message|>Lyon<|end|><|start|>assistant<|channel|>final<|message|>Paris",
            "Paris",
        ),
        ("<think>maybe Lyon</think>\n", None),
        ("<think>maybe Lyon", None),
        ("maybe Lyon</think>", None),
    ],
)
def test_reasoning_is_no_part_of_a_text_answer(reply, answer):
    assert read(TextOutput(), reply) == ({"answer": answer} if answer else "empty")


@pytest.mark.parametrize(
    "reply", [" Paris\n", "Write <think>a</think>\nfirst.", "End with `</think>` or </think> ."]
)
def test_a_text_answer_may_speak_of_the_tags(reply):
    assert read(TextOutput(), reply) == {"answer": reply}


class Line(BaseModel):
    kind: Literal["fee"]
    amounts: list[Decimal | None]


class Invoice(BaseModel):
    total: Decimal
    rate: float
    line: Line


@both_readers
@given(st.decimals(allow_nan=False, allow_infinity=False, places=4, min_value=-(10**22), max_value=10**22))
def test_a_decimal_keeps_every_digit(reader, amount):
    reply = (
        f'Here: {{"total": {amount}, "rate": 0.1, "line": {{"kind": "FEE", "amounts": [{amount}, null]}}}}'
    )
    line = {"kind": "fee", "amounts": [str(amount), None]}
    assert read(reader(Invoice), reply) == {"total": str(amount), "rate": 0.1, "line": line}


class Cat(BaseModel):
    kind: Literal["cat"]
    size: Literal["Small", "Large"]


class Dog(BaseModel):
    kind: Literal["dog"]
    note: str


class Pets(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    size: Literal["small", "large"]


@both_readers
def test_a_tag_is_mended_like_any_choice(reader):
    pets = [{"kind": "CAT", "size": "small"}, {"kind": "Dog", "note": "Dog"}]
    assert read(reader(Pets), {"pets": pets, "size": "LARGE"}) == {
        "pets": ['{"kind":"cat","size":"Small"}', '{"kind":"dog","note":"Dog"}'],
        "size": "large",
    }
    assert read(reader(Pets), {"pets": [{"kind": "cow"}], "size": "large"}) == "invalid"


class Team(Enum):
    BILLING = "billing"


class Serialized(BaseModel):
    day: dt.date
    cents: int
    tags: list[str] | None
    name: str
    code: str
    price: Annotated[Decimal, PlainSerializer(lambda value: float(value))]

    @field_validator("name")
    @classmethod
    def refuse_examples(cls, name):
        assert name == "ann"
        return name

    @field_serializer("day", "cents", "tags", "name", "code")
    def restate(self, value, info):
        return {
            "day": lambda: value.strftime("%d %b"),
            "cents": lambda: value / 100,
            "tags": lambda: value and ",".join(value),
            "name": lambda: value.upper(),
            "code": lambda: {"fr": "France"}[value],
        }[info.field_name]()


SERIALIZED = {"day": "2027-01-02", "cents": 150, "tags": ["a", "b"], "name": "ann", "code": "fr", "price": 2}


def test_a_serializer_with_no_annotation_decides_its_columns_type():
    row = {"day": "02 Jan", "cents": 1.5, "tags": "a,b", "name": "ANN", "code": "France", "price": 2.0}
    assert read(Serialized, SERIALIZED) == row


def test_so_does_one_in_a_nested_model():
    class Money(BaseModel):
        cents: int

        @model_serializer
        def spell(self):
            return f"${self.cents / 100}"

    assert read(create_model("Bill", items=(list[Money], ...)), {"items": [{"cents": 5}]}) == {
        "items": ["$0.05"]
    }


@pytest.mark.parametrize("returns", [{}, {"return_type": dict[str, Any]}, {"return_type": Any}])
def test_a_model_serializer_decides_the_columns(returns):
    class Renamed(Person):
        @model_serializer(**returns)
        def rename(self):
            return {"who": self.name, "age": self.age}

    class Sparse(Person):
        @model_serializer(mode="wrap", **returns)
        def drop_nulls(self, dump):
            return {name: value for name, value in dump(self).items() if value is not None}

    assert read(Renamed, {"name": "Ann"}) == {"who": "Ann", "age": None}
    assert read(Sparse, {"age": 3}) == {"name": None, "age": 3}


@pytest.mark.parametrize("alias", [AliasPath("names", 0), AliasChoices(AliasPath("names", 0))])
@pytest.mark.parametrize("default", [..., "nobody"])
def test_a_field_with_an_alias_path_is_read_as_it_is_asked_for(alias, default):
    model = create_model("Answer", first=(str, Field(default, validation_alias=alias)))
    assert list(ModelOutput(model).request_schema["properties"]) == ["first"]
    assert read(model, {"first": "Ann"}) == read(model, {"names": ["Ann"]}) == {"first": "Ann"}


@pytest.mark.parametrize(
    ("kind", "default", "cell"),
    [
        (set[str], [], []),
        (set[str], Field(default_factory=list), []),
        (list[int], (1,), [1]),
        (Decimal, 0, "0"),
        (Team, "billing", "billing"),
        (dt.date, "2027-01-02", dt.date(2027, 1, 2)),
        (bool, 0, False),
        (Person, {}, {"name": None, "age": None}),
        (int, Field(0, exclude_if=lambda value: value == 0), None),
    ],
)
def test_a_default_of_a_like_type_is_published(kind, default, cell):
    inner = create_model("Inner", value=(kind, default))
    assert read(inner, {}) == {"value": cell}
    assert read(create_model("Outer", inner=(inner, ...)), {"inner": {}}) == {"inner": {"value": cell}}


class OneText(Person):
    @model_serializer
    def spell(self) -> str:
        return f"{self.name}"


@pytest.mark.parametrize(
    ("model", "words"),
    [(OneText, "model_serializer"), (create_model("Answer", count=(int, "unknown")), "Answer.count")],
)
def test_what_no_table_can_hold_is_refused_at_once(model, words):
    with pytest.raises(BatchError, match=words):
        ModelOutput(model)


class Tree(BaseModel):
    children: list[Tree] = Field(default_factory=list)


class Everything(BaseModel):
    team: Team
    count: int
    share: float = 0.5
    urgent: bool
    day: dt.date
    at: dt.datetime | None
    tags: set[str]
    pair: tuple[int, str]
    either: int | str
    tree: Tree
    free: Any


@pytest.mark.parametrize("either", [7, "7"])
def test_the_stored_schema_reads_as_the_model_does(either):
    reply = {"team": "Billing", "count": "3", "urgent": "true", "day": "2027-01-02", "tags": ["b", "a", "b"]}
    reply |= {"at": "2027-01-02T03:00:00+01:00", "pair": [1.0, "a"], "either": either, "free": {"a": [0.5]}}
    reply |= {"tree": {"children": [{"children": [{}]}]}}
    assert read(stored(Everything), reply) == read(Everything, reply) != "invalid"
    for name in reply.keys() - {"free"}:
        assert read(stored(Everything), reply | {name: [[]]}) == "invalid"


def test_the_stored_schema_gives_null_for_what_an_older_reply_or_the_code_would_give():
    class Newer(BaseModel):
        name: str
        mood: str | None

        @computed_field
        def length(self) -> int:
            return len(self.name)

    assert read(stored(Newer), {"name": "Ann"}) == {"name": "Ann", "mood": None, "length": None}
    assert read(stored(Newer), {"mood": "calm"}) == "invalid"
