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
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    RootModel,
    computed_field,
    create_model,
)

from perf_dagster.records import BatchError, Finish, Problem, Reply
from perf_dagster.results.outputs import ModelOutput, TextOutput
from perf_dagster.results.overview import Overview
from perf_dagster.results.tables import POSITION, table_schemas


class Label(BaseModel):
    label: str


class Team(Enum):
    BILLING = "Billing"
    NONE = "None"


class Part(BaseModel):
    part_name: str = Field(alias="partName")
    team: Team | None = None


class Tree(BaseModel):
    children: list[Tree]


def judged(model, text):
    """The row as Arrow holds it, or the problem."""
    output = ModelOutput(model)
    answer = output.judge(Reply(b"", text), None)
    if isinstance(answer, Problem):
        assert "\0" not in pa.scalar(answer.message).as_py()
        return answer
    [row] = pa.table(output.arrays([answer]), schema=pa.schema(output.fields)).to_pylist()
    return row


def with_field(kind):
    return create_model("Answer", value=(kind, ...))


A, B = '{"label": "a"}', '{"label": "b"}'


@pytest.mark.parametrize(
    "text",
    [
        f" {A}\n",
        f"```json\n{A}\n```",
        f"Sure [1], here it is: {A} Anything {{else}}?",
        f"<think>Is it {B}? No.</think>{A}",
        f'<THINKING>{{"label": \n or so</THINKING>\n```\n{A}\n```',
        f"Is it {B}? No.</think>{A}",
        f"<think>{B}</think><think>{B}</think>{A}",
        f"<think>The row says </think>, so {B}? No.</think>{A}",
        f"{A}\nAgain: {A}",
        f'Given {{"text": "hello"}}, I say {A}',
        '```{"note": "</think>", "label": "a"}```',
        '<think>hm</think>{"note": "<think>", "label": "a"}',
    ],
)
def test_the_final_answer_is_found(text):
    assert judged(Label, text) == {"label": "a"}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("It is a.", "no JSON object"),
        (f"{A} or {B}", "several different"),
        (f'{A} Correction: {{"label": 1}}', "valid string"),
        (f'{A} Correction: {{"label": "b', "broken"),
        (f'{{"draft": {A}, "label": ', "broken"),
        (f'{{"note": "</think>", "draft": {A}', "broken"),
        (f"{{'draft': {A}}}", "broken"),
        (f"{{draft: {A}}}", "broken"),
        (f"<think>{A}", "never ends"),
        (f"<think>x</think><think>{A}", "never ends"),
        (f"<think>{A}</think>", "no JSON object"),
        (f"[{A}]", "an object"),
        (f"```json\n[{A}]\n```", "an object"),
        (f"[{A}, ", "broken"),
        (f'{{"answer": {A}}}', "required"),
        ('{"label": "\\ud83d"}', "JSON"),
        pytest.param('{"a":' * 100_000, "broken", id="deep"),
        pytest.param('{"x</think>\n' * 200_000 + A, "broken", id="endless drafts"),
    ],
)
def test_an_answer_is_never_guessed(text, why):
    problem = judged(Label, text)
    assert problem.cause == "invalid"
    assert why in problem.message


PIECES = st.sampled_from([*'{}[]":,\\ \n\0é😀', "<think>", "</think>", "```", '"label"', A, B])
NOISE = st.lists(PIECES, max_size=12).map("".join)


@given(NOISE, st.sampled_from(["{}", "```json\n{}\n```", "<think>{{no: 1}}</think> So: {}."]))
def test_any_text_survives_inside_a_wrapped_answer(label, wrapping):
    assert judged(Label, wrapping.format(json.dumps({"label": label}))) == {"label": label}


@given(NOISE, st.data())
def test_no_beginning_of_an_answer_is_an_answer(note, data):
    whole = json.dumps({"note": note, "draft": {"label": "b"}, "label": "a"})
    assert isinstance(judged(Label, whole[: data.draw(st.integers(0, len(whole) - 1))]), Problem)


@given(NOISE)
def test_noise_gives_a_problem_or_a_label_that_it_holds(text):
    row = judged(Label, text)
    assert isinstance(row, Problem) or row["label"] in text


NOON = dt.datetime(2024, 1, 2, 12, tzinfo=dt.UTC)
PART = pa.struct({"part_name": pa.string(), "team": pa.string()})


@pytest.mark.parametrize(
    ("kind", "given", "arrow", "cell"),
    [
        (str, " a\0 ", pa.string(), " a\0 "),
        (int, 2**63 - 1, pa.int64(), 2**63 - 1),
        (int | None, None, pa.int64(), None),
        (int | float, 1, pa.float64(), 1.0),
        (int | str, "a", pa.string(), '"a"'),
        (bool | None, False, pa.bool_(), False),
        (Decimal, "1.50", pa.string(), "1.50"),
        (Team, "BILLING", pa.string(), "Billing"),
        (Literal["a", "A"], "A", pa.string(), "A"),
        (Literal["a"] | Team, "billing", pa.string(), "Billing"),
        (Literal[1, 2, None], 2, pa.int64(), 2),
        (dt.date, "2024-01-02", pa.date32(), NOON.date()),
        (dt.datetime, "2024-01-02T13:00:00+01:00", pa.timestamp("us", "UTC"), NOON),
        (dt.datetime, "2024-01-02T12:00:00", pa.timestamp("us", "UTC"), NOON),
        (list[Team], ["none", "Billing"], pa.list_(pa.string()), ["None", "Billing"]),
        (set[str], list("dbeca"), pa.list_(pa.string()), list("abcde")),
        (tuple[int, str], [1, "a"], pa.string(), '[1,"a"]'),
        (Part, {"partName": "none", "team": "none"}, PART, {"part_name": "none", "team": "None"}),
        (list[Part] | None, None, pa.list_(PART), None),
        (Part | Label, {"label": "a"}, pa.string(), '{"label":"a"}'),
        (
            Tree,
            {"children": [{"children": []}]},
            pa.struct({"children": pa.list_(pa.string())}),
            {"children": ['{"children":[]}']},
        ),
    ],
)
def test_each_field_has_one_column_type(kind, given, arrow, cell):
    model = with_field(kind)
    assert ModelOutput(model).fields[0].type == arrow
    assert judged(model, json.dumps({"value": given})) == {"value": cell}


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


