import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from perf_dagster.results.vectors import EMBEDDING, from_bytes, take_rows

VECTORS = st.lists(st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=4), max_size=5)


@given(st.lists(VECTORS, min_size=1, max_size=3), st.integers(0, 3), st.randoms())
def test_taking_rows_gives_what_arrow_gives(chunks, skipped, chance):
    arrays = [from_bytes([np.array(vector, "<f4").tobytes() for vector in chunk]) for chunk in chunks]
    assert [array.to_pylist() for array in arrays] == chunks
    column = pa.chunked_array(arrays)
    table = pa.table({"row": np.arange(len(column))}).append_column(EMBEDDING, column).slice(skipped)
    order = np.array(chance.sample(range(len(table)), len(table)), int)
    assert take_rows(table, order).equals(table.take(order))
