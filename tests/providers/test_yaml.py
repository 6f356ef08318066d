"""A provider's options in YAML."""

import pytest
import yaml

from perf_dagster import BatchError, BedrockProvider, LLMBatchComponent, VertexProvider


def resource(**provider):
    attributes = {"name": "triage", "source": "tickets", "prompt": "{text}", "provider": provider}
    return (
        LLMBatchComponent.resolve_from_yaml(yaml.safe_dump(attributes))
        .build_defs(None)
        .resources["triage_llm"]
    )


@pytest.mark.parametrize(
    ("type", "kind", "options"),
    [
        (
            "bedrock",
            BedrockProvider,
            {"region": "us-east-1", "profile": "team", "api": "chat", "mantle": True},
        ),
        ("vertex", VertexProvider, {"region": "global", "project_id": "team", "max_concurrency": 8}),
    ],
)
def test_a_cloud(type, kind, options):
    made = resource(type=type, **options)
    assert (made.__class__, dict(made)) == (kind, dict(kind(**options)))


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ({"type": "openai", "region": "eu"}, "only for type: bedrock or vertex"),
        ({"type": "anthropic", "max_concurrency": 0}, "provider.max_concurrency"),
        ({"type": "openai", "api": "messages"}, "provider.api"),
        ({"type": "bedrock", "profile": "{{ env.NEVER_SET }}"}, "profile is empty"),
    ],
)
def test_a_mistake_is_named(provider, message):
    with pytest.raises(BatchError, match=message):
        resource(**provider)
