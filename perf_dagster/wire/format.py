"""The interface for adding a provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from perf_dagster.records import Fault, Message, Reply, RequestSpec, Token
from perf_dagster.wire import faults
from perf_dagster.wire.server import Server
from perf_dagster.wire.streams import ReplyStream

# Takes a request's method, URL, headers and body, and returns the headers to add. It is called in a
# thread, so it may wait for fresh credentials. A BatchError from it stops the job in its own words.
type Signer = Callable[[str, str, Mapping[str, str], bytes], Mapping[str, str]]


class Request(Struct, kw_only=True):
    """What differs between two calls of one batch."""

    prompts: list[list[Message]]  # one, unless max_rows allows more; the system prompt comes first
    files: Mapping[str, bytes]  # the content of each FilePart, by its sha256
    cache_prefix: int = 0  # this many leading messages are shared with other rows and worth caching
    cacheable: bool = False  # it is long enough that a provider might cache it unasked

    @property
    def messages(self) -> list[Message]:
        return self.prompts[0]


class WireFormat(ABC):
    """How one API spells requests and replies. It holds no state and does no I/O.

    A subclass needs `name`, `path` (or `url`), `body` and `read`. The rest have defaults.
    """

    name: str  # stored beside each answer, to find the format that reads it: never change it
    path = ""  # added to the base URL, unless `url` is overridden
    max_rows = 1
    max_bytes = 250_000  # of prompts, in a request of many rows
    generates = True  # false if there are no output tokens, and so no cap
    cap_names: tuple[str, ...] = ("max_tokens",)  # the spellings of the output cap that it knows
    reserved_params: tuple[str, ...] = ()  # besides model, messages, stream and the like
    image_tokens = 50_000  # the most that one image can be billed as
    # True if the text of a lone user message goes into the body once, unchanged, and changes
    # nothing else there. Such bodies are then cut from a template, without calling `body`.
    copies_text = False
    stream: type[ReplyStream] | None = None  # how a long call is streamed; without one, none is
    batch_api: type[Any] | None = None  # a subclass of BatchClient, for delivery="batch_api"
    logprob_params: Mapping[str, Any] | None = None  # what makes a reply carry `tokens`, if anything does

    def settings(self, server: Server, spec: RequestSpec) -> dict[str, Any]:
        """The fields that all requests share, less the cap. Called once; may raise BatchError."""
        return {"model": spec.model, **spec.params}

    @abstractmethod
    def body(self, request: Request, server: Server, spec: RequestSpec) -> dict[str, Any]:
        """The fields that carry the rows. Raises BatchError for a row that cannot be carried."""

    @abstractmethod
    def read(self, raw: bytes) -> Reply:
        """Reads a `Reply.raw`, when it arrives and at every publish. Raises if it holds no reply."""

    def replies(self, body: bytes, sizes: Sequence[int]) -> list[Reply]:
        """Splits a successful call into a reply for each prompt, given their lengths in bytes."""
        return [self.read(body)]

    def tokens(self, raw: bytes) -> list[Token]:
        """The tokens of a `Reply.raw`, with their probabilities. Empty if it has none."""
        return []

    def classify(self, status: int, body: bytes) -> Fault:
        """What an error status means for the job. Must not raise, whatever the body."""
        return faults.classify(status, body)

    def url(self, server: Server, spec: RequestSpec) -> str:
        """Where a live call goes."""
        return server.url(self.path)

    def signer(self, server: Server) -> Signer | None:
        """For credentials that depend on the request, or that a cloud's own library keeps fresh."""
        return None

    def headers(self, server: Server, spec: RequestSpec, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def default_cap(self, spec: RequestSpec) -> int | None:
        """The output cap to send when the user set none, for an API that requires one."""
        return None

    def cap_name(self, server: Server, spec: RequestSpec) -> str:
        """Which of `cap_names` to try first."""
        return self.cap_names[0]

    def optional_fields(self, server: Server) -> tuple[str, ...]:
        """Fields of our own adding, which are left out once a server refuses them by name."""
        return ()

    def __repr__(self) -> str:
        return f"<WireFormat {self.name}>"
