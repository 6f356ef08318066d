"""The live path, over loopback: connections, credentials, limits, and servers' quirks."""

import asyncio
import gzip
import itertools
import json
import threading
from contextlib import suppress

import pytest

from perf_dagster.records import BatchError, FaultKind, RequestSpec, StatedLimits
from perf_dagster.testing import Drop, Error, Hang, Raw
from perf_dagster.wire import ANTHROPIC_MESSAGES, OPENAI_CHAT, OPENAI_EMBEDDINGS, Caller, Endpoint
from perf_dagster.wire.http import MAX_REPLY_BYTES
from perf_dagster.wire.proxies import proxy_for
from tests.wire.support import (
    NOWHERE,
    TEXT_FORMATS,
    builder,
    call,
    completion,
    endpoint_of,
    prompt,
    run,
    serve,
)


def chat_at(base_url, **options):
    return Endpoint(format=OPENAI_CHAT, base_url=base_url, **options)


def in_waves(endpoint, *waves, **spec):
    """Sends each wave's calls at once. Gives all the outcomes, and the limits taken after each wave."""

    async def send():
        outcomes, limits = [], []
        async with Caller(endpoint, RequestSpec(model="m", **spec), max_connections=8) as caller:
            for size in waves:
                outcomes += await asyncio.gather(*(caller.call([prompt("Hi")], {}) for _ in range(size)))
                limits.append(caller.take_limits())
        return outcomes, limits

    return run(send())


@pytest.mark.parametrize(
    ("base_url", "identity"),
    [
        ("HTTPS://API.Example.com:443/v1/", "https://api.example.com/v1"),
        (" http://me:secret@example.com:80/V1?key=secret#top\n", "http://example.com/V1"),
        ("http://[::1]:8000", "http://[::1]:8000"),
    ],
)
def test_identity(base_url, identity):
    endpoint = chat_at(base_url, api_key="secret", headers={"x": "secret"})
    assert endpoint.identity == identity
    assert "secret" not in repr(endpoint)
    assert chat_at(base_url, endpoint_id="ours").identity == "ours"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *[
            ({"base_url": url}, "base_url")
            for url in ("", "localhost:8000", "ftp://h", "http://", "http://[")
        ],
        ({"base_url": "http://me:secret@host:port"}, "base_url"),
        ({"base_url": "http://host/v1/chat/completions?key=secret"}, "must not end in"),
        ({"api_key": "secret\u2019"}, "api_key"),
        ({"headers": {"x-key": "secret\r\nhost: other"}}, "x-key"),
        ({"headers": {"x-key: secret": ""}}, "headers"),
        ({"timeout_s": 0}, "timeout_s"),
    ],
)
def test_a_bad_endpoint_is_named_without_its_secrets(options, named):
    with pytest.raises(BatchError, match=named) as raised:
        chat_at(**{"base_url": NOWHERE, **options})
    assert "secret" not in str(raised.value)


def test_the_query_string_and_headers_are_sent(provider):
    headers = {"X-Team": "data", "Authorization": "Custom 1"}
    call(chat_at(f"{provider.base_url}/?api-version=1", api_key="key", headers=headers))
    call(chat_at(provider.base_url, api_key="key\n"))
    call(chat_at(provider.base_url, api_key=""))
    assert provider.calls[0].path == "/v1/chat/completions?api-version=1"
    assert provider.calls[0].headers["x-team"] == "data"
    assert [each.headers.get("authorization") for each in provider.calls] == ["Custom 1", "Bearer key", None]


@pytest.mark.parametrize(("key", "sent"), [(None, "Basic bWU6cHc="), ("key", "Bearer key")])
def test_a_login_in_the_url_is_used_unless_there_is_a_key(key, sent):
    def echo(request):
        request.reply(200, completion(", ".join(request.headers.get_all("authorization"))))

    with serve(echo) as url:
        assert call(chat_at(url.replace("//", "//me:pw@"), api_key=key))[0].content == sent


