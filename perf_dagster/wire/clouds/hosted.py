"""What the clouds' formats share."""

from typing import Any

from perf_dagster.records import RequestSpec
from perf_dagster.wire.format import Signer, WireFormat
from perf_dagster.wire.formats.anthropic_messages import API_VERSION, AnthropicMessages, sets_sampling
from perf_dagster.wire.server import Server


class CloudFormat(WireFormat):
    """Put it before the format that it extends."""

    batch_api: type[Any] | None = None  # the clouds' batch jobs go through buckets, in APIs of their own

    def __init__(self, signer: Signer) -> None:
        self._signer = signer

    def signer(self, server: Server) -> Signer | None:
        return None if server.api_key else self._signer

    def headers(self, server: Server, spec: RequestSpec, key: str | None) -> dict[str, str]:
        headers = super().headers(server, spec, key)
        headers.pop("x-api-key", None)
        return headers


class HostedMessages(CloudFormat, AnthropicMessages):
    """Anthropic's Messages with the model in the URL, and the API's version in the body."""

    version_with_sampling: str

    def headers(self, server: Server, spec: RequestSpec, key: str | None) -> dict[str, str]:
        return WireFormat.headers(self, server, spec, key)

    def settings(self, server: Server, spec: RequestSpec) -> dict[str, Any]:
        settings = super().settings(server, spec)
        del settings["model"]
        version = self.version_with_sampling if sets_sampling(spec) else API_VERSION
        return {"anthropic_version": version, **settings}
