from unittest.mock import patch

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from perf_dagster.engine import spill
from perf_dagster.engine.bucket_names import name_buckets


@given(
    st.lists(st.lists(st.integers(0, 9), max_size=30), max_size=8),
    st.sampled_from([0, 100, 10**6]),
    st.integers(1, 40),
)
def test_rows_come_out_by_group_in_the_order_they_went_in(tables, memory_bytes, rows):
    added = []
    with patch.object(spill, "MEMORY_BYTES", memory_bytes), spill.Spill() as spilled:
        for groups in tables:
            new = [{"group": group, "order": len(added) + index} for index, group in enumerate(groups)]
            spilled.add(pa.Table.from_pylist(new), groups)
            added += new
        ranges = list(spilled.ranges(rows=rows, size=10**6))
    assert [row for _, table in ranges for row in table.to_pylist()] == sorted(
        added, key=lambda row: row["group"]
    )
    assert all(group in covered for covered, table in ranges for group in table["group"].to_pylist())


def test_buckets_are_named_in_ranges():
    assert name_buckets([0, 1, 2, 7, 9, 10], 256) == "000...002, 007, 009...010"
    assert name_buckets([5], 2000) == "0005"
