"""Finds requests in the whole store, whatever batch and key they were answered under."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.database import Database
from perf_dagster.store.schema import answers, batches


def batches_that_answered(db: Database, fingerprints: Sequence[bytes]) -> dict[str, set[bytes]]:
    """The fingerprints that each batch has answers to.

    It reads every answer's id. An index on fingerprints would scatter, and so slow, every write.
    """
    fingerprint = sa.func.substr(answers.c.id, sa.literal_column(str(ROW_BYTES + 1)), type_=sa.LargeBinary)
    hits = db.rows(sa.select(answers.c.batch, fingerprint).where(fingerprint.in_(fingerprints)).distinct())
    names = dict(db.rows(sa.select(batches.c.id, batches.c.name))) if hits else {}
    found = defaultdict(set)
    for batch, each in hits:
        found[names[batch].partition(":")[2]].add(each)
    return found
