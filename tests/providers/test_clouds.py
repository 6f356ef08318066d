"""Bedrock and Vertex AI get the same requests from us as from the official SDKs. All is on loopback."""

import json
import os
import re

import anthropic
import botocore.auth
import dagster as dg
import openai
import pytest
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from openai.providers import bedrock
from pydantic import BaseModel, Field

from perf_dagster import BatchError, BedrockProvider, VertexProvider
from perf_dagster.records import FaultKind, RequestSpec
from perf_dagster.testing import Raw
from perf_dagster.testing.streams import aws_frame
from perf_dagster.wire import batch_client
from tests.support.pipeline import QUIET
from tests.wire.support import call, prompt, serve

ACCESS_KEY, SECRET_KEY, SESSION_TOKEN = "AKIDEXAMPLE", "not-a-secret", "session-4be1d2a9"
USER = [{"role": "user", "content": "Hello"}]
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-haiku-4-5-20251001-v1:0"


class Rating(BaseModel):
    stars: int = Field(ge=1, le=5)


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "ANTHROPIC_", "CLOUD")):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    # google-auth reads that variable when it is imported, which may have been earlier.
    monkeypatch.setattr("google.auth.compute_engine._metadata.is_on_gce", lambda *_, **__: False)


@pytest.fixture
def aws(monkeypatch, provider):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_SESSION_TOKEN", SESSION_TOKEN)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    return provider.anthropic_base_url


@pytest.fixture
def google(monkeypatch, tmp_path):
    """A made-up service account, whose tokens come from this machine. Yields the tokens given out."""
    tokens = []

    def give_token(request):
        tokens.append(f"google-token-{len(tokens)}")
        request.reply(200, {"access_token": tokens[-1], "expires_in": 3600})

    key = rsa.generate_private_key(65537, 1024).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with serve(give_token) as url:
        account = {"type": "service_account", "project_id": "team", "client_email": "me@example.invalid"}
        path = tmp_path / "account.json"
        path.write_text(json.dumps(account | {"private_key": key.decode(), "token_uri": url}))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
        yield tokens


def ask(llm, **spec):
    return call(llm.settings(embeds=False).endpoint, [prompt("Hello")], **spec)


def assert_same_request(provider, llm, **spec):
    theirs = provider.calls[-1]
    [reply] = ask(llm, **spec)
    ours = provider.calls[-1]
    assert ours is not theirs
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    for name in ("anthropic-version", "x-amz-security-token", "x-api-key"):
        assert ours.headers.get(name) == theirs.headers.get(name)
    scope = re.compile(r"Bearer \S+|AWS4-HMAC-SHA256 Credential=\w+/\d+/(\S+),")
    found = [scope.match(each.headers["authorization"]) for each in (ours, theirs)]
    assert found[0][1] == found[1][1]
    return reply


def assert_signed(received, url, service):
    """As AWS checks it: the signature is made again from what arrived."""
    claimed = received.headers["authorization"]
    names = re.search(r"SignedHeaders=(\S+),", claimed)[1].split(";")
    body = json.dumps(received.body, separators=(",", ":")).encode()
    request = AWSRequest("POST", url + received.path, {name: received.headers[name] for name in names}, body)
    request.context["timestamp"] = received.headers["x-amz-date"]
    auth = botocore.auth.SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), service, "us-east-1")
    assert claimed.endswith(
        auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    )


@pytest.mark.parametrize("model", ["us.anthropic.claude-haiku-4-5-20251001-v1:0", ARN])
def test_claude_on_bedrock(provider, aws, model):
    with anthropic.AnthropicBedrock(base_url=aws, max_retries=0) as sdk:
        theirs = sdk.messages.parse(model=model, messages=USER, max_tokens=50, output_format=Rating)
    spec = {"model": model, "max_output_tokens": 50, "schema": Rating.model_json_schema()}
    assert (
        assert_same_request(provider, BedrockProvider(base_url=aws), **spec).content == theirs.content[0].text
    )
    assert_signed(provider.calls[-1], aws, "bedrock")


