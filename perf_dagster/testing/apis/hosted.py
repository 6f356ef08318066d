"""Anthropic's Messages as Amazon Bedrock and Google Vertex AI serve them."""

from urllib.parse import unquote

from perf_dagster.testing.apis.base import Body
from perf_dagster.testing.apis.messages import Messages
from perf_dagster.testing.http import Request
from perf_dagster.testing.script import Rejected
from perf_dagster.testing.streams import AWS_FRAMES
from perf_dagster.testing.vendors import AWS, GOOGLE


class HostedMessages(Messages):
    versions: tuple[str, ...]
    refused_fields: tuple[str, ...]

    def model(self, body: Body, request: Request) -> str:
        for name in self.refused_fields:
            if name in body:
                raise Rejected(400, f"{name}: Extra inputs are not permitted")
        return unquote(request.path.partition("?")[0].removesuffix(self.route).rpartition("/")[2])

    def version(self, body: Body, request: Request) -> str:
        if body["anthropic_version"] not in self.versions:
            raise Rejected(400, f"anthropic_version: must be one of {', '.join(self.versions)}")
        return str(body["anthropic_version"])


class BedrockMessages(HostedMessages):
    route = "/invoke"
    vendor = AWS
    versions = ("bedrock-2023-05-31", "2026-10-21")
    refused_fields = ("model", "stream")


class BedrockStreamedMessages(BedrockMessages):
    route = "/invoke-with-response-stream"
    framing = AWS_FRAMES

    def is_streamed(self, body: Body) -> bool:
        return True


class VertexMessages(HostedMessages):
    route = ":rawPredict"
    vendor = GOOGLE
    versions = ("vertex-2023-10-16", "2026-10-21")
    refused_fields = ("model",)


class VertexStreamedMessages(VertexMessages):
    route = ":streamRawPredict"


HOSTED = (BedrockMessages(), BedrockStreamedMessages(), VertexMessages(), VertexStreamedMessages())
