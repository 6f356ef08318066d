"""The few types that cross folders: what is asked, what comes back, and how a row ends."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

DEFAULT_STORE_URL = "sqlite:///.perf_dagster/store.db"


class BatchError(ValueError):
    """Something the user can put right. The message names the cause and the way out."""


class Outcome(StrEnum):
    OK = "ok"
    RETRYABLE = "retryable"
    PERMANENT = "permanent"
    QUARANTINED = "quarantined"


class Problem(Struct, frozen=True):
    """Why a row has no usable answer: a short label to group by, and a sentence for a person."""

    cause: str
    message: str


# A prompt is a list of messages. Its JSON, with fields in the order declared here, is hashed into
# the fingerprint: changing these four types would make users buy every stored answer again.


class TextPart(Struct, frozen=True, tag="text"):
    text: str


class FilePart(Struct, frozen=True, tag="file"):
    """An image or a PDF, named by the SHA-256 of its content (hex), which travels apart."""

    media_type: str
    sha256: str


class LinkPart(Struct, frozen=True, tag="link"):
    """An image or a PDF that the provider fetches."""

    kind: Literal["image", "pdf"]
    url: str


class Message(Struct, frozen=True):
    role: str
    content: str | list[TextPart | FilePart | LinkPart]


class RequestSpec(Struct, frozen=True, kw_only=True):
    """What every request of a batch has in common, before any wire formatting."""

    model: str
    system: str | None = None
    params: Mapping[str, Any] = {}
    schema: Mapping[str, Any] | None = None  # as pydantic generates it; never edited in place
    max_output_tokens: int | None = None


class Usage(Struct, frozen=True, gc=False):
    """Tokens billed. Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0  # of either lifetime
    cache_write_1h_tokens: int = 0
    reasoning_tokens: int = 0
    us_only: bool = False  # the call was kept in the United States, for which Anthropic charges more


class Finish(StrEnum):
    COMPLETE = "complete"
    CUT_OFF = "cut_off"
    REFUSED = "refused"
    INVALID = "invalid"  # the provider itself says that the output is not an answer


class Reply(Struct, gc=False):
    """One row's paid reply. `raw` is what the store keeps; every other field is read from it."""

    raw: bytes
    content: str | bytes  # the text (or the refusal); for an embedding, little-endian float32
    finish: Finish = Finish.COMPLETE
    usage: Usage | None = None
    model: str | None = None
    service_tier: str | None = None

    def __post_init__(self) -> None:
        """A user's format may pass on whatever its server sent. Odd counts must never cost the answer."""
        if self.content and not isinstance(self.content, (str, bytes)):
            raise TypeError(f"A reply's content must be text, but is a {type(self.content).__name__}.")
        for count in astuple(self.usage) if self.usage else ():
            # Most are zero, and this runs twice for every row.
            if count != 0 and not (isinstance(count, (int, float)) and 0 < count < 2**31):
                self.usage = None


class Token(Struct, frozen=True, gc=False):
    """Of a reply. It is bytes, since a token may hold part of a character."""

    text: bytes
    logprob: float


class FaultKind(StrEnum):
    """What a failed call means for the job, whatever its status code."""

    THROTTLED = "throttled"  # a signal to the limiter; the row is sent again for free
    PASSING = "passing"  # unbilled, and may pass: worth a retry from the job's pool
    UNREACHABLE = "unreachable"  # no connection was made, so it cannot be the row's fault
    TIMEOUT = "timeout"  # like PASSING, but it may have been billed
    LOST = "lost"  # sent, and no readable reply came back: it too may have been billed
    REJECTED = "rejected"  # this row is at fault: too long, filtered, a broken image
    BAD_REQUEST = "bad_request"  # refused for a reason that may be the row's or every row's
    FATAL = "fatal"  # the key, the model or the account: no row can succeed


class Fault(Struct, frozen=True):
    kind: FaultKind
    cause: str
    message: str  # free of keys and passwords, and short enough to show
    retry_after_s: float | None = None
    status: int | None = None  # of the HTTP reply, if there was one
    usage: Usage | None = None  # if the provider billed the call though it failed


class StatedLimits(Struct, frozen=True):
    """Allowances per minute, as a provider's headers or the user state them."""

    requests: float | None = None
    tokens: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
