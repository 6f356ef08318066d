"""A first guess at what a provider's error means for the job. The status code alone does not tell."""

import re
from typing import Any, NamedTuple

import msgspec

from perf_dagster.records import Fault, FaultKind, Usage

MAX_ERROR_BYTES = 2**20  # a longer error body is read as text, and only this much of it
_MAX_RULE_CHARS = 4000

_WAY_OUT = {
    "bad_key": "Check api_key, and that it belongs to this base_url.",
    "forbidden": "Check that the key may use this model, from this place.",
    "no_credit": "Add credit or raise the spending limit at the provider, then run again.",
    "unknown_model": "Check the model's name (on Azure, the deployment's), and that the key may use it.",
    "not_found": "Check the model's name, and base_url: OpenAI's kind mostly ends in /v1, Anthropic's never.",
    "not_supported": "This server cannot do what was asked: check its start-up options, or use another.",
    "redirect": "Redirects are not followed, as they would carry the key. Set base_url to the target.",
    "proxy_auth": "Put the proxy's user and password in HTTPS_PROXY or HTTP_PROXY.",
    "batch_only": 'Check the deployment\'s type: a batch deployment needs delivery="batch_api".',
    "bad_service_tier": "Remove service_tier from params, or allow that tier in the provider's project.",
}


class CallError(Exception):
    """A call, or a reply, that gave nothing to keep."""

    def __init__(self, fault: Fault, status: int | None = None) -> None:
        super().__init__(fault, status)
        self.fault = fault
        self.status = status

    def __str__(self) -> str:
        return self.fault.message


class _Rule(NamedTuple):
    kind: FaultKind
    cause: str
    words: str  # a pattern, sought in the error's codes and message
    statuses: tuple[int, ...] = ()  # where it holds; everywhere if empty


# The first that matches wins. Words count as well as codes because a LiteLLM proxy keeps the
# provider's code only inside its message. "Quota" and "billing" alone mean nothing: Gemini's and
# Azure's ordinary 429s use them.
_RULES = (
    _Rule(FaultKind.THROTTLED, "rate_limited", "in_flight_budget_exhausted"),
    # DashScope's limit a minute has OpenAI's code for no credit. Only its link and its own code differ.
    _Rule(
        FaultKind.THROTTLED, "rate_limited", r"#token-limit|throttling\.allocationquota|allocated quota exc"
    ),
    _Rule(FaultKind.THROTTLED, "batch_queue_full", "token_limit_exceeded", (400,)),  # Azure, on creation
    _Rule(FaultKind.REJECTED, "too_costly", "weight_exceeds_budget"),
    _Rule(
        FaultKind.FATAL,
        "no_credit",
        "insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit|billing_error"
        "|usage_limit_exceeded|spend_limit_(exceeded|reached)|organization_on_hold|budget_exceeded"
        "|credit balance is too low|api usage limits|arrearage",
    ),
    _Rule(
        FaultKind.FATAL, "bad_key", "api_key_invalid|invalid_api_key|authentication_error|api key not valid"
    ),
    _Rule(FaultKind.FATAL, "bad_key", "security token included in the request is|signature we calculated"),
    # A LiteLLM proxy with no database says this of any key but its master key.
    _Rule(FaultKind.FATAL, "bad_key", "no_db_connection", (400,)),
    _Rule(
        FaultKind.REJECTED,
        "context_length",
        "context_length_exceeded|exceed_context_size|contextwindowexceeded|string_above_max_length"
        "|max_tokens_per_request|prompt is too long|maximum context length|maximum model length"
        r"|exceeds? (the )?context (window|limit|length)|input token count .{0,30}exceeds"
        "|too large to process|input is too long|range of input length",
    ),
    _Rule(
        FaultKind.REJECTED,
        "content_filter",
        "content_filter|responsibleaipolicyviolation|content_?policy_?violation|invalid_prompt|bio_policy"
        "|data_?inspection_?failed",
    ),
    _Rule(FaultKind.REJECTED, "content_filter", "moderation|flagged|guardrail", (403,)),
    _Rule(
        FaultKind.REJECTED,
        "bad_file",
        "invalid_image|invalid_base64|image_(parse_error|too_|file_)|unsupported_image|empty_image"
        "|failed_to_download_image|could not process (image|pdf)|pdf specified was not valid"
        r"|image (dimensions? )?exceeds?|unable to download the file",
    ),
    _Rule(FaultKind.REJECTED, "request_too_large", "request_too_large"),
    _Rule(
        FaultKind.FATAL,
        "unknown_model",
        "model_not_found|deploymentnotfound|not a valid model|invalid model name|no endpoints found"
        "|model identifier is invalid|on-demand throughput",
    ),
    _Rule(FaultKind.FATAL, "unknown_model", r"\bmodels?\b", (404,)),
    _Rule(FaultKind.FATAL, "batch_only", "operationnotsupported", (400,)),
    _Rule(FaultKind.FATAL, "bad_service_tier", "param=service_tier", (400,)),
    _Rule(
        FaultKind.THROTTLED,
        "overloaded",
        "server_is_overloaded|overloaded_error|server busy|capacity_exceeded",
    ),
    _Rule(
        FaultKind.THROTTLED, "rate_limited", "rate_limit_e|slow_down|ramp_limit|throttling_?(error|exception)"
    ),
)

