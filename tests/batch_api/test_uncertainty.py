"""When we cannot tell whether a batch exists, we find out or ask. We never submit blindly."""

from dataclasses import replace

import pytest
from anthropic import Anthropic

from perf_dagster.engine.sending import step as sending_step
from perf_dagster.testing import Drop, Error
from tests.batch_api.steering import AT_ONCE, Steps, assert_each_row_bought_once, leave_out, once, release_at

FORGET = {"forget_provider_batches": True}


@pytest.mark.parametrize("step", ["before_create", "after_create"])
@pytest.mark.parametrize("mishap", [Drop(), Error(500)], ids=["lost", "500"])
def test_a_create_with_no_clear_answer(either, provider, step, mishap):
    Steps(provider, **{step: once(mishap)})
    assert either.run().success
    assert provider.stats.batches_created == 1
    assert_each_row_bought_once(either)


def test_an_upload_whose_answer_is_lost_leaves_no_file(openai, provider):
    Steps(provider, after_upload=once(Drop()))
    assert openai.run().success
    assert_each_row_bought_once(openai)


def test_a_batch_that_is_listed_late(either, provider, monkeypatch):
    monkeypatch.setattr(sending_step, "TIMING", replace(sending_step.TIMING, listing_lag_s=60))
    provider.configure(batch_list_lag_s=60)
    Steps(
        provider,
        after_create=once(Drop()),
        after_list=lambda count: provider.configure(batch_list_lag_s=0) if count == 5 else None,
    )
    assert either.run().success
    assert_each_row_bought_once(either)


@pytest.mark.parametrize("step", ["before_create", "after_create"])
def test_a_strangers_batch_of_the_same_size(anthropic, provider, step):
    provider.configure(batch_hold=True)
    with Anthropic(base_url=provider.anthropic_base_url, api_key="first-key") as stranger:
        requests = [
            {
                "custom_id": f"r{n}",
                "params": {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": str(n)}]},
            }
            for n in range(19)
        ]
        theirs = stranger.messages.batches.create(requests=requests)
        creates_while_unsure = []

        def after_list(count):
            if count == 10:
                creates_while_unsure.append(steps["before_create"])
                provider.configure(batch_hold=False)

        steps = Steps(provider, after_list=after_list, **{step: once(Drop())})
        assert anthropic.run().check["ok"] == 20
        assert creates_while_unsure == [1]
        assert (provider.stats.billed, provider.stats.rebilled) == (20 + 19, 0)
        assert stranger.messages.batches.retrieve(theirs.id).request_counts.succeeded == 19


def leave_creating(pipeline):
    Steps(pipeline.provider, after_create=once(Drop()), before_list=lambda _: Error(500))
    assert "wait_budget" in pipeline.run(wait_budget=AT_ONCE).error
    pipeline.provider.configure(on_batch_step=None)


@pytest.mark.parametrize("leave", [leave_out, leave_creating])
@pytest.mark.parametrize("way_on", ["go back", "forget"])
def test_a_key_of_another_project(either, provider, leave, way_on):
    provider.configure(batch_private=True)
    leave(either)
    provider.configure(batch_hold=False)
    either.llm["api_key"] = "second-key"
    error = either.run().error
    assert "API key" in error
    assert "forget_provider_batches" in error
    assert provider.stats.batches_created == 1
    if way_on == "forget":
        assert either.run(config=FORGET).check["ok"] == 20
        assert provider.stats.batches_created == 2
    else:
        either.llm["api_key"] = "first-key"
        either.run()
        assert_each_row_bought_once(either)


def test_a_header_can_choose_the_project_too(openai, provider):
    leave_creating(openai)
    provider.configure(batch_list_lag_s=60)
    openai.llm["headers"] = {"OpenAI-Project": "another"}
    assert "forget_provider_batches" in openai.run().error
    assert provider.stats.batches_created == 1


def test_a_new_key_of_the_same_project_changes_nothing(either, provider):
    leave_out(either)
    either.llm["api_key"] = "second-key"
    Steps(provider, after_poll=release_at(provider, 1))
    either.run()
    assert_each_row_bought_once(either)
