"""Google Vertex AI. google-auth finds the credentials and renews them.

The base URL of these formats ends in /projects/PROJECT/locations/REGION.
"""

import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from perf_dagster.records import BatchError, RequestSpec
from perf_dagster.wire.clouds.hosted import CloudFormat, HostedMessages
from perf_dagster.wire.formats.openai_chat import OpenAIChat
from perf_dagster.wire.server import Server
from perf_dagster.wire.streams import MessagesStream

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_NO_CREDENTIALS = (
    "google-auth found no usable credentials. Run `gcloud auth application-default login`, "
    "or set GOOGLE_APPLICATION_CREDENTIALS to a service account's key file."
)


class GoogleSigner:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # so that calls which start together share one token
        self._credentials: Any = None

    def __call__(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        try:
            import google.auth
            from google.auth.exceptions import DefaultCredentialsError
            from google.auth.transport.requests import Request
        except ImportError:
            raise BatchError(
                "VertexProvider needs google-auth: pip install 'perf-dagster[vertex]'."
            ) from None
        added: dict[str, str] = {}
        with self._lock:
            try:
                self._credentials = self._credentials or google.auth.default(scopes=_SCOPES)[0]
            except DefaultCredentialsError:
                raise BatchError(_NO_CREDENTIALS) from None
            if not self._credentials.valid:
                self._credentials.refresh(Request())
            self._credentials.apply(added)
        return added


class VertexStream(MessagesStream):
    def request(self, url: str, body: bytes) -> tuple[str, bytes]:
        return super().request(url.replace(":rawPredict", ":streamRawPredict"), body)


class VertexMessages(HostedMessages):
    stream = VertexStream
    version_with_sampling = "vertex-2023-10-16"

    def url(self, server: Server, spec: RequestSpec) -> str:
        return server.url(f"/publishers/anthropic/models/{quote(spec.model, safe='@')}:rawPredict")


class VertexChat(CloudFormat, OpenAIChat):
    def url(self, server: Server, spec: RequestSpec) -> str:
        return server.url(f"/endpoints/openapi{self.path}")
