from hypothesis import given
from hypothesis import strategies as st

from perf_dagster.policy.row_state import IN_NEXT_JOB, TRANSITIONS, RowAction, RowEvent, RowState

EVENTS = st.lists(st.sampled_from(RowEvent), max_size=30)
REPLIES = {RowEvent.USABLE_REPLY, RowEvent.INVALID_REPLY, RowEvent.FINAL_REPLY}


def walk(state, events):
    """Each event with its action, until the row has ended."""
    for event in events:
        if state in TRANSITIONS:
            state, action = TRANSITIONS[state][event]
            yield event, action


def test_a_row_is_finished_exactly_when_its_state_has_no_way_on():
    for transitions in TRANSITIONS.values():
        assert set(transitions) == set(RowEvent)
        for state, action in transitions.values():
            assert (action is RowAction.FINISH) == (state not in TRANSITIONS)


def test_the_next_job_can_send_a_row_that_failed_in_any_state():
    assert set(IN_NEXT_JOB) == set(RowState) - {RowState.ANSWERED}
    assert set(IN_NEXT_JOB.values()) <= set(TRANSITIONS)


@given(st.sampled_from(list(TRANSITIONS)), EVENTS)
def test_one_job_buys_two_replies_at_most_and_resends_one_lost_call_for_free(state, events):
    steps = list(walk(state, events))
    assert sum(event in REPLIES for event, _ in steps) <= 2
    assert steps.count((RowEvent.LOST_IN_OUTAGE, RowAction.RESEND)) <= 1


@given(EVENTS)
def test_a_row_that_was_paid_for_in_vain_is_billed_once_by_the_next_job(events):
    billed = [
        event for event, _ in walk(IN_NEXT_JOB[RowState.LOSING], events) if event in {*REPLIES, RowEvent.LOST}
    ]
    assert len(billed) <= 1
