"""Labelled rows and corrections, as people type and save them."""

import datetime as dt
from decimal import Decimal
from typing import Literal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, computed_field, field_validator, model_validator

from perf_dagster.inputs import RowSpec
from perf_dagster.records import BatchError
from perf_dagster.results.corrections import Corrector, read_corrections
from perf_dagster.results.labelled import comparable_rows, labelled_sheet, right_values
from perf_dagster.results.outputs import ModelOutput, TextOutput
from perf_dagster.results.sheets import Sheet, escape_formula

ROWS = RowSpec(key="id", prompt="Classify {text}")


class Kinds(BaseModel):
    team: Literal["billing", "1", "null"] | None
    stars: Literal[1, 2, 3]
    score: int = Field(le=10)
    urgent: bool
    price: Decimal
    day: dt.date
    tags: set[Literal["a", "b"]]
    note: str | None
    either: int | str


def right_value(field, cell):
    output, truth = ModelOutput(Kinds), {field: "right"}
    sheet = labelled_sheet(pd.DataFrame({"text": ["a"], "right": [cell]}), ROWS, truth)
    return comparable_rows(right_values(sheet, output, truth), output, [field])[0][0]


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        ("team", " Billing\u00a0", "billing"),
        ("team", 1.0, "1"),
        ("team", "null", "null"),
        ("team", " ", None),
        ("stars", "2.0", 2),
        ("score", 7.0, 7),
        ("urgent", "TRUE", True),
        ("urgent", "no", False),
        ("urgent", True, True),
        ("price", "1.50", Decimal("1.5")),
        ("day", pd.Timestamp("2027-01-02"), dt.date(2027, 1, 2)),
        ("tags", '["B", "a"]', ["a", "b"]),
        ("tags", ["a"], ["a"]),
        ("note", "NULL", None),
        ("note", "007", "007"),
        ("either", "7", "7"),
        ("either", "seven", '"seven"'),
    ],
)
def test_a_typed_cell_is_the_value_that_it_means(field, cell, value):
    assert right_value(field, cell) == value


@pytest.mark.parametrize(
    ("field", "cell", "words"),
    [
        ("team", "biling", "'biling'. Its choices are 'billing'"),
        ("stars", 4, "stars cannot be '4'"),
        ("score", "11", "score cannot be"),
        ("urgent", None, "right is blank"),
        ("day", "1/2/2027", "day cannot be"),
        ("tags", "a, b", "as JSON"),
    ],
)
def test_a_value_that_the_output_cannot_take_is_named(field, cell, words):
    with pytest.raises(BatchError, match=f"row 1: .*{words}"):
        right_value(field, cell)


@given(st.text("'=+-@ a", max_size=4).map(lambda text: f"{text}1"))
def test_an_escaped_formula_is_read_back_as_it_was(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "sheet.csv"
    pd.DataFrame({"id": [1], "text": [escape_formula(text)]}).to_csv(path, index=False)
    assert Sheet(path, "it", ["text"])["text"] == [text]


class Refund(BaseModel):
    team: Literal["billing", "tech"] = Field(alias="Team")
    amount: int
    note: str | None = None

    @field_validator("amount")
    @classmethod
    def is_positive(cls, amount):
        assert amount >= 0, "must not be negative"
        return amount

    @model_validator(mode="after")
    def only_billing_refunds(self):
        assert self.team == "billing" or not self.amount, "only billing refunds"
        return self

    @computed_field
    def cents(self) -> int:
        return self.amount * 100


def corrections(tmp_path, text, output=None):
    (tmp_path / "fixes.csv").write_text(text)
    _, found = read_corrections(tmp_path / "fixes.csv", ROWS, output or ModelOutput(Refund))
    return {row.key: row.values for row in found}


def test_a_blank_cell_corrects_nothing(tmp_path):
    found = corrections(tmp_path, "ID;Team;note;why\n1;TECH;;typo\n2;;null;\n3;;;looked fine\n")
    assert found == {"1": {"team": "tech"}, "2": {"note": None}}
    assert corrections(tmp_path, "id,answer\n1,Paris\n", TextOutput()) == {"1": {"answer": "Paris"}}
    assert corrections(tmp_path, "id,city\n1,Paris\n", TextOutput("city")) == {"1": {"city": "Paris"}}
    assert corrections(tmp_path, "id,team\n") == {}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,team\n1,tech\n1,billing\n", "row 2: the key 1 is repeated from row 1"),
        ("id,team\n,tech\n", "null or blank in row 1"),
        ("ticket,team\n1,tech\n", "no column 'id'"),
        ("id,label\n1,tech\n", "no column of the output"),
        ("id,teem,amount\n1,tech,0\n", "Rename it to 'team'"),
        ("id,amount\n1,-1\n", "must not be negative"),
        ("id,team,amount\n1,tech,5\n", "only billing refunds"),
    ],
)
def test_bad_corrections_are_named(tmp_path, text, words):
    with pytest.raises(BatchError, match=words):
        corrections(tmp_path, text)


def test_a_correction_is_validated_with_the_rest_of_its_answer():
    corrector = Corrector(ModelOutput(Refund))
    answer = {"team": "billing", "amount": 5, "note": "late", "cents": 500}
    assert corrector.apply({"amount": 7}, answer) == answer | {"amount": 7, "cents": 700}
    assert "only billing refunds" in corrector.apply({"team": "tech"}, answer).message
    assert corrector.apply({"amount": 7}, None) is None
    alone = corrector.apply({"team": "tech", "amount": 0}, None)
    assert alone == {"team": "tech", "amount": 0, "note": None, "cents": 0}
