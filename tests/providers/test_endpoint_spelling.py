"""0.1.0 hashed an endpoint_id as it was typed, and what it bought stays bought."""

from dataclasses import replace

from perf_dagster import BatchResource, OpenAIProvider, llm_batch
from tests.support.pipeline import tickets


class AsReleased(OpenAIProvider):
    def settings(self, *, embeds):
        settings = super().settings(embeds=embeds)
        return replace(settings, endpoint=replace(settings.endpoint, id_as_typed=True))


def run(kind, provider, url, **options):
    batch = llm_batch("triage", key="id", prompt="{text}", model="m", **options)
    llm = kind(base_url=provider.base_url, endpoint_id=f"{provider.base_url}/")
    return batch.run(tickets(3), llm=llm, store=BatchResource(store_url=url)).verdict["bought"]


def test_answers_under_a_trailing_slash_are_kept_through_later_edits(provider, store_url):
    assert run(AsReleased, provider, store_url) == 3
    assert run(OpenAIProvider, provider, store_url) == 0
    assert run(OpenAIProvider, provider, store_url, max_output_tokens=500) == 0


def test_a_new_batch_keeps_the_one_spelling_through_later_edits(provider, store_url):
    assert run(OpenAIProvider, provider, store_url) == 3
    assert run(OpenAIProvider, provider, store_url, max_output_tokens=500) == 0