def test_claude_on_bedrock_mantle(provider, aws):
    model = "anthropic.claude-haiku-4-5"
    with anthropic.AnthropicBedrockMantle(base_url=f"{aws}/anthropic", max_retries=0) as sdk:
        sdk.messages.create(model=model, messages=USER, max_tokens=4096)
    for url in (aws, f"{aws}/anthropic"):
        assert_same_request(provider, BedrockProvider(base_url=url, mantle=True), model=model)
        assert_signed(provider.calls[-1], aws, "bedrock-mantle")


@pytest.mark.parametrize("mantle", [False, True])
def test_openais_apis_on_bedrock(provider, aws, mantle):
    model, url = "openai.gpt-oss-120b-1:0", f"{aws}/openai/v1"
    cloud = bedrock(base_url=url, endpoint="mantle" if mantle else "runtime")
    with openai.OpenAI(provider=cloud, max_retries=0) as sdk:
        sdk.chat.completions.create(model=model, messages=USER)
        assert_same_request(provider, BedrockProvider(base_url=aws, api="chat", mantle=mantle), model=model)
        sdk.responses.create(model=model, input=USER, store=False)
        assert_same_request(
            provider, BedrockProvider(base_url=url, api="responses", mantle=mantle), model=model
        )


def test_a_bedrock_api_key_takes_the_place_of_a_signature(provider, aws, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", aws)
    with anthropic.AnthropicBedrock(base_url=aws, max_retries=0) as sdk:
        sdk.messages.create(model="m", messages=USER, max_tokens=4096)
    assert_same_request(provider, BedrockProvider())
    assert provider.calls[-1].headers["authorization"] == "Bearer bedrock-key"


def test_a_profile_gives_the_region_and_the_credentials(provider, tmp_path):
    (tmp_path / "AWS_CONFIG_FILE").write_text(
        "[profile team]\nregion = eu-west-1\naws_access_key_id = AKIDTEAM\naws_secret_access_key = x\n"
    )
    ask(BedrockProvider(base_url=provider.anthropic_base_url, profile="team"))
    assert re.search(
        r"Credential=AKIDTEAM/\d+/eu-west-1/bedrock/", provider.calls[0].headers["authorization"]
    )


def test_claude_on_vertex(provider, google):
    place = {"base_url": provider.base_url, "project_id": "team", "region": "us-east5"}
    model = "claude-haiku-4-5@20251001"
    with anthropic.AnthropicVertex(**place, access_token="token", max_retries=0) as sdk:
        sdk.messages.parse(model=model, messages=USER, max_tokens=50, output_format=Rating)
    spec = {"model": model, "max_output_tokens": 50, "schema": Rating.model_json_schema()}
    assert_same_request(provider, VertexProvider(**place), **spec)
    assert provider.calls[-1].headers["authorization"] == f"Bearer {google[0]}"


@pytest.mark.parametrize("region", ["global", "us", "eu", "europe-west1"])
def test_vertex_has_the_sdks_default_address(region):
    with anthropic.AnthropicVertex(region=region, access_token="token") as sdk:  # nothing is sent
        assert f"{VertexProvider(region=region).default_url()}/" == sdk.base_url


def test_bedrock_has_the_sdks_default_addresses(aws):
    with (
        anthropic.AnthropicBedrock() as runtime,
        anthropic.AnthropicBedrockMantle() as mantle,
    ):  # nothing is sent
        assert BedrockProvider().default_url() == str(runtime.base_url).rstrip("/")
        assert f"{BedrockProvider(mantle=True).default_url()}/anthropic/" == mantle.base_url


def test_sampling_needs_each_clouds_older_version(provider, aws):
    vertex = VertexProvider(base_url=provider.base_url, project_id="team", region="global", api_key="token")
    for llm in (BedrockProvider(base_url=aws), vertex):
        ask(llm, params={"temperature": 0})
    assert [each.body["anthropic_version"] for each in provider.calls] == [
        "bedrock-2023-05-31",
        "vertex-2023-10-16",
    ]
    assert provider.stats.billed == 2


@pytest.mark.slow
def test_a_batch_on_each_cloud(pipeline, provider, aws, google):
    assets, resources = pipeline.definitions(output=Rating, dedupe=False)
    place = {"base_url": provider.base_url, "project_id": "team", "region": "global"}
    for llm in (BedrockProvider(base_url=aws), VertexProvider(**place, api="chat")):
        for _ in range(2):
            dg.materialize(assets, resources=resources | {"llm": llm}, run_config=QUIET)
        assert pipeline.table["stars"].between(1, 5).tolist() == [True] * 3
    assert provider.stats.billed == 6
    assert provider.calls[-1].path == "/v1/projects/team/locations/global/endpoints/openapi/chat/completions"
    assert len(google) == 1


def test_missing_credentials_are_named(provider):
    url = provider.base_url
    for llm, way_out in (
        (BedrockProvider(base_url=url, region="us-east-1"), "AWS_ACCESS_KEY_ID"),
        (VertexProvider(base_url=url, region="global", project_id="team"), "gcloud auth"),
    ):
        fault = ask(llm)
        assert (fault.kind, way_out in fault.message) == (FaultKind.FATAL, True)
    assert provider.stats.requests == 0


def test_the_session_token_is_hidden_when_aws_repeats_it(provider, aws):
    said = f"The request signature we calculated does not match. x-amz-security-token:{SESSION_TOKEN}\nhost"
    provider.configure(respond=lambda call: Raw(403, {"message": said}))
    fault = ask(BedrockProvider(base_url=aws))
    assert (fault.cause, SESSION_TOKEN in fault.message) == ("bad_key", False)


@pytest.mark.parametrize(
    ("llm", "named"),
    [
        (lambda: BedrockProvider(), "needs region"),
        (lambda: BedrockProvider(region="US East"), "region must be"),
        (lambda: BedrockProvider(region="us-east-1", profile="absent"), "absent"),
        (lambda: VertexProvider(region="global"), "needs project_id"),
        (lambda: VertexProvider(project_id="team"), "needs region"),
        (lambda: VertexProvider(project_id="My Project", region="global"), "project_id must be"),
    ],
)
def test_a_missing_or_misspelt_place_is_named(llm, named):
    with pytest.raises(BatchError, match=named):
        llm().settings(embeds=False)


def test_what_the_clouds_lack_is_refused_before_sending(aws):
    endpoint = BedrockProvider(base_url=aws).settings(embeds=False).endpoint
    with pytest.raises(BatchError, match='delivery="live"'):
        batch_client(endpoint, RequestSpec(model="m"))
    with pytest.raises(BatchError, match="no embeddings"):
        BedrockProvider(base_url=aws).settings(embeds=True)


def test_a_long_call_is_streamed_as_each_sdk_streams_it(provider, aws):
    place = {"base_url": provider.base_url, "project_id": "team", "region": "global"}
    provider.configure(respond=lambda call: "A long answer. " * 50)
    for sdk, llm in (
        (anthropic.AnthropicBedrock(base_url=aws, max_retries=0), BedrockProvider(base_url=aws)),
        (
            anthropic.AnthropicVertex(**place, access_token="token", max_retries=0),
            VertexProvider(**place, api_key="token"),
        ),
    ):
        with sdk, sdk.messages.stream(model="claude-sonnet-5", messages=USER, max_tokens=32_000) as stream:
            theirs = stream.get_final_message()
        reply = assert_same_request(provider, llm, model="claude-sonnet-5")
        assert (reply.content, reply.usage.output_tokens) == (
            theirs.content[0].text,
            theirs.usage.output_tokens,
        )
    assert_signed(provider.calls[1], aws, "bedrock")


@pytest.mark.parametrize(
    ("frames", "kind"),
    [
        (aws_frame({":exception-type": "throttlingException"}, {"message": "Wait."}), FaultKind.THROTTLED),
        (aws_frame({":exception-type": "modelStreamErrorException"}, {"message": "Oh."}), FaultKind.PASSING),
        (aws_frame({":event-type": "chunk"}, {"bytes": "e30="})[:-1] + b"?", FaultKind.LOST),
    ],
)
def test_a_bedrock_stream_that_fails(provider, aws, frames, kind):
    """docs.aws.amazon.com/bedrock/latest/APIReference/API_runtime_ResponseStream.html"""
    provider.configure(
        respond=lambda call: Raw(200, frames, {"content-type": "application/vnd.amazon.eventstream"})
    )
    assert ask(BedrockProvider(base_url=aws), model="claude-sonnet-5").kind is kind
