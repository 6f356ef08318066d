import tempfile

import numpy as np

from perf_dagster.engine.distilling import features
from perf_dagster.engine.distilling.inputs import on_disk


def test_features_that_are_kept_on_disk_are_the_same_features(monkeypatch):
    monkeypatch.setattr(features, "MAX_ROWS", 20)
    texts = ["" if n == 7 else f"ticket {n % 5} about parcel {n % 3}" for n in range(50)]
    fresh = features.text_features(len(texts), lambda rows: [texts[row] for row in rows])
    some = np.array([49, 7, 0, 20, 19, 20])

    with tempfile.TemporaryFile() as file:
        file.write(b"the texts")
        kept = on_disk(fresh, file).read(some)

    assert kept.nnz > 0
    assert np.array_equal(kept.toarray(), fresh.read(some).toarray())
