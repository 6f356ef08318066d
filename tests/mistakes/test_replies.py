"""Replies that must not be published as answers, and outputs whose good replies must be."""

import dataclasses
import datetime as dt
from datetime import date
from decimal import Decimal
from typing import Literal

import pydantic
import pytest
from pydantic import AliasPath, BaseModel, Field, field_serializer, model_serializer

from perf_dagster import BatchError, CommitPolicy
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


def test_a_type_that_a_field_hides_is_refused_before_it_becomes_a_null_column(notebook):
    class Plain(BaseModel):
        date: date = None

    class Other(BaseModel):
        due: list[date]
        date: str | None = None

    class Nested(BaseModel):
        invoices: list[Plain]

    for output, name in ((Plain, "date"), (Other, "due"), (Nested, "date")):
        with pytest.raises(BatchError, match=f"'{name}' can only be None.*datetime.date"):
            notebook.run(output=output)

    class Mended(BaseModel):
        date: dt.date | None = None

    notebook.provider.configure(respond=lambda call: {"date": "2024-01-23"})
    assert set(notebook.run(output=Mended).table["date"]) == {dt.date(2024, 1, 23)}
    assert notebook.provider.stats.billed == 20


@pytest.mark.parametrize("decorate", [dataclasses.dataclass, pydantic.dataclasses.dataclass])
def test_a_dataclass_inside_an_output_is_a_struct(notebook, decorate):
    @decorate
    class Line:
        price: Decimal
        item: str = "none"

    class Bill(BaseModel):
        line: Line

    notebook.provider.configure(respond=lambda call: '{"line": {"price": 0.1234567890123456789}}')
    line = notebook.run(output=Bill).table["line"][0]
    assert (str(line["price"]), line["item"]) == ("0.1234567890123456789", "none")
