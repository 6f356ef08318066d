"""Each error that a provider is known to give, and what it means for the job."""

import email.utils
import time

import pytest

from perf_dagster.records import FaultKind, StatedLimits
from perf_dagster.testing import Raw, SimulatedProvider
from perf_dagster.wire.headers import stated_limits
from tests.wire.support import call, endpoint_of

THROTTLED, PASSING, _, TIMEOUT, LOST, REJECTED, BAD_REQUEST, FATAL = FaultKind


def openai(code=None, message="Something happened.", type="invalid_request_error", **more):
    return {"error": {"message": message, "type": type, "param": None, "code": code, **more}}


def anthropic(type, message="Something happened.", code=None):
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": type, "message": message, **details}}


def gemini(code, status, message, *details):
    return [{"error": {"code": code, "message": message, "status": status, "details": details}}]


def openrouter(code, message="Something happened.", **metadata):
    return {"error": {"code": code, "message": message, "metadata": metadata}}


def too_large(limit, requested):
    message = f"Request too large for m on tokens per min (TPM): Limit {limit}, Requested {requested}."
    return openai("rate_limit_exceeded", message, "tokens")


INVALID, LIMITED = "invalid_request_error", "rate_limit_error"
EMPTY_ACCOUNT_CODES = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "api_key_spend_limit_exceeded",
]
# fmt: off
ERRORS = [
    # Anyone, proxies included
    (408, b"", TIMEOUT, "timeout"),
    (409, b"", PASSING, "server_error"),
    (429, b"", THROTTLED, "rate_limited"),
    (500, openai(type="server_error"), PASSING, "server_error"),
    (502, b"<html><head><title>502 Bad Gateway</title></head></html>", PASSING, "server_error"),
    (503, b"\xff\xfe", PASSING, "server_error"),
    (504, b"upstream timed out", TIMEOUT, "timeout"),
    (401, b"", FATAL, "bad_key"),
    (403, b"", FATAL, "forbidden"),
    (404, {"detail": "Not Found"}, FATAL, "not_found"),
    (413, b"", REJECTED, "request_too_large"),
    (422, {"detail": [{"loc": ["body"], "msg": "Bad", "input": "My credit balance is too low"}]},
     BAD_REQUEST, "bad_request"),
    # OpenAI
    (429, openai("rate_limit_exceeded"), THROTTLED, "rate_limited"),
    (429, openai("slow_down"), THROTTLED, "rate_limited"),
    (503, openai("slow_down"), THROTTLED, "rate_limited"),
    (503, openai("server_is_overloaded"), THROTTLED, "overloaded"),
    (429, openai("resource_unavailable", "Flex has no capacity."), THROTTLED, "rate_limited"),
    (429, too_large(30000, 30001), REJECTED, "request_too_large"),
    (429, too_large(100000, 500), THROTTLED, "rate_limited"),
    (429, too_large("100,000", "500"), THROTTLED, "rate_limited"),
    (400, openai("context_length_exceeded"), REJECTED, "context_length"),
    (400, openai("invalid_prompt"), REJECTED, "content_filter"),
    (400, openai("invalid_image_format"), REJECTED, "bad_file"),
    (400, openai("image_too_large"), REJECTED, "bad_file"),
    (400, openai("unsupported_value", "'temperature' does not support 0."), BAD_REQUEST, "bad_request"),
    (400, openai(param="service_tier"), FATAL, "bad_service_tier"),
    (401, openai("invalid_api_key"), FATAL, "bad_key"),
    (404, openai("model_not_found"), FATAL, "unknown_model"),
    (429, openai(type="insufficient_quota"), FATAL, "no_credit"),
    *[(429, openai(code), FATAL, "no_credit") for code in EMPTY_ACCOUNT_CODES],
    # Anthropic
    (429, anthropic(LIMITED), THROTTLED, "rate_limited"),
    (429, anthropic(LIMITED, code="ramp_limit_exceeded"), THROTTLED, "rate_limited"),
    (529, anthropic("overloaded_error"), THROTTLED, "overloaded"),
    (500, anthropic("api_error"), PASSING, "server_error"),
    (400, anthropic(INVALID, "prompt is too long: 250000 tokens > 200000"), REJECTED, "context_length"),
    (400, anthropic(INVALID, "Could not process image"), REJECTED, "bad_file"),
    (413, anthropic("request_too_large"), REJECTED, "request_too_large"),
    (401, anthropic("authentication_error"), FATAL, "bad_key"),
    (403, anthropic("permission_error"), FATAL, "forbidden"),
    (404, anthropic("not_found_error", "model: claude-x"), FATAL, "unknown_model"),
    (429, anthropic(LIMITED, code="enforced_spend_limit_reached"), FATAL, "no_credit"),
    (429, anthropic(LIMITED, code="contract_spend_limit_reached"), FATAL, "no_credit"),
    (400, anthropic(INVALID, "You have reached your specified API usage limits."), FATAL, "no_credit"),
    (400, anthropic(INVALID, code="organization_on_hold"), FATAL, "no_credit"),
    (400, anthropic(INVALID, "Your credit balance is too low."), FATAL, "no_credit"),
    (402, anthropic("billing_error"), FATAL, "no_credit"),
    (400, anthropic(INVALID, code="request_json_values_limit_exceeded"), BAD_REQUEST, "bad_request"),
    # Azure
    (400, openai("content_filter"), REJECTED, "content_filter"),
    (400, openai(innererror={"code": "ResponsibleAIPolicyViolation"}), REJECTED, "content_filter"),
    (404, openai("DeploymentNotFound"), FATAL, "unknown_model"),
    (429, openai("429", "Exceeded the token rate limit. Request more quota."), THROTTLED, "rate_limited"),
    # Gemini
    (400, gemini(400, "INVALID_ARGUMENT", "No.", {"reason": "API_KEY_INVALID"}), FATAL, "bad_key"),
    (400, gemini(400, "INVALID_ARGUMENT", 'Unknown name "store"'), BAD_REQUEST, "bad_request"),
    (400, gemini(400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum (8)."),
     REJECTED, "context_length"),
    (429, gemini(429, "RESOURCE_EXHAUSTED", "You exceeded your quota; check your billing details."),
     THROTTLED, "rate_limited"),
    # vLLM, new and old
    (400, openai(400, "This model's maximum context length is 8 tokens."), REJECTED, "context_length"),
    (400, {"object": "error", "message": "maximum context length is 8", "code": 400},
     REJECTED, "context_length"),
    (404, {"object": "error", "message": "The model `x` does not exist.", "code": 404},
     FATAL, "unknown_model"),
    # llama.cpp
    (400, openai(400, type="exceed_context_size_error"), REJECTED, "context_length"),
    (503, openai(503, "Loading model", "unavailable_error"), PASSING, "server_error"),
    (501, openai(501, type="not_supported_error"), FATAL, "not_supported"),
    # Ollama
    (503, {"error": "server busy, please try again."}, THROTTLED, "overloaded"),
    (404, openai(message='model "x" not found, try pulling it first'), FATAL, "unknown_model"),
    # OpenRouter
    (403, openrouter(403, "Requires moderation. Your input was flagged."), REJECTED, "content_filter"),
    (403, openrouter(403, "Blocked by a guardrail."), REJECTED, "content_filter"),
    (400, openrouter(400, "x/y is not a valid model ID"), FATAL, "unknown_model"),
    (404, openrouter(404, "No endpoints found that can handle the parameters."), FATAL, "unknown_model"),
    (400, openrouter(400, error_type="context_length_exceeded"), REJECTED, "context_length"),
    (402, openrouter(402), FATAL, "no_credit"),
    (402, openrouter(402, reason="in_flight_budget_exhausted"), THROTTLED, "rate_limited"),
    (402, openrouter(402, reason="weight_exceeds_budget"), REJECTED, "too_costly"),
    (200, openrouter(429), THROTTLED, "rate_limited"),
    (200, openrouter(502), PASSING, "server_error"),
    (200, openrouter(402), FATAL, "no_credit"),
    (200, {"error": "It broke.", "choices": None}, LOST, "server_error"),
    (200, {**openai("context_length_exceeded"), "choices": []}, REJECTED, "context_length"),
    # LiteLLM
    (422, openai("422", type="budget_exceeded"), FATAL, "no_credit"),
    (429, openai("429", type="budget_exceeded"), FATAL, "no_credit"),
    (429, openai("429", type="throttling_error"), THROTTLED, "rate_limited"),
    (429, openai("429", "RateLimitError: {'code': 'insufficient_quota'}", "throttling_error"),
     FATAL, "no_credit"),
    (400, openai("400", "Invalid model name passed in model=x."), FATAL, "unknown_model"),
]
# fmt: on


@pytest.fixture(scope="module")
def answer_with():
    with SimulatedProvider() as provider:

        def answer_with(status, body=b"", headers=None):
            provider.reset_stats()
            provider.configure(respond=lambda call: Raw(status, body, headers))
            fault = call(endpoint_of(provider))
            assert provider.stats.requests == 1
            return fault

        yield answer_with


@pytest.mark.parametrize(("status", "body", "kind", "cause"), ERRORS)
def test_error(answer_with, status, body, kind, cause):
    fault = answer_with(status, body)
    assert (fault.kind, fault.cause) == (kind, cause)


def test_a_fatal_message_keeps_the_way_out_however_long_the_error(answer_with):
    message = answer_with(401, openai(message="No\x00.\n" * 1000)).message
    assert message.startswith("Check api_key")
    assert len(message) <= 600
    assert message.isprintable()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        *[({"retry-after": odd}, None) for odd in ("soon", "-1", "nan", "inf", "")],
    ],
)
def test_the_wait(answer_with, headers, seconds):
    assert answer_with(429, b"", headers).retry_after_s == seconds


