"""Where requests go, and with which credentials, whatever their format."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import SplitResult, urlencode

from perf_dagster.records import BatchError
from perf_dagster.wire import urls

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True, kw_only=True, repr=False)
class Server:
    base_url: str  # as the provider's SDK takes it; may carry a query string
    api_key: str | Callable[[], str] | None = None  # a callable gives tokens that need refreshing
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout_s: float = 600
    endpoint_id: str | None = None
    id_as_typed: bool = False  # whether an endpoint_id that is a URL keeps its own spelling
    schema_in_prompt: bool = False
    # (model, field) for each field of our own adding that this server has refused by name.
    refused: set[tuple[str, str]] = field(default_factory=set, init=False, compare=False)

    def __post_init__(self) -> None:
        if not 0 < self.timeout_s < math.inf:
            raise BatchError(f"timeout_s must be a positive number of seconds, not {self.timeout_s}.")
        if isinstance(self.api_key, str):
            check_header_value("api_key", self.api_key)
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise BatchError("A name in headers has a space, a colon or another character HTTP forbids.")
            check_header_value(f"The header {name}", value)

    @cached_property
    def parts(self) -> SplitResult:
        parts = urls.split(self.base_url)
        if parts is None:  # the message never quotes the URL, which may hold a password
            raise BatchError(
                "base_url must be an http:// or https:// URL with a host and no spaces, "
                "such as http://localhost:8000/v1."
            )
        return parts

    @cached_property
    def address(self) -> str:
        return urls.address(self.parts)

    @cached_property
    def identity(self) -> str:
        """Hashed into fingerprints: changing how it is made would make users buy every answer again.

        It may hold a key that is part of the URL's path. Show or store `label` instead.
        """
        if self.endpoint_id and self.id_as_typed:
            return self.endpoint_id
        as_url = urls.split(self.endpoint_id or self.base_url)
        return urls.address(as_url) if as_url else self.endpoint_id or self.address

    @cached_property
    def label(self) -> str:
        """The identity with no secret in it. A short digest tells apart two that are masked alike."""
        shown = urls.masked(self.identity) if "://" in self.identity else self.identity
        if shown == self.identity:
            return shown
        return f"{shown} ({hashlib.sha256(self.identity.encode()).hexdigest()[:4]})"

    def is_at(self, *domains: str) -> bool:
        return f".{self.parts.hostname}".endswith(tuple(f".{domain}" for domain in domains))

    def url(self, path: str, query: Mapping[str, str | int] | None = None) -> str:
        parts = self.parts
        queries = "&".join(filter(None, [parts.query, urlencode(query or {})]))
        return parts._replace(path=parts.path.rstrip("/") + path, query=queries, fragment="").geturl()


def check_header_value(what: str, value: object) -> None:
    # Space around a value is dropped when it is sent: a key read from a file often ends in a newline.
    if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
        raise BatchError(f"{what} must be one line of ASCII text. Check how it was copied.")
