import anthropic
import httpx
import openai
import pytest

from perf_dagster.testing import SimulatedProvider


@pytest.fixture
def provider():
    with SimulatedProvider() as provider:
        yield provider


@pytest.fixture
def gpt(provider):
    with openai.OpenAI(
        base_url=provider.base_url, api_key="key", max_retries=0, _strict_response_validation=True
    ) as client:
        yield client


@pytest.fixture
def claude(provider):
    with anthropic.Anthropic(
        base_url=provider.anthropic_base_url, api_key="key", max_retries=0, _strict_response_validation=True
    ) as client:
        yield client


@pytest.fixture
def http(provider):
    headers = {"authorization": "Bearer key", "anthropic-version": "2023-06-01"}
    with httpx.Client(base_url=provider.base_url, headers=headers, trust_env=False) as client:
        yield client


@pytest.fixture
def ask(http):
    """Posts one prompt to the chat route, or to another that takes messages."""

    def ask(prompt="hello", route="/chat/completions", timeout=30, **fields):
        body = {"model": "m", "messages": [{"role": "user", "content": prompt}], **fields}
        return http.post(route, json=body, timeout=timeout)

    return ask
