"""Amazon Bedrock. botocore finds the credentials, renews them, and signs."""

import threading
from collections.abc import Iterator, Mapping
from urllib.parse import quote

import msgspec

from perf_dagster.records import BatchError, RequestSpec
from perf_dagster.wire.clouds.hosted import CloudFormat, HostedMessages
from perf_dagster.wire.faults import unusable
from perf_dagster.wire.formats.anthropic_messages import AnthropicMessages
from perf_dagster.wire.formats.openai_chat import OpenAIChat
from perf_dagster.wire.formats.openai_responses import OpenAIResponses
from perf_dagster.wire.server import Server
from perf_dagster.wire.streams import MessagesStream

_NO_CREDENTIALS = (
    "botocore found no AWS credentials. Set profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
    "or give a Bedrock API key as api_key."
)
_STREAM_ERRORS = {"validationException": 400, "modelTimeoutException": 408, "throttlingException": 429}


class _Chunk(msgspec.Struct):
    event: bytes = msgspec.field(name="bytes")  # in base64


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class AwsSigner:
    def __init__(self, *, service: str, region: str | None, profile: str | None) -> None:
        try:
            from botocore.exceptions import BotoCoreError
            from botocore.session import Session
        except ImportError:
            raise BatchError("BedrockProvider needs botocore: pip install 'perf-dagster[bedrock]'.") from None
        self._service = service
        self._session = Session(profile=profile)
        self._lock = threading.Lock()  # a session is not safe in threads, though its credentials are
        try:
            configured = self._session.get_config_variable("region")
        except BotoCoreError as error:
            raise BatchError(f"The AWS configuration cannot be used: {error}") from None
        self.region: str | None = region or configured

    def __call__(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        with self._lock:
            credentials = self._session.get_credentials()
        if credentials is None:
            raise BatchError(_NO_CREDENTIALS)
        request = AWSRequest(method, url, dict(headers), body)
        SigV4Auth(credentials.get_frozen_credentials(), self._service, self.region).add_auth(request)
        return {name: value for name, value in request.headers.items() if name not in headers}


class BedrockStream(MessagesStream):
    """Anthropic's events, each inside one of Amazon's binary frames."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        super().__init__()
        self._frames = EventStreamBuffer()

    def request(self, url: str, body: bytes) -> tuple[str, bytes]:
        path, mark, query = url.partition("?")
        return f"{path}-with-response-stream{mark}{query}", body

    def payloads(self, chunk: bytes) -> Iterator[bytes]:
        from botocore.eventstream import ParserError

        self._frames.add_data(chunk)
        try:
            for frame in self._frames:
                if frame.headers.get(":event-type") == "chunk":
                    yield _decode_chunk(frame.payload).event
                elif kind := frame.headers.get(":exception-type") or frame.headers.get(":error-code"):
                    status = _STREAM_ERRORS.get(kind, 500)
                    error = {"code": status, "message": f"{kind}: {frame.payload.decode(errors='replace')}"}
                    yield msgspec.json.encode({"type": "error", "error": error})
        except ParserError, msgspec.DecodeError:
            raise unusable("The stream holds a frame that is not in Bedrock's format.") from None


class BedrockMessages(HostedMessages):
    stream = BedrockStream
    version_with_sampling = "bedrock-2023-05-31"

    def url(self, server: Server, spec: RequestSpec) -> str:
        return server.url(f"/model/{quote(spec.model, safe=':')}/invoke")


class MantleMessages(CloudFormat, AnthropicMessages):
    def url(self, server: Server, spec: RequestSpec) -> str:
        return _under(server, "/anthropic", self.path)


class _BedrockOpenAI(CloudFormat):
    def url(self, server: Server, spec: RequestSpec) -> str:
        return _under(server, "/openai/v1", self.path)


class BedrockChat(_BedrockOpenAI, OpenAIChat):
    pass


class BedrockResponses(_BedrockOpenAI, OpenAIResponses):
    pass


def _under(server: Server, prefix: str, path: str) -> str:
    """The SDKs' base URLs end in the prefix, and the endpoint's own address does not."""
    has_prefix = server.address.endswith("/" + prefix.rpartition("/")[2])
    return server.url(path if has_prefix else prefix + path)