_BY_STATUS = {
    401: (FaultKind.FATAL, "bad_key"),
    402: (FaultKind.FATAL, "no_credit"),
    403: (FaultKind.FATAL, "forbidden"),
    404: (FaultKind.FATAL, "not_found"),
    405: (FaultKind.FATAL, "not_found"),
    407: (FaultKind.FATAL, "proxy_auth"),
    409: (FaultKind.PASSING, "server_error"),
    413: (FaultKind.REJECTED, "request_too_large"),
    424: (FaultKind.PASSING, "server_error"),  # Bedrock: the model failed
    429: (FaultKind.THROTTLED, "rate_limited"),
    498: (FaultKind.THROTTLED, "overloaded"),  # Groq: the flex tier is full
    499: (FaultKind.PASSING, "server_error"),  # Google: it cancelled the call itself
    501: (FaultKind.FATAL, "not_supported"),
    529: (FaultKind.THROTTLED, "overloaded"),
    # A gateway gave up waiting, and the model behind it may have gone on to finish.
    408: (FaultKind.TIMEOUT, "timeout"),
    504: (FaultKind.TIMEOUT, "timeout"),
    524: (FaultKind.TIMEOUT, "timeout"),
}
_BY_STATUS_CLASS = {
    3: (FaultKind.FATAL, "redirect"),
    4: (FaultKind.BAD_REQUEST, "bad_request"),
    5: (FaultKind.PASSING, "server_error"),
}
# For errors that come with no status of their own: inside a 200, or in a batch's results.
_STATUS_OF_LABEL = {
    "invalid_request_error": 400,
    "permission_error": 403,
    "not_found_error": 404,
    "server_error": 500,
    "api_error": 500,
    "timeout_error": 504,
}


class _Error(NamedTuple):
    message: str
    labels: list[str]
    retry_after_s: float | None = None


def classify(status: int, body: bytes) -> Fault:
    """The meaning of an error body. With a status of 200, the error's own code stands in for it."""
    error = _parse(body)
    said = f"HTTP {status}" if status >= 300 else "The provider reported an error"
    if status < 300:
        status = _inner_status(error.labels) or status
    kind, cause = _judge(status, " ".join([*error.labels, error.message])[:_MAX_RULE_CHARS].lower())
    message = f"{said}: {error.message or ' '.join(error.labels) or 'no reason given'}"
    if kind is FaultKind.FATAL:
        message = f"{_WAY_OUT[cause]} {message}"  # first, since a long message loses its end
    return Fault(kind, cause, message, error.retry_after_s, status)


def unusable(message: str) -> CallError:
    """For a success that holds no reply. It may have been billed."""
    return CallError(Fault(FaultKind.LOST, "unreadable_reply", message))


def error_in_reply(error: object, usage: Usage | None = None, *, billed: bool = False) -> CallError:
    fault = classify(200, msgspec.json.encode({"error": error}))
    if (usage or billed) and fault.kind in (FaultKind.PASSING, FaultKind.THROTTLED):
        fault = msgspec.structs.replace(fault, kind=FaultKind.LOST)
    return CallError(msgspec.structs.replace(fault, usage=usage))


def _judge(status: int, text: str) -> tuple[FaultKind, str]:
    # OpenAI also says "too large" of requests far below the limit, and those pass when sent again.
    sizes = re.search(r"request too large.*?limit:? (\d[\d,]{0,20}).*?requested:? (\d[\d,]{0,20})", text)
    if sizes and int(sizes[2].replace(",", "")) > int(sizes[1].replace(",", "")):
        return FaultKind.REJECTED, "request_too_large"
    if sizes:
        return FaultKind.THROTTLED, "rate_limited"
    for rule in _RULES:
        if (not rule.statuses or status in rule.statuses) and re.search(rule.words, text):
            return rule.kind, rule.cause
    return _BY_STATUS.get(status) or _BY_STATUS_CLASS.get(status // 100, (FaultKind.LOST, "server_error"))


def _inner_status(labels: list[str]) -> int | None:
    codes = [int(label) for label in labels if re.fullmatch("[45][0-9][0-9]", label)]
    codes += [_STATUS_OF_LABEL[label] for label in labels if label in _STATUS_OF_LABEL]
    return codes[0] if codes else None


def _parse(body: bytes) -> _Error:
    body = body[:MAX_ERROR_BYTES]
    text = body.decode(errors="replace").strip()
    try:
        error = msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        title = re.search(r"<title>([^<]*)</title>", text, re.IGNORECASE)  # a proxy's error page
        return _Error(title[1] if title else text, [])
    if isinstance(error, list) and error:  # Gemini
        error = error[0]
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    if not isinstance(error, dict):
        return _Error(text, [])
    sources = [error, *_objects(error, "details", "innererror", "metadata")]
    labels = [
        str(source[name])
        for source in sources
        for name in ("code", "type", "status", "error_code", "error_type", "reason")
        if isinstance(source.get(name), str | int)
    ]
    if isinstance(error.get("param"), str):
        labels.append(f"param={error['param']}")
    return _Error(_message(error) or text, labels, _retry_delay_s(sources))


def _retry_delay_s(sources: list[dict[str, Any]]) -> float | None:
    """Gemini states the wait in the body, as "12s"."""
    for source in sources:
        delay = source.get("retryDelay")
        if isinstance(delay, str) and re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?s", delay):
            return float(delay[:-1])
    return None


def _message(error: dict[str, Any]) -> str:
    # FastAPI's entries also repeat the input, whose words must not be taken for the server's.
    texts = [
        f"{entry.get('loc')}: {entry.get('msg')}" for entry in _objects(error, "detail") if "msg" in entry
    ]
    texts += [error.get(name, "") for name in ("message", "Message", "error", "detail")]
    texts += [metadata.get("raw", "") for metadata in _objects(error, "metadata")]  # OpenRouter's upstream
    return " ".join(text for text in texts if text and isinstance(text, str))


def _objects(error: dict[str, Any], *names: str) -> list[dict[str, Any]]:
    values = [error.get(name) for name in names]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, dict)]
