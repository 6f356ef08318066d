"""What a test's `respond` function is given, and what it can give back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Finish = Literal["stop", "length", "refusal"]


@dataclass(frozen=True, slots=True)
class Call:
    """One row as the provider received it. An embeddings request or a pack makes a call for each row."""

    api: str  # "chat", "responses", "messages" or "embeddings"
    model: str
    prompt: str  # the text of the last user message, or the embedding input
    body: dict[str, Any] = field(repr=False)
    headers: dict[str, str] = field(repr=False)  # names in lower case; holds the API key
    path: str  # with its query string
    batch: bool
    attempt: int  # 1 the first time this prompt is seen; calls over a rate limit do not count
    at: float  # time.monotonic()
    throttled: bool = False  # over a rate limit, so `respond` never saw it
    pack_size: int = 1  # how many rows its request carries, with `pack`


@dataclass(slots=True)
class Answer:
    """A billed reply. What is left as None is worked out as for any other call."""

    text: str
    finish: Finish = "stop"
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_s: float | None = None
    confidence: float = (
        1.0  # the probability of each JSON value, or of a plain text, if logprobs are asked for
    )


@dataclass(frozen=True, slots=True)
class Error:
    """An unbilled failure, written in the error shape of the API that was called."""

    status: int
    message: str = ""
    code: str | None = None
    headers: Mapping[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Drop:
    """Bill the call, then close the connection with no reply."""


@dataclass(frozen=True, slots=True)
class Hang:
    """Bill the call and never finish. With `trickle_s`, send a keep-alive byte that often."""

    trickle_s: float | None = None


@dataclass(frozen=True, slots=True)
class Raw:
    """A response sent as it is (a dict or a list as JSON). A 2xx status counts as billed."""

    status: int
    body: bytes | str | dict[str, Any] | list[Any] = b""
    headers: Mapping[str, str] | None = None


Failure = Error | Drop | Hang | Raw
Respond = Callable[[Call], str | dict[str, Any] | Answer | Failure | None]
OnBatchStep = Callable[[str], Failure | None]


def as_failure(value: object) -> Failure | None:
    if value is Drop or value is Hang:  # the class will do for an instance
        return Drop() if value is Drop else Hang()
    return value if isinstance(value, Failure) else None


class Rejected(Exception):
    """Raised wherever a request turns out to deserve an error response."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.error = Error(status, message, code)
