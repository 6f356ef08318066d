import pickle

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs.nested import NestedArray


def test_more_numbers_than_one_arrow_list_can_hold_are_pickled():
    """As in 1.4 million embeddings. The same chunk is repeated, so the test needs little memory."""
    chunk = pa.ListArray.from_arrays([0, 2**20], pa.repeat(pa.scalar(0.5, pa.float32()), 2**20))
    column = pd.Series(NestedArray(pa.chunked_array([chunk] * 2049)))
    pickled = pickle.dumps(column, protocol=5, buffer_callback=(buffers := []).append)
    loaded = pickle.loads(pickled, buffers=buffers)
    assert (len(loaded), loaded.dtype, loaded.iloc[-1][-1]) == (2049, column.dtype, 0.5)


def test_a_few_rows_are_pickled_without_the_rest():
    column = pd.Series(NestedArray(pa.chunked_array([[[n] * 100 for n in range(1000)], [None, []]])))
    few = column.iloc[999:]
    pickled = pickle.dumps(few)
    assert len(pickled) < 5000
    pd.testing.assert_series_equal(pickle.loads(pickled), few)
