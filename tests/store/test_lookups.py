import random

import pytest

from perf_dagster.store.answers import FEWEST_IN_A_STRETCH, StoredReply


@pytest.mark.parametrize("share_wanted", [1.0, 0.8, 0.3])
def test_a_lookup_finds_exactly_its_ids_however_many_others_lie_between(store, share_wanted):
    draw = random.Random(1)
    ids = [draw.randbytes(32) for _ in range(5 * FEWEST_IN_A_STRETCH)]
    stored, wanted = ids[50:], draw.sample(ids, int(share_wanted * len(ids)))
    for name, reply in (("ours", b"ours"), ("other", b"theirs")):
        answers = store.batch(name).answers
        replies = [StoredReply(id, 0, None, 1, False, 0.0, None, reply) for id in stored]
        store.db.write(lambda connection, answers=answers, replies=replies: answers.save(connection, replies))

    found = store.batch("ours").answers.find(wanted, "reply")

    assert {id: row.reply for id, row in found.items()} == dict.fromkeys({*stored} & {*wanted}, b"ours")