def test_each_provider_gets_the_key_where_it_looks():
    def headers(format, base_url, key="k", **params):
        endpoint = Endpoint(format=format, base_url=base_url, api_key=key)
        return format.headers(endpoint, RequestSpec(model="m", params=params), "k")

    azure = "https://team.openai.azure.com/openai/v1"
    assert headers(OPENAI_CHAT, azure) == {"api-key": "k"}
    assert headers(OPENAI_CHAT, azure, key=lambda: "k") == {"authorization": "Bearer k"}
    assert "x-api-key" not in headers(ANTHROPIC_MESSAGES, "https://api.anthropic.com")
    assert headers(ANTHROPIC_MESSAGES, NOWHERE)["x-api-key"] == "k"
    assert headers(ANTHROPIC_MESSAGES, NOWHERE, temperature=0)["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize("status", [200, 400, 401])
def test_an_echoed_secret_never_reaches_a_message(status):
    def echo(request):
        said = f"{request.path} {dict(request.headers)} p@ss-hush team-hush sk-ab***hush"
        request.reply(status, {"error": {"message": said}})

    with serve(echo) as url:
        url = url.replace("//", "//me:p%40ss-hush@") + "/v1?code=query-hush"
        for key in ("key-hush", lambda: "token-hush"):
            fault = call(chat_at(url, api_key=key, headers={"x-team": "Token team-hush"}))
            assert "/v1/chat/completions" in fault.message
            assert "hush" not in fault.message


def test_a_refused_connection(provider):
    provider.go_down()
    fault = call(chat_at(f"{provider.base_url}?key=query-hush"))
    assert (fault.kind, fault.cause) == (FaultKind.UNREACHABLE, "connection")
    assert "hush" not in fault.message


@pytest.mark.parametrize(
    ("mishap", "kind"),
    [(Drop(), FaultKind.LOST), (Hang(), FaultKind.TIMEOUT), (Hang(trickle_s=0.02), FaultKind.TIMEOUT)],
)
def test_a_call_that_may_have_been_billed_is_not_repeated(provider, mishap, kind):
    provider.configure(respond=lambda call: mishap)
    assert call(endpoint_of(provider, timeout_s=30 if kind is FaultKind.LOST else 0.5)).kind is kind
    assert provider.stats.requests == 1


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirects_are_not_followed(provider, status):
    target = {"location": f"{provider.base_url}/chat/completions"}
    with serve(lambda request: request.reply(status, b"", target)) as url:
        fault = call(chat_at(url, api_key="key"))
    assert (fault.kind, fault.cause, provider.stats.requests) == (FaultKind.FATAL, "redirect", 0)


def test_an_endless_reply_is_refused_while_it_is_read():
    def endless(request):
        request.reply(200, b"", {"content-length": None})
        with suppress(OSError):
            while True:
                request.wfile.write(b" " * 2**20)

    with serve(endless) as url:
        assert call(chat_at(url)).cause == "reply_too_large"


@pytest.mark.parametrize("excess", [0, 1])
def test_the_size_limit_counts_bytes_after_decompression(excess):
    content = gzip.compress(json.dumps(completion()).encode().ljust(MAX_REPLY_BYTES + excess), 1)
    with serve(lambda request: request.reply(200, content, {"content-encoding": "gzip"})) as url:
        outcome = call(chat_at(url))
    assert outcome.cause == "reply_too_large" if excess else outcome[0].content == "Yes"


@pytest.fixture
def proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return monkeypatch.setenv


def test_the_proxy_is_used_but_not_for_this_machine(provider, proxy_variables):
    with serve(lambda request: request.reply(200, completion(request.path))) as proxy:
        proxy_variables("HTTP_PROXY", proxy)
        [reply] = call(chat_at("http://llm.invalid/v1"))
        call(endpoint_of(provider))
    assert reply.content == "http://llm.invalid/v1/chat/completions"
    assert provider.stats.requests == 1


@pytest.mark.parametrize(
    "no_proxy", ["*", "llm.invalid", ".invalid", "other, LLM.invalid", "llm.invalid:8000"]
)
def test_no_proxy(proxy_variables, no_proxy):
    proxy_variables("HTTPS_PROXY", "127.0.0.1:3128")
    assert proxy_for("https://me:pw@llm.invalid:8000/v1") == "http://127.0.0.1:3128"
    proxy_variables("NO_PROXY", no_proxy)
    assert proxy_for("https://me:pw@llm.invalid:8000/v1") is None


def test_a_token_is_fetched_once_and_again_when_refused(provider):
    threads = []

    def get_token():
        threads.append(threading.current_thread().name)
        return f"token-{len(threads)}"

    provider.configure(api_key="token-2")
    outcomes, _ = in_waves(endpoint_of(provider, api_key=get_token), 8, 8)
    assert all(isinstance(outcome, list) for outcome in outcomes)
    assert provider.stats.billed == 16
    assert len(threads) == 2
    assert all(name.startswith("asyncio") for name in threads)


def test_a_token_is_renewed_when_old(provider, monkeypatch):
    monkeypatch.setattr("perf_dagster.wire.connection.TOKEN_LIFETIME_S", 0)
    in_waves(endpoint_of(provider, api_key=map(str, itertools.count()).__next__), 1, 1)
    assert [each.headers["authorization"] for each in provider.calls] == ["Bearer 0", "Bearer 1"]


def test_a_token_that_is_refused_twice_stops_the_job(provider):
    provider.configure(api_key="another")
    assert call(endpoint_of(provider, api_key=map(str, itertools.count()).__next__)).cause == "bad_key"
    assert provider.stats.requests == 2


def test_a_token_provider_that_fails(provider):
    def get_token():
        raise PermissionError("client secret hush")

    fault = call(endpoint_of(provider, api_key=get_token))
    assert (fault.kind, fault.cause, provider.stats.requests) == (FaultKind.FATAL, "no_token", 0)
    assert "PermissionError" in fault.message
    assert "hush" not in fault.message


ANTHROPIC_LIMITS = {"requests": 50, "tokens": 8000, "input-tokens": 30000, "output-tokens": 8000}


@pytest.mark.parametrize(
    ("headers", "limits"),
    [
        ({}, None),
        ({"x-ratelimit-limit-requests": "-1", "x-ratelimit-limit-tokens": "lots"}, None),
        ({"x-ratelimit-limit-requests": "500", "x-ratelimit-limit-tokens": "9000"}, StatedLimits(500, 9000)),
        ({"x-ratelimit-limit-tokens": "9", "x-ratelimit-limit-project-tokens": "4"}, StatedLimits(tokens=4)),
        (
            {f"anthropic-ratelimit-{kind}-limit": str(limit) for kind, limit in ANTHROPIC_LIMITS.items()},
            StatedLimits(50, None, 30000, 8000),
        ),
    ],
)
def test_limits_are_taken_once(provider, headers, limits):
    provider.configure(respond=lambda call: Raw(200, completion(), headers))
    assert in_waves(endpoint_of(provider), 1, 0)[1] == [limits, None]


def test_every_429_is_read_for_limits(provider):
    provider.configure(respond=lambda call: Raw(429, b"", {"x-ratelimit-limit-requests": str(call.attempt)}))
    assert [limits.requests for limits in in_waves(endpoint_of(provider), 1, 1, 1)[1]] == [1, 2, 3]


def refusing(*names, message="Unsupported parameter: '{}'. Use max_tokens or max_completion_tokens."):
    return lambda call: next((Error(400, message.format(name)) for name in names if name in call.body), None)


@pytest.mark.parametrize(("refused", "taken"), list(itertools.permutations(OPENAI_CHAT.cap_names)))
def test_a_refused_spelling_of_the_cap_is_switched_for_good(provider, refused, taken):
    provider.configure(respond=refusing(refused))
    endpoint = endpoint_of(provider)
    outcomes, _ = in_waves(endpoint, 4, 4, params={refused: 50})
    assert all(isinstance(outcome, list) for outcome in outcomes)
    assert (provider.stats.billed, provider.calls[-1].body[taken]) == (8, 50)
    call(endpoint, params={refused: 50})
    assert provider.stats.failed <= 4


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_the_cap_is_never_dropped(provider, format):
    provider.configure(respond=refusing(*format.cap_names))
    assert call(endpoint_of(provider, format), max_output_tokens=50).kind is FaultKind.BAD_REQUEST
    assert (provider.stats.requests, provider.stats.billed) == (len(format.cap_names), 0)


def test_a_cap_that_is_too_high_is_not_respelt(provider):
    provider.configure(respond=refusing("max_tokens", message="{} greater than 8 is not supported."))
    assert call(endpoint_of(provider), max_output_tokens=50).kind is FaultKind.BAD_REQUEST
    assert provider.stats.requests == 1


def test_our_own_additions_are_dropped_when_refused_but_never_the_users(provider):
    provider.configure(respond=refusing("prompt_cache_options", "encoding_format", "response_format"))
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    assert call(endpoint_of(provider), model="gpt-6-luna", system="Long. " * 1000)[0].content
    assert "cache" not in json.dumps(provider.calls[-1].body)
    assert call(endpoint_of(provider, schema_in_prompt=True), schema=schema)[0].content
    assert call(endpoint_of(provider), schema=schema).kind is FaultKind.BAD_REQUEST
    embeddings = endpoint_of(provider, OPENAI_EMBEDDINGS)
    assert call(embeddings)[0].content
    assert call(embeddings, params={"encoding_format": "float"}).kind is FaultKind.BAD_REQUEST


def test_a_row_that_cannot_be_encoded_is_rejected_unsent(provider):
    fault = call(endpoint_of(provider, OPENAI_EMBEDDINGS), [prompt("")])
    assert (fault.kind, fault.cause, provider.stats.requests) == (FaultKind.REJECTED, "cannot_encode", 0)


def test_a_text_request_takes_one_row():
    with pytest.raises(BatchError, match="1 to 1 rows"):
        builder().body([prompt("a"), prompt("b")], {})
