import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, TypeAdapter

from perf_dagster.testing.instances import compile_schema


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Tree(BaseModel):
    colour: Colour = Field(description="Its colour")
    left: Tree | None
    children: list[Tree]


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 0


@pytest.mark.parametrize(
    "annotation",
    [
        Tree,
        Annotated[Cat | Dog, Field(discriminator="kind")],
        Annotated[str, Field(min_length=30, max_length=31)],
        Annotated[str, Field(max_length=2)],
        Annotated[str, Field(pattern=r"^[A-Z]{3}-\d+$", max_length=20)],
        Annotated[int, Field(lt=-5, multiple_of=7)],
        Annotated[float, Field(gt=0, lt=1e-6)],
        Annotated[float, Field(ge=0.5, multiple_of=0.25)],
        Annotated[list[bool], Field(min_length=5, max_length=6)],
        Annotated[set[Colour], Field(min_length=2)],
        tuple[int, str, None],
        dict[str, int],
        tuple[date, datetime, time, timedelta, UUID, HttpUrl, Decimal],
    ],
)
def test_instances_validate(annotation):
    adapter = TypeAdapter(annotation)
    make = compile_schema(adapter.json_schema())
    for seed in range(100):
        adapter.validate_json(json.dumps(make(seed, 0)))


@settings(derandomize=True, deadline=None)
@given(
    kind=st.sampled_from(["integer", "number"]),
    low=st.integers(-(10**9), 10**9) | st.floats(-1000, 1000),
    width=st.integers(2, 10**6),
    exclusive=st.booleans(),
    seed=st.integers(-(2**63), 2**63),
)
def test_numbers_keep_within_their_bounds(kind, low, width, exclusive, seed):
    names = ("exclusiveMinimum", "exclusiveMaximum") if exclusive else ("minimum", "maximum")
    value = compile_schema({"type": kind, names[0]: low, names[1]: low + width})(seed, 0)
    assert low < value < low + width if exclusive else low <= value <= low + width
    assert kind == "number" or isinstance(value, int)


def test_fields_vary_apart_from_each_other():
    make = compile_schema(TypeAdapter(tuple[bool, bool, Colour | None]).json_schema())
    assert len({tuple(make(seed, 0)) for seed in range(200)}) == 2 * 2 * 3
