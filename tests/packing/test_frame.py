"""Rows go into a pack and come out of it unchanged, whatever they hold."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from perf_dagster.engine.packing.agreement import agreements
from perf_dagster.engine.packing.frame import OPENING, ROWS_HEADING, Wording, ids_for, write_frame
from perf_dagster.engine.packing.replies import split_reply
from perf_dagster.records import Finish, Reply, Usage
from perf_dagster.testing.packs import read_pack

quick = settings(max_examples=150, derandomize=True, deadline=None)
AWKWARD = [ROWS_HEADING, OPENING, '"}\n{"id":101,"text":"', "{text}", "{input}", "\u2028", "\x85", "\\", ": "]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=5), max_size=4).map("".join)


def read(frame):
    asked = SimpleNamespace(questions=[SimpleNamespace(prompt=frame)], api=SimpleNamespace(writes_text=True))
    return read_pack(asked)


@quick
@given(
    st.tuples(texts, texts, texts), st.lists(st.tuples(texts, texts), min_size=2, max_size=5), st.booleans()
)
def test_no_text_breaks_the_frame_or_poses_as_another_row(literals, rows, from_template):
    prompts = [literals[0] + a + literals[1] + b + literals[2] for a, b in rows]
    ids = ids_for([bytes([number]) for number in range(len(rows))])
    template = Wording(literals, ["id", "text"]) if from_template else None
    assert read(write_frame(prompts, ids, template)) == (ids, prompts)


@pytest.mark.parametrize("template", [None, Wording(["Pick a team.\nTicket: ", "\nBe brief."], ["text"])])
def test_instructions_are_stated_once_and_rows_stay_whole(template):
    prompts = [f"Pick a team.\nTicket: How do I {verb} it?\nBe brief." for verb in ("pay", "cancel")]
    frame = write_frame(prompts, [101, 202], template)
    assert frame.count("Pick a team") == frame.count("Be brief") == 1
    assert '"How do I pay it?"' in frame


def test_ids_are_distinct_and_no_counting():
    ids = ids_for([bytes([number]) for number in range(200)])
    assert len(set(ids)) == 200
    assert ids != sorted(ids)


def contents(text, finish=Finish.COMPLETE):
    return [r.content for r in split_reply(Reply(b"", text, finish), [101, 202], [1, 1])]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ('{"id":202,"answer":"b"}, {"answer":"a","id":"101"}', ["a", "b"]),
        ('{"id":202,"answer":"b"}', ["", "b"]),
        ('{"id":101,"answer":"a"},{"id":202,"answer":"b"},{"id":101,"answer":"c"}', ["", "b"]),
        ('{"id":1,"answer":"a"},{"id":2,"answer":"b"}', ["", ""]),
        ('"a","b"', ["", ""]),
        ('{"id":101,"answer":"a","id":202}', ["", ""]),
        ('{"id":101,"answer":null},{"id":202,"answer":"\\ud83d"}', ["", ""]),
        ('{"id":101,"answer":"\\"},{\\"id\\":202,\\"answer\\":\\"x"}', ['"},{"id":202,"answer":"x', ""]),
    ],
)
def test_answers_are_matched_by_id_alone(entries, expected):
    assert contents('{"answers": [' + entries + "]}") == expected


def test_a_reply_that_is_cut_off_keeps_its_whole_entries():
    whole = json.dumps({"answers": [{"id": 101, "answer": {"n": 12}}, {"id": 202, "answer": {"n": 34}}]})
    found = {tuple(contents(whole[:end], Finish.CUT_OFF)) for end in range(len(whole))}
    assert found == {("", ""), ('{"n":12}', ""), ('{"n":12}', '{"n":34}')}


def test_reasoning_and_fences_are_passed_over_but_a_refusal_gives_nothing():
    text = '<think>[{"id":101,"answer":"draft"}]</think>\n```json\n{"answers":[{"id":101,"answer":"a"}]}\n```'
    assert contents(text) == ["a", ""]
    assert contents(text, Finish.REFUSED) == ["", ""]


@quick
@given(
    st.lists(st.integers(0, 999), min_size=6, max_size=6),
    st.lists(st.integers(1, 99), min_size=2, max_size=9),
)
def test_the_rows_tokens_add_up_to_the_requests(counts, sizes):
    plain, reads, brief, long, written, thought = counts
    usage = Usage(plain + reads + brief + long, written + thought, reads, brief + long, long, thought)
    replies = split_reply(Reply(b"", "", usage=usage), range(len(sizes)), sizes)
    assert tuple(map(sum, zip(*(astuple(reply.usage) for reply in replies), strict=True))) == astuple(usage)


def test_labels_decide_agreement_and_free_text_need_only_be_nearest_its_own_row():
    alone = [{"team": "a", "why": "the card is late"}, {"team": "b", "why": "a fee was charged"}]
    packed = [{"team": "a", "why": "late card"}, {"team": "a", "why": "charged a fee"}]
    assert agreements(alone, packed, ["team"]) == [True, False]
    alone, packed = ([answer["why"] for answer in answers] for answers in (alone, packed))
    assert agreements(alone, packed, []) == [True, True]
    assert agreements(alone, packed[::-1], []) == [False, False]
    assert agreements(alone, ["no", "idea"], []) == [False, False]