def raising(error):
    def validate(value):
        raise error

    return Annotated[int, AfterValidator(validate)]


def returning(kind, result):
    return Annotated[kind, AfterValidator(lambda _: result)]


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (int, str(2**63)),
        pytest.param(int, "9" * 5000, id="5000 digits"),
        (list[int], f"[{-(2**63) - 1}]"),
        (int | float, "9" * 400),
        (float, "NaN"),
        (float, "1e999"),
        (Annotated[int, Field(le=5)], "6"),
        (Team, "null"),
        (Literal["ab", "AB"], '"Ab"'),
        (dt.date, '"2024-02-30"'),
        (dt.datetime, '"0001-01-01T00:00:00+10:00"'),
        (raising(KeyError("k")), "1"),
        (raising(StopIteration()), "1"),
        (raising(UnprintableError()), "1"),
        (raising(ValueError("\ud800\0")), "1"),
        (raising(RuntimeError("\ud800\0")), "1"),
        (returning(int, None), "1"),
        (returning(int, "one"), "1"),
        (returning(str, "\ud800"), '"a"'),
        (Annotated[str, PlainSerializer(len, return_type=str)], '"a"'),
    ],
)
def test_a_value_that_does_not_fit_fails_its_row(kind, given):
    assert judged(with_field(kind), f'{{"value": {given}}}').cause == "invalid"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["partName", "team"]), inner),
    max_leaves=4,
)
KINDS = [str, int, float, bool, dt.date, dt.datetime, Decimal, Team, Part, set[float | None], list[Any]]


@pytest.mark.parametrize("kind", KINDS)
def test_any_json_gives_a_row_or_a_problem(kind):
    model = with_field(kind)

    @given(JSON)
    def check(value):
        row = judged(model, json.dumps({"value": value}))
        assert isinstance(row, Problem) or row["value"] is not None

    check()


def test_columns_are_what_the_model_dumps_under_its_field_names():
    class Answer(BaseModel):
        reasoning: str = Field(exclude=True)
        is_urgent: bool = Field(alias="isUrgent")
        count: int = None

        @computed_field
        def effort(self) -> int:
            return len(self.reasoning)

    row = judged(Answer, '{"reasoning": "abc", "isUrgent": true}')
    assert row == {"is_urgent": True, "count": None, "effort": 3}


@pytest.mark.parametrize("model", [dict, Label(label="a"), RootModel[list[str]], create_model("Nothing")])
def test_an_output_needs_named_fields(model):
    with pytest.raises(BatchError, match="fields"):
        ModelOutput(model)


@pytest.mark.parametrize(
    ("content", "finish", "cause", "words"),
    [
        (" \n", Finish.COMPLETE, "empty", "empty"),
        (A, Finish.CUT_OFF, "cut_off", "max_output_tokens=9"),
        ("No.", Finish.REFUSED, "refused", "No."),
        (A, Finish.INVALID, "invalid", "provider"),
    ],
)
def test_only_a_complete_reply_is_read(content, finish, cause, words):
    for output in (TextOutput(), ModelOutput(Label)):
        problem = output.judge(Reply(b"", content, finish), 9)
        assert problem.cause == cause
        assert words in problem.message


@pytest.mark.parametrize(
    ("keys", "kept", "clash"),
    [(["id"], ["Answer"], "result.*'Answer', 'answer'"), (["cause"], [], "failures.*'cause'")],
)
def test_column_names_may_not_clash(keys, kept, clash):
    carried = pa.schema(dict.fromkeys([*keys, *kept], pa.string()))
    with pytest.raises(BatchError, match=clash):
        table_schemas(carried, keys, pa.schema([POSITION, *TextOutput().fields]), [])


def test_distributions_list_labels_and_scores_but_no_free_text():
    kinds = {"team": Team | None, "urgent": bool, "stars": int, "amount": int, "summary": str}
    output = ModelOutput(create_model("Answer", **{name: (kind, ...) for name, kind in kinds.items()}))
    rows = [{"team": None, "urgent": True, "stars": n % 2, "amount": n, "summary": "a"} for n in range(30)]
    overview = Overview(output)
    overview.add_answers(pa.table(output.arrays(rows), schema=pa.schema(output.fields)))
    assert overview.labels == {"team": {None: 30}, "urgent": {True: 30}, "stars": {0: 15, 1: 15}}
    assert Overview(TextOutput()).labels == {}
