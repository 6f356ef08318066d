"""Replies that must not be published as answers, and outputs whose good replies must be."""

import datetime as dt
from decimal import Decimal
from typing import Literal

from pydantic import AliasPath, BaseModel, Field, field_serializer, model_serializer

from perf_dagster import CommitPolicy
from tests.support.pipeline import number_of, tickets


def answer(pipeline, replies, **options):
    pipeline.provider.configure(respond=lambda call: replies[number_of(call)])
    pipeline.source = tickets(len(replies))
    assert pipeline.run(commit=CommitPolicy(max_failure_rate=0.9), **options).success
    return pipeline.table, list(pipeline.failures["cause"])


def test_defaults_and_repeated_names_make_no_answer(pipeline):
    class Person(BaseModel):
        name: str | None = None

    wrong = [
        '{"Person": {"name": "A"}}',
        '{"error": "overloaded"}',
        "I cannot. {}",
        '{"name":"A","name":"B"}',
    ]
    table, causes = answer(pipeline, ['{"name": "Ann"}', *wrong], output=Person)
    assert (list(table["name"]), causes) == (["Ann"], ["invalid"] * 4)


def test_reasoning_is_not_a_text_answer(pipeline):
    table, causes = answer(pipeline, ["<think>maybe Lyon</think>\nParis", "<think>maybe Lyon</think>"])
    assert (list(table["answer"]), causes) == (["Paris"], ["empty"])


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def test_an_output_that_pydantic_accepts_is_published(pipeline):
    class Bill(BaseModel):
        total: Decimal
        due: dt.date
        payer: str = Field(validation_alias=AliasPath("payers", 0))
        tags: set[str] = []
        pet: Cat | Dog = Field(discriminator="kind")

        @field_serializer("due")
        def spell(self, due):
            return due.strftime("%d %b")

    reply = '{"total": 12345678901234567.89, "due": "2027-01-02", "payer": "Ann", "pet": {"kind": "Cat"}}'
    row = answer(pipeline, [reply], output=Bill)[0].iloc[0]
    assert list(row[list(Bill.model_fields)]) == [
        "12345678901234567.89",
        "02 Jan",
        "Ann",
        [],
        '{"kind":"cat"}',
    ]


def test_a_model_serializer_names_the_columns(pipeline):
    class Person(BaseModel):
        name: str

        @model_serializer
        def rename(self) -> dict:
            return {"who": self.name}

    assert list(answer(pipeline, ['{"name": "Ann"}'], output=Person)[0]["who"]) == ["Ann"]
