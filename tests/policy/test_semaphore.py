import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf_dagster.policy import Semaphore


async def queue_up(semaphore, count):
    tasks = [asyncio.create_task(semaphore.acquire()) for _ in range(count)]
    await asyncio.sleep(0)
    return tasks


def test_try_acquire_takes_only_free_slots():
    semaphore = Semaphore(2)
    assert [semaphore.try_acquire() for _ in range(3)] == [True, True, False]
    semaphore.release()
    assert (semaphore.limit, semaphore.in_flight, semaphore.waiting) == (2, 1, 0)


def test_refusals():
    with pytest.raises(ValueError, match="limit"):
        Semaphore(0)
    with pytest.raises(ValueError, match="limit"):
        Semaphore(1).resize(1.5)
    with pytest.raises(ValueError, match="released more often"):
        Semaphore(1).release()


def test_a_newcomer_cannot_take_a_waiters_slot():
    async def scenario():
        semaphore = Semaphore(1)
        _, waiter = await queue_up(semaphore, 2)
        semaphore.release()
        assert not semaphore.try_acquire()
        await waiter

    asyncio.run(scenario())


@pytest.mark.parametrize("cancel_first", [True, False])
def test_a_slot_that_meets_a_cancellation_goes_to_the_next_waiter(cancel_first):
    async def scenario():
        semaphore = Semaphore(1)
        _, cancelled, next_waiter = await queue_up(semaphore, 3)
        steps = [cancelled.cancel, semaphore.release]
        for step in steps if cancel_first else reversed(steps):
            step()
        await asyncio.wait_for(next_waiter, 5)
        assert cancelled.cancelled()
        assert (semaphore.in_flight, semaphore.waiting) == (1, 0)

    asyncio.run(scenario())


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["acquire", "release", "resize", "cancel"]), st.integers(1, 4))))
def test_slots_go_to_waiters_in_order_whatever_happens(steps):
    async def scenario():
        semaphore, limit, held, queue = Semaphore(2), 2, 0, []
        for action, number in steps:
            if action == "acquire":
                queue += await queue_up(semaphore, number)
            elif action == "resize":
                semaphore.resize(limit := number)
            elif action == "release" and held:
                semaphore.release()
                held -= 1
            elif action == "cancel" and queue:
                queue.pop(number % len(queue)).cancel()
            await asyncio.sleep(0)
            while queue and held < limit:
                assert queue.pop(0).done()
                held += 1
            assert not any(task.done() for task in queue)
            assert (semaphore.in_flight, semaphore.waiting) == (held, len(queue))

    asyncio.run(scenario())
