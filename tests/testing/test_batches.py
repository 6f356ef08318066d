"""Both Batch APIs, through the official SDKs."""

import json

import anthropic
import openai
import pytest

from perf_dagster.testing import Drop, Error, default_answer

PROMPTS = ["a", "b", "c", "d"]


def params(prompt):
    return {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": prompt}]}


def line(prompt, **fields):
    return {
        "custom_id": prompt,
        "method": "POST",
        "url": "/v1/chat/completions",
        "body": params(prompt),
        **fields,
    }


class OpenAIBatches:
    errors = openai
    running, expired, cancelled = "in_progress", "batch_expired", "batch_cancelled"

    def __init__(self, client):
        self.client, self.batches = client, client.batches

    def submit(self, lines, endpoint="/v1/chat/completions"):
        content = "".join(json.dumps(line) + "\n" for line in lines).encode()
        file = self.client.files.create(file=("rows.jsonl", content), purpose="batch")
        return self.batches.create(
            input_file_id=file.id, endpoint=endpoint, completion_window="24h", metadata={"job": "7"}
        )

    def create(self, prompts=PROMPTS):
        return self.submit(map(line, prompts)).id

    def status(self, batch_id):
        return self.batches.retrieve(batch_id).status

    def results(self, batch_id):
        batch = self.batches.retrieve(batch_id)
        results = {}
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for row in map(json.loads, self.client.files.content(file_id).text.splitlines()):
                if row["error"]:
                    result = row["error"]["code"]
                elif file_id == batch.error_file_id:
                    result = row["response"]["body"]["error"]["message"]
                else:
                    result = row["response"]["body"]["choices"][0]["message"]["content"]
                results[row["custom_id"]] = result
        return results


class AnthropicBatches:
    errors = anthropic
    running, expired, cancelled = "in_progress", "expired", "canceled"

    def __init__(self, client):
        self.client, self.batches = client, client.messages.batches

    def create(self, prompts=PROMPTS):
        return self.batches.create(requests=[{"custom_id": p, "params": params(p)} for p in prompts]).id

    def status(self, batch_id):
        return self.batches.retrieve(batch_id).processing_status

    def results(self, batch_id):
        results = {}
        for row in self.batches.results(batch_id):
            if row.result.type == "succeeded":
                results[row.custom_id] = row.result.message.content[0].text
            elif row.result.type == "errored":
                results[row.custom_id] = row.result.error.error.message
            else:
                results[row.custom_id] = row.result.type
        return results


@pytest.fixture(params=["openai", "anthropic"])
def api(request):
    if request.param == "openai":
        return OpenAIBatches(request.getfixturevalue("gpt"))
    return AnthropicBatches(request.getfixturevalue("claude"))


def test_rows_are_answered_failed_or_lost_as_scripted(provider, api):
    provider.configure(respond=lambda call: {"b": Error(500, "oops"), "c": Drop()}.get(call.prompt))
    assert api.results(api.create()) == {"a": default_answer("a"), "b": "oops", "d": default_answer("d")}
    stats = provider.stats
    assert (stats.requests, stats.billed, stats.batch_billed, stats.batches_created) == (0, 3, 3, 1)
    assert [call.batch for call in provider.calls] == [True] * 4


def test_a_held_batch_waits_for_the_test(provider, api):
    provider.configure(batch_hold=True)
    batch_id = api.create()
    assert (api.status(batch_id), provider.stats.billed) == (api.running, 0)
    provider.configure(batch_hold=False, batch_latency_s=0.1)
    provider.wait_until(lambda stats: stats.billed == 4)
    assert len(api.results(batch_id)) == 4


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_a_batch_that_ends_early_keeps_its_finished_part(provider, api, ending):
    provider.configure(batch_hold=ending == "cancelled", batch_fate="expire", batch_finished_share=0.25)
    batch_id = api.create()
    if ending == "cancelled":
        api.batches.cancel(batch_id)
    (finished,) = [call.prompt for call in provider.calls]
    expected = dict.fromkeys(PROMPTS, getattr(api, ending)) | {finished: default_answer(finished)}
    assert api.results(batch_id) == expected
    assert provider.stats.billed == 1


def test_lists_page_newest_first_and_can_lag(provider, api):
    ids = [api.create() for _ in range(5)]
    assert len(api.batches.list(limit=2).data) == 2
    assert [batch.id for batch in api.batches.list(limit=2)] == ids[::-1]
    provider.configure(batch_list_lag_s=600)
    assert list(api.batches.list()) == []
    assert len(api.results(ids[0])) == 4


def test_a_private_batch_is_hidden_from_other_keys(provider, api):
    batch_id = api.create()
    stranger = type(api)(api.client.with_options(api_key="another"))
    assert stranger.status(batch_id) == api.status(batch_id)
    provider.configure(batch_private=True)
    with pytest.raises(api.errors.NotFoundError):
        stranger.status(batch_id)
    assert (len(stranger.batches.list().data), len(api.batches.list().data)) == (0, 1)


@pytest.mark.parametrize(("step", "created"), [("before_create", 0), ("after_create", 1)])
def test_the_hook_can_lose_a_response_on_either_side_of_a_step(provider, api, step, created):
    provider.configure(on_batch_step=lambda name: Drop() if name == step else None)
    with pytest.raises(api.errors.APIConnectionError):
        api.create()
    assert len(api.batches.list().data) == created


def test_openai_steps_and_files(provider, gpt):
    steps = []
    provider.configure(on_batch_step=steps.append)
    created = OpenAIBatches(gpt).submit([line("a")])
    assert (created.status, created.request_counts.total) == ("validating", 0)
    batch = gpt.batches.retrieve(created.id)
    assert (batch.status, batch.metadata, batch.error_file_id) == ("completed", {"job": "7"}, None)
    assert json.loads(gpt.files.content(batch.input_file_id).text) == line("a")
    assert gpt.files.delete(batch.output_file_id).deleted
    names = ("upload", "create", "poll", "download", "delete")
    assert steps == [f"{side}_{name}" for name in names for side in ("before", "after")]
    assert [file.filename for file in gpt.files.list(purpose="batch")] == ["rows.jsonl"]
    assert provider.stats.files == 1


def test_files_can_be_deleted_while_their_list_is_paged(provider, gpt):
    ids = [gpt.files.create(file=("a.jsonl", b"{}"), purpose="batch").id for _ in range(5)]
    assert [gpt.files.delete(file.id).id for file in gpt.files.list(limit=2, order="asc")] == ids
    assert provider.stats.files == 0


def test_openai_batches_embeddings(provider, gpt):
    rows = [line("a", url="/v1/embeddings", body={"model": "m", "input": ["x", "y"]})]
    batch = gpt.batches.retrieve(OpenAIBatches(gpt).submit(rows, "/v1/embeddings").id)
    assert len(json.loads(gpt.files.content(batch.output_file_id).text)["response"]["body"]["data"]) == 2
    assert provider.stats.batch_billed == 2


@pytest.mark.parametrize(
    ("settings", "lines", "code"),
    [
        ({"batch_fate": "reject"}, [line("a")], "invalid_request"),
        ({"batch_max_requests": 1}, [line("a"), line("b")], "too_many_tasks"),
        ({"models": ["other"]}, [line("a")], "model_not_found"),
        ({}, [line("a"), line("a")], "duplicate_custom_id"),
        ({}, [line("a", url="/v1/responses")], "mismatched_endpoint"),
        ({}, [line("a"), line("b", body={**params("b"), "model": "other"})], "mismatched_model"),
        ({}, [{"custom_id": "a"}], "invalid_json_line"),
    ],
)
def test_openai_fails_a_bad_batch_after_creating_it(provider, gpt, settings, lines, code):
    provider.configure(**settings)
    batch = gpt.batches.retrieve(OpenAIBatches(gpt).submit(lines).id)
    assert (batch.status, batch.errors.data[0].code, batch.output_file_id) == ("failed", code, None)
    assert provider.stats.billed == 0


def test_openai_queued_tokens_are_freed_when_a_batch_ends(provider, gpt):
    api = OpenAIBatches(gpt)
    provider.configure(batch_hold=True, batch_max_queued_tokens=6)
    api.create()
    assert gpt.batches.retrieve(api.create()).errors.data[0].code == "token_limit_exceeded"
    provider.configure(batch_hold=False)
    assert api.status(api.create()) == "completed"


def test_too_many_bytes_are_refused(provider, api):
    provider.configure(batch_max_bytes=100)
    with pytest.raises(api.errors.APIStatusError) as caught:
        api.create()
    assert caught.value.status_code == 413


@pytest.mark.parametrize(
    ("settings", "prompts", "status"),
    [
        ({"batch_max_requests": 3}, PROMPTS, 400),
        ({"batch_max_queued_requests": 3}, PROMPTS, 429),
        ({}, ["a", "a"], 400),
        ({}, ["not an id"], 400),
    ],
)
def test_anthropic_refuses_a_bad_batch_at_once(provider, claude, settings, prompts, status):
    provider.configure(**settings)
    with pytest.raises(anthropic.APIStatusError) as caught:
        AnthropicBatches(claude).create(prompts)
    assert (caught.value.status_code, provider.stats.batches_created) == (status, 0)


def test_anthropic_checks_params_late_and_deletes_only_what_has_ended(provider, claude):
    api = AnthropicBatches(claude)
    provider.configure(batch_hold=True)
    batch = api.batches.create(requests=[{"custom_id": "a", "params": {**params("a"), "max_tokens": None}}])
    assert batch.request_counts.processing == 1
    with pytest.raises(anthropic.BadRequestError):
        api.batches.delete(batch.id)
    provider.configure(batch_hold=False)
    assert api.results(batch.id) == {"a": "max_tokens: the field is required"}
    api.batches.delete(batch.id)
    assert api.batches.list().data == []
