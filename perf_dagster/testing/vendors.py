"""How each provider words its errors and states its limits."""

import math
import os
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from itertools import count
from typing import Any

import msgspec

from perf_dagster.testing.http import JSON, REASONS, Delivery, Request, header_lines, raw_response, response
from perf_dagster.testing.script import Error, Failure, Raw

# A random start keeps the ids of one server apart from those of the next.
_serials = count(int.from_bytes(os.urandom(8)) << 32)


def new_id(prefix: str) -> str:
    return f"{prefix}{next(_serials):024x}"


def rfc3339(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat().replace("+00:00", "Z")


class Vendor(ABC):
    out_of_credit: Error
    charges_output_cap: bool  # whether the token limit counts the cap, or the tokens really written
    _common_headers: bytes

    @abstractmethod
    def error_body(self, error: Error) -> dict[str, Any]: ...

    @abstractmethod
    def limit_headers(self, unit: str, limit: float, remaining: float, full_in_s: float) -> str: ...

    def retry_headers(self, wait_s: float) -> dict[str, str]:
        return {"retry-after": str(math.ceil(wait_s))}

    def header_error(self, request: Request) -> Error | None:
        return None

    def respond(self, body: object, status: int = 200, headers: bytes = b"") -> bytes:
        return response(status, msgspec.json.encode(body), self._common_headers % next(_serials) + headers)

    def fail(self, error: Error, headers: bytes = b"") -> bytes:
        return self.respond(self.error_body(error), error.status, headers + header_lines(error.headers))

    def delivery(self, failure: Failure, headers: bytes = b"") -> Delivery:
        if isinstance(failure, Error):
            return self.fail(failure, headers)
        return raw_response(failure) if isinstance(failure, Raw) else failure


def _message(error: Error) -> str:
    return error.message or REASONS.get(error.status, "Error")


class OpenAI(Vendor):
    out_of_credit = Error(429, "The account has used up its quota; check its billing.", "insufficient_quota")
    charges_output_cap = True
    _common_headers = JSON + b"x-request-id: req_%024x\r\n"

    def error_body(self, error: Error) -> dict[str, Any]:
        code = error.code
        if code == "insufficient_quota":
            kind = code
        elif error.status == 429:
            kind, code = "rate_limit_error", code or "rate_limit_exceeded"
        else:
            kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": _message(error), "type": kind, "param": None, "code": code}}

    def limit_headers(self, unit: str, limit: float, remaining: float, full_in_s: float) -> str:
        minutes, ms = divmod(math.ceil(full_in_s * 1000), 60_000)
        if minutes:
            reset = f"{minutes}m{ms / 1000:g}s"
        elif 0 < ms < 1000:
            reset = f"{ms}ms"
        else:
            reset = f"{ms / 1000:g}s"
        return (
            f"x-ratelimit-limit-{unit}: {limit:.0f}\r\n"
            f"x-ratelimit-remaining-{unit}: {int(remaining)}\r\n"
            f"x-ratelimit-reset-{unit}: {reset}\r\n"
        )

    def retry_headers(self, wait_s: float) -> dict[str, str]:
        return {**super().retry_headers(wait_s), "retry-after-ms": str(math.ceil(wait_s * 1000))}


ANTHROPIC_VERSIONS = (b"2023-06-01", b"2026-10-21")
_ANTHROPIC_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Anthropic(Vendor):
    out_of_credit = Error(400, "Your credit balance is too low to use the API.")
    charges_output_cap = False
    _common_headers = JSON + b"request-id: req_%024x\r\n"

    def error_body(self, error: Error) -> dict[str, Any]:
        other = "api_error" if error.status >= 500 else "invalid_request_error"
        inner: dict[str, Any] = {
            "type": _ANTHROPIC_ERROR_TYPES.get(error.status, other),
            "message": _message(error),
        }
        if error.code is not None:
            inner["details"] = {"error_code": error.code}
        return {"type": "error", "error": inner, "request_id": new_id("req_")}

    def limit_headers(self, unit: str, limit: float, remaining: float, full_in_s: float) -> str:
        return (
            f"anthropic-ratelimit-{unit}-limit: {limit:.0f}\r\n"
            f"anthropic-ratelimit-{unit}-remaining: {int(remaining)}\r\n"
            f"anthropic-ratelimit-{unit}-reset: {rfc3339(math.ceil(time.time() + full_in_s))}\r\n"
        )

    def header_error(self, request: Request) -> Error | None:
        if request.headers.get(b"anthropic-version") in ANTHROPIC_VERSIONS:
            return None
        return Error(400, "anthropic-version: the header is required, and must name a known version")


class Cloud(Anthropic):
    """A cloud that hosts Claude. It states no limits."""

    def limit_headers(self, unit: str, limit: float, remaining: float, full_in_s: float) -> str:
        return ""


class Aws(Cloud):
    out_of_credit = Error(403, "The account's payment instrument is not valid.")

    def error_body(self, error: Error) -> dict[str, Any]:
        return {"message": _message(error)}

    def header_error(self, request: Request) -> Error | None:
        return None if b"authorization" in request.headers else Error(403, "Missing Authentication Token")


class Google(Cloud):
    out_of_credit = Error(403, "This API method requires billing to be enabled.")

    def error_body(self, error: Error) -> dict[str, Any]:
        return {"error": {"code": error.status, "message": _message(error), "status": error.code}}

    def header_error(self, request: Request) -> Error | None:
        return None if request.api_key else Error(401, "The request has no credential.", "UNAUTHENTICATED")


OPENAI = OpenAI()
ANTHROPIC = Anthropic()
AWS = Aws()
GOOGLE = Google()
