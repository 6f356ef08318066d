from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf_dagster.inputs import canonical_key
from perf_dagster.inputs.keys import Occurrences
from perf_dagster.records import BatchError
from tests.inputs.reading import Read


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (None, "is null or blank"),
        (np.nan, "is null or blank"),
        ("", "is null or blank"),
        (" \t", "is null or blank"),
        ("\ud83d", "holds text that cannot be encoded as UTF-8"),
        ([1], "holds a list or a dict"),
        (object(), "holds an object of type object"),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("key", ["id", ["text", "id"]])
def test_a_bad_key_names_its_column_and_row(bad, fault, key):
    ids = pd.Series([*map(str, range(2500)), bad], dtype=object)
    with pytest.raises(BatchError, match=f"'id' {fault} in row 2501 of the source"):
        Read(pd.DataFrame({"id": ids, "text": "x"}), key=key)


@pytest.mark.parametrize("ids", [np.array([2.0**53]), np.array([2**24], np.float32), ["a", 1e18]])
def test_ids_that_floats_have_rounded_are_refused(ids):
    with pytest.raises(BatchError, match="too large to be exact"):
        Read(pd.DataFrame({"id": ids, "text": "x"}), key="id")


@pytest.mark.parametrize("value", [None, " ", [], ["a", None]])
def test_what_is_no_key_cannot_be_named(value):
    with pytest.raises(BatchError, match="not a key"):
        canonical_key(value)


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.tuples(*[st.text('a,"\\[]', min_size=1, max_size=3)] * 2), unique=True))
def test_keys_of_several_columns_never_collide(pairs):
    assert len(set(map(canonical_key, pairs))) == len(pairs)


def test_made_keys_survive_a_new_template_order_and_other_columns():
    frame = pd.DataFrame({"a": ["x", "y", "x", None], "b": [1, 2, 1, 3], "other": range(4)})
    keys = Read(frame, "{a} {b}").keys
    assert len(set(keys)) == 4
    assert Read(frame, "Now {B:03d}, {a} and {a}").keys == keys
    reordered = Read(frame[::-1].assign(other=0, b=lambda f: f.b.astype(float)), "{a} {b}")
    assert reordered.keys == [keys[3], keys[0], keys[1], keys[2]]
    assert reordered.frame["_key"].tolist() == reordered.keys


def test_rows_with_problems_get_made_keys_too():
    frame = pd.DataFrame({"text": pd.Series([None, None, "\ud83d", object()], dtype=object)})
    assert len(set(Read(frame).keys)) == 4
    assert len(set(Read(frame, lambda row: 1 / 0).keys)) == 4


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.lists(st.sampled_from([bytes([n]) * 8 for n in (0, 1, 128, 255)]), min_size=1)))
def test_occurrences_count_across_chunks(chunks):
    occurrences, seen = Occurrences(), Counter()
    for chunk in chunks:
        for digest, key in zip(chunk, occurrences.keys(chunk), strict=True):
            seen[digest] += 1
            assert key == f"{digest.hex()}-{seen[digest]}"
