"""What the engine relies on, on both databases."""

import pyarrow as pa
import pytest

from perf_dagster.policy import CommitMode
from perf_dagster.policy.verdict import Verdict
from perf_dagster.store.answers import FailedAttempt, StoredReply, answer_id
from perf_dagster.store.leases import Lease
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import IDLE_JOB_S, PlanSummary
from perf_dagster.store.senders import Sender
from tests.support.ageing import age_jobs, expire_leases

ID = answer_id("key", b"f" * 16)


def answer(id=ID, revision=0, reply=b"first"):
    return StoredReply(id, revision, None, 1, False, 0.0, None, reply)


def save(store, *new):
    answers = store.batch("b").answers
    store.db.write(lambda connection: answers.save(connection, new))
    return answers


def test_the_first_answer_of_a_revision_wins_and_a_later_revision_replaces_it(store):
    save(store, answer())
    assert save(store, answer(reply=b"late")).find([ID], "reply")[ID].reply == b"first"
    assert save(store, answer(revision=1, reply=b"redone")).find([ID], "reply")[ID].reply == b"redone"
    assert save(store, answer(reply=b"later still")).find([ID], "reply")[ID].reply == b"redone"


def test_many_answers_with_any_bytes_are_kept_together(store):
    new = [answer(answer_id(str(number), b"f" * 16), reply=b"\0\xff%d" % number) for number in range(7000)]
    found = save(store, *new).find([each.id for each in new], "reply")
    assert [found[each.id].reply for each in new] == [each.reply for each in new]
    assert store.batch("another").answers.count() == 0


def test_a_failed_attempt_may_quote_anything(store):
    answers = store.batch("b").answers
    failed_attempt = FailedAttempt(ID, 0, "job", "permanent", "bad_request", "a\0b\ud800", 1)
    store.db.write(lambda connection: answers.save_failed_attempts(connection, [failed_attempt]))
    assert answers.find_failed_attempts([ID])[ID].message == "ab?"
    save(store, answer()).forget_overcome_failures()
    assert answers.find_failed_attempts([ID]) == {}


def test_a_failed_transaction_leaves_nothing(store):
    answers = store.batch("b").answers

    def fail(connection):
        answers.save(connection, [answer()])
        raise KeyError

    with pytest.raises(KeyError):
        store.db.write(fail)
    assert answers.count() == 0


def test_a_claim_is_one_owners_until_it_is_released_or_expires(store, other):
    with Lease(store.db) as first, Lease(other.db) as second:
        assert sorted(first.claim(1, [b"a", b"b"])) == [b"a", b"b"]
        assert second.claim(1, [b"a", b"b", b"c"]) == [b"c"]
        second.release(1, [b"b"])  # not its own
        first.release(1, [b"a"])
        assert second.claim(1, [b"a", b"b"]) == [b"a"]
        expire_leases(store)
        assert second.claim(1, [b"b"]) == [b"b"]
        assert first.claim(1, [b"d"]) == []
        assert (first.lost, first.holds, second.holds) == (True, False, True)


def test_senders_end_up_with_equal_shares_and_never_more_than_the_whole(store, other):
    first, second = Sender(store.db, "model"), Sender(other.db, "model")
    assert first.check_in(b"1", in_use=0).fraction == 1
    assert second.check_in(b"2", in_use=0).fraction == 0
    assert first.check_in(b"1", in_use=0.75).fraction == 0.5
    assert second.check_in(b"2", in_use=0).fraction == 0.25
    first.check_in(b"1", in_use=0.5)
    assert second.check_in(b"2", in_use=0).peer_reports == [b"1"]
    assert Sender(store.db, "another model").check_in(b"3", in_use=0).fraction == 1
    expire_leases(store)
    assert second.check_in(b"2", in_use=0).fraction == 1


def record(plans, job, digest, replacements=""):
    with plans.draft() as draft:
        draft.add(PartKind.ROWS, [(range(256), pa.table({"job": [job]}))])
        summary = PlanSummary([], [], [], None, False)
        return plans.record(
            draft, job, digest=digest, replacements=replacements, definition="d", summary=summary
        )


def test_a_job_keeps_its_own_plan_and_a_new_job_takes_the_newest(store):
    plans = store.batch("b").plans()
    first, second = record(plans, "first", "1"), record(plans, "second", "2")
    assert (plans.for_job("first").id, plans.for_job("third").id) == (first.id, second.id)
    record(plans, "fourth", "4")
    assert plans.for_job("third").id == second.id
    assert store.batch("b").plans("2027-01-01").for_job("first") is None


def test_equal_plans_are_one_plan_as_old_as_its_latest_materialization(store):
    plans = store.batch("b").plans()
    first, second = record(plans, "first", "1"), record(plans, "second", "2")
    plans.publish(second, {})
    assert plans.is_older_than_published(first)
    assert record(plans, "third", "1").id == first.id
    assert not plans.is_older_than_published(first)
    assert len(plans.all()) == 2


def test_a_publish_deletes_the_older_plans_that_no_job_is_using(store):
    plans = store.batch("b").plans()
    abandoned = record(plans, "abandoned", "0")
    age_jobs(store, IDLE_JOB_S + 1)
    held, running, published, newer = (
        record(plans, job, job) for job in ("held", "running", "published", "newer")
    )
    plans.end_job("held", held, Verdict(mode=CommitMode.HOLD, reason=""))
    plans.publish(published, {})
    plans.end_job("published", published, Verdict(mode=CommitMode.ALL, reason=""))
    assert [plan.id for plan in plans.all()] == [newer.id, published.id, running.id]
    assert plans.contents(abandoned).parts(PartKind.ROWS) == []
    assert plans.for_job("held") is None
