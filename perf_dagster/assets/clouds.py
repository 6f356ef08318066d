"""The resources for Amazon Bedrock and Google Vertex AI."""

import os
import re
from typing import Literal

from pydantic import Field

from perf_dagster.assets.providers import Provider
from perf_dagster.records import BatchError
from perf_dagster.wire import WireFormat
from perf_dagster.wire.clouds import bedrock, vertex


class BedrockProvider(Provider):
    """Amazon Bedrock, with the credentials that botocore finds, or a Bedrock API key."""

    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)

    region: str | None = Field(default=None, description="AWS_REGION, or the profile's, when unset.")
    profile: str | None = Field(default=None, description="A profile of your AWS configuration.")
    api: Literal["messages", "chat", "responses"] = Field(
        default="messages", description="Anthropic's Messages for Claude; OpenAI's APIs for other models."
    )
    mantle: bool = Field(default=False, description="Call bedrock-mantle, and not bedrock-runtime.")

    def url_variable(self) -> str:
        if self.api != "messages":
            return "AWS_BEDROCK_BASE_URL"
        return "ANTHROPIC_BEDROCK_MANTLE_BASE_URL" if self.mantle else "ANTHROPIC_BEDROCK_BASE_URL"

    def default_url(self) -> str:
        region = self._signer().region
        if self.mantle:
            return f"https://bedrock-mantle.{region}.api.aws"
        return f"https://bedrock-runtime.{region}.amazonaws.com"

    def wire_format(self) -> WireFormat:
        messages = bedrock.MantleMessages if self.mantle else bedrock.BedrockMessages
        formats = {"messages": messages, "chat": bedrock.BedrockChat, "responses": bedrock.BedrockResponses}
        return formats[self.api](self._signer())

    def _credentials_from_environment(self, url: str) -> tuple[str | None, dict[str, str]]:
        # A profile names the account to bill, and a stray key must not overrule it.
        return (None, {}) if self.profile else super()._credentials_from_environment(url)

    def _signer(self) -> bedrock.AwsSigner:
        signer = bedrock.AwsSigner(
            service="bedrock-mantle" if self.mantle else "bedrock",
            region=self.region or os.environ.get("AWS_REGION"),
            profile=self.profile,
        )
        _name("region", signer.region, "AWS_REGION")
        return signer


class VertexProvider(Provider):
    """Google Vertex AI, with the credentials that google-auth finds."""

    project_id: str | None = Field(default=None, description="GOOGLE_CLOUD_PROJECT, when unset.")
    region: str | None = Field(default=None, description='Such as "global" or "us-east5".')
    api: Literal["messages", "chat"] = Field(
        default="messages", description="Anthropic's Messages for Claude; OpenAI's chat for Gemini."
    )

    def url_variable(self) -> str | None:
        return "ANTHROPIC_VERTEX_BASE_URL" if self.api == "messages" else None

    def default_url(self) -> str:
        region = self._region()
        if region in ("us", "eu"):
            return f"https://aiplatform.{region}.rep.googleapis.com/v1"
        return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com/v1"

    def wire_format(self) -> WireFormat:
        return (vertex.VertexMessages if self.api == "messages" else vertex.VertexChat)(vertex.GoogleSigner())

    def _url(self) -> str:
        project = _name("project_id", self.project_id, "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
        base, mark, query = super()._url().strip().partition("?")
        return f"{base.rstrip('/')}/projects/{project}/locations/{self._region()}{mark}{query}"

    def _region(self) -> str:
        return _name("region", self.region, "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")


def _name(option: str, given: str | None, *variables: str) -> str:
    """It becomes part of a URL that credentials are sent to, so it must be no more than a name."""
    name = given or next(filter(None, map(os.environ.get, variables)), None)
    if name is None:
        raise BatchError(f"The provider needs {option}. Give it, or set {' or '.join(variables)}.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*" if option == "region" else r"[\w-][\w.:-]*", name):
        raise BatchError(f"{option} must be an id in the cloud's own spelling, not {name!r}.")
    return name