def test_the_wait_as_a_date_or_in_the_body(answer_with):
    later = email.utils.formatdate(time.time() + 3600, usegmt=True)
    assert answer_with(429, b"", {"retry-after": later}).retry_after_s == pytest.approx(3600, abs=60)
    assert answer_with(429, gemini(429, "RESOURCE_EXHAUSTED", "", {"retryDelay": "12s"})).retry_after_s == 12


def test_the_servers_word_on_retrying_outranks_the_status(answer_with):
    assert answer_with(400, b"", {"x-should-retry": "true"}).kind is PASSING
    assert answer_with(500, b"", {"x-should-retry": "false"}).kind is BAD_REQUEST
    assert answer_with(429, openai("insufficient_quota"), {"x-should-retry": "true"}).kind is FATAL


@pytest.mark.parametrize(
    ("status", "body", "kind", "cause"),
    [
        # docs.litellm.ai/docs/errors/bedrock/validation-exception
        (400, {"message": "Input is too long for requested model."}, REJECTED, "context_length"),
        (400, {"message": "The provided model identifier is invalid."}, FATAL, "unknown_model"),
        # github.com/HunorLaczko/ha-groq-cloud-api/issues/27
        (413, too_large(6000, 12328), REJECTED, "request_too_large"),
    ],
)
def test_errors_of_other_hosts(provider, status, body, kind, cause):
    provider.configure(respond=lambda call: Raw(status, body))
    fault = call(endpoint_of(provider))
    assert (fault.kind, fault.cause) == (kind, cause)


@pytest.mark.parametrize(("period_s", "per_minute"), [("10", 600), ("60", 100), ("86400", None), (None, 100)])
def test_a_limit_is_for_the_period_that_azure_states(period_s, per_minute):
    headers = {"x-ratelimit-limit-requests": "100", "x-ratelimit-renewalperiod-requests": period_s}
    assert (stated_limits(headers.get) or StatedLimits()).requests == per_minute
