import asyncio
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perf_dagster.records import BatchError
from perf_dagster.testing import Answer, Drop, Error, Hang, Raw, SimulatedProvider, default_answer


def text_of(response):
    return response.json()["choices"][0]["message"]["content"]


def test_a_repeated_prompt_is_rebilled_until_the_stats_are_reset(provider, ask):
    for prompt in "aba":
        ask(prompt)
    assert (provider.stats.billed, provider.stats.rebilled) == (3, 1)
    assert [(call.prompt, call.attempt) for call in provider.calls] == [("a", 1), ("b", 1), ("a", 2)]
    provider.reset_stats()
    ask("a")
    assert (provider.stats.billed, provider.stats.rebilled, len(provider.calls)) == (1, 0, 1)


def test_uncounted_prompts_make_rebilled_unknown(provider, ask):
    provider.configure(count_prompts=False, record=False)
    ask()
    assert (provider.stats.billed, provider.stats.rebilled, provider.calls) == (1, None, [])


def test_a_call_does_not_show_the_key(provider, ask):
    ask()
    (call,) = provider.calls
    assert call.headers["authorization"] == "Bearer key"
    assert "Bearer" not in repr(call)


def test_respond_scripts_each_row(provider, ask):
    script = {
        "text": "yes",
        "dict": {"a": 1},
        "answer": Answer("so", input_tokens=70, output_tokens=9),
        "raw": Raw(502, b"<html>", {"Content-Type": "text/html"}),
    }
    provider.configure(respond=lambda call: script.get(call.prompt))
    assert text_of(ask("text")) == "yes"
    assert json.loads(text_of(ask("dict"))) == {"a": 1}
    assert ask("answer").json()["usage"]["total_tokens"] == 79
    assert text_of(ask("other")) == default_answer("other")
    raw = ask("raw")
    assert (raw.status_code, raw.text, raw.headers["content-type"]) == (502, "<html>", "text/html")
    assert (provider.stats.billed, provider.stats.failed) == (4, 1)


def test_a_scripted_429_counts_as_an_attempt(provider, ask):
    provider.configure(
        respond=lambda call: Error(429, headers={"retry-after": "7"}) if call.attempt == 1 else None
    )
    assert ask().headers["retry-after"] == "7"
    assert ask().status_code == 200
    assert provider.stats.throttled == 1


def test_usage_can_be_left_out(provider, ask):
    provider.configure(usage=False)
    assert "usage" not in ask().json()


def test_a_dropped_call_is_billed(provider, ask):
    provider.configure(respond=lambda call: Drop())
    with pytest.raises(httpx.TransportError):
        ask()
    assert (provider.stats.billed, provider.stats.in_flight) == (1, 0)


def test_a_hung_call_is_in_flight_until_its_client_leaves(provider, http):
    provider.configure(respond=lambda call: Hang(trickle_s=0.005))
    with http.stream("POST", "/responses", json={"model": "m", "input": "hi"}) as response:
        chunks = response.iter_bytes()
        assert (next(chunks) + next(chunks)).isspace()
        assert provider.stats.in_flight == 1
    assert provider.wait_until(lambda stats: stats.in_flight == 0).billed == 1


def test_a_call_is_billed_though_its_client_timed_out(provider, ask):
    provider.configure(latency_s=60)
    with pytest.raises(httpx.ReadTimeout):
        ask(timeout=httpx.Timeout(30, read=0.05))
    assert provider.wait_until(lambda stats: stats.in_flight).billed == 1


def test_no_reply_comes_early(provider, ask):
    provider.configure(latency_s=0.0105)
    assert min(ask().elapsed.total_seconds() for _ in range(5)) >= 0.0105


def test_calls_beyond_the_slots_queue_in_silence(provider, ask):
    provider.configure(
        slots=1, respond=lambda call: Answer("ok", latency_s=0.3 if call.prompt == "slow" else 0)
    )
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, "slow")
        provider.wait_until(lambda stats: stats.billed)
        assert ask("quick").status_code == 200
        assert provider.stats.in_flight == 0


def test_failures_follow_the_seed(provider, ask):
    def statuses():
        provider.configure(failure_rate=0.5, seed=7)
        return [ask().status_code for _ in range(20)]

    first = statuses()
    assert set(first) == {200, 500}
    assert statuses() == first


def test_a_request_limit_states_itself_and_throttles(provider, ask):
    provider.configure(requests_per_minute=2, burst_s=60)
    first, _, third = ask("a"), ask("b"), ask("c")
    assert first.headers["x-ratelimit-limit-requests"] == "2"
    assert first.headers["x-ratelimit-remaining-requests"] == "1"
    assert first.headers["x-ratelimit-reset-requests"] == "30s"
    assert third.status_code == 429
    assert 0 < int(third.headers["retry-after"]) <= 30
    assert ask(model="another").status_code == 200

    provider.configure(limit_headers=False, retry_after=False)
    assert not [name for name in ask("c").headers if "ratelimit" in name or "retry" in name]
    provider.configure(requests_per_minute=None)
    ask("c")
    assert (provider.calls[-1].attempt, provider.stats.throttled) == (1, 2)


def test_only_openai_charges_the_output_cap_to_the_token_limit(provider, ask):
    provider.configure(tokens_per_minute=100, burst_s=60)
    assert "Limit 100, Requested 101" in ask(max_tokens=101).json()["error"]["message"]
    assert [ask(max_tokens=90).status_code for _ in range(2)] == [200, 429]
    replies = [ask(route="/messages", model="claude", max_tokens=90) for _ in range(2)]
    assert [reply.status_code for reply in replies] == [200, 200]
    assert replies[0].headers["anthropic-ratelimit-tokens-limit"] == "100"


def test_going_down_refuses_connections_until_it_comes_back(provider, ask):
    ask()
    provider.go_down()
    with pytest.raises(httpx.TransportError):
        ask()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", provider.port))
    provider.come_back()
    assert ask().status_code == 200


def test_respond_can_steer_the_provider(provider, ask):
    provider.configure(respond=lambda call: provider.configure(outage=True))
    assert [ask().status_code, ask().status_code] == [200, 503]


def test_what_respond_raises_reaches_the_test(provider, ask):
    provider.configure(respond=lambda call: 1 / 0)
    assert ask().status_code == 500
    with pytest.raises(ZeroDivisionError):
        provider.stop()


def test_waiting_in_vain_shows_the_stats(provider):
    with pytest.raises(TimeoutError, match="billed=0"):
        provider.wait_until(lambda stats: stats.billed, timeout_s=0.01)


@pytest.mark.parametrize("bad", [{"latency": 1}, {"failure_rate": 2}, {"respond": "yes"}, {"models": "m"}])
def test_a_bad_setting_is_named(bad):
    with pytest.raises(BatchError, match=rf"`(\$\.)?{next(iter(bad))}`"):
        SimulatedProvider(**bad)


def test_a_port_in_use_is_named(provider):
    with pytest.raises(BatchError, match=f"port {provider.port}"):
        SimulatedProvider(port=provider.port).start()


def strict(schema):
    return {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "n", "strict": True, "schema": schema},
        }
    }


CLOSED = {"type": "object", "additionalProperties": False}
BOUNDED = {**CLOSED, "properties": {"a": {"type": "integer", "minimum": 1}}}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": None}, "model"),
        ({"messages": []}, "one message"),
        ({"prompt": [{"type": "input_text", "text": "hi"}]}, "input_text"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        (strict({"type": "object"}), "additionalProperties"),
        (strict(BOUNDED), "lacks 'a'"),
        (strict({**CLOSED, "properties": {"a": {"minLength": 10**9}}, "required": ["a"]}), "minLength"),
        ({"route": "/embeddings", "input": ["a", ""]}, "empty"),
        ({"route": "/messages"}, "max_tokens"),
        ({"route": "/messages", "max_tokens": 9, "messages": [{"role": "system", "content": "x"}]}, "system"),
        (
            {"route": "/messages", "max_tokens": 9, "output_config": {"format": {"schema": BOUNDED}}},
            "minimum",
        ),
    ],
)
def test_what_a_real_provider_refuses_is_refused(provider, ask, fields, cause):
    response = ask(**fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
    assert provider.stats.billed == 0


def test_anthropics_version_header_is_required_and_obeyed(http, ask):
    assert ask(route="/messages", max_tokens=9, temperature=0).status_code == 200
    http.headers["anthropic-version"] = "2026-10-21"
    assert "temperature" in ask(route="/messages", max_tokens=9, temperature=0).json()["error"]["message"]
    del http.headers["anthropic-version"]
    assert "anthropic-version" in ask(route="/messages", max_tokens=9).json()["error"]["message"]


FIELDS = st.sampled_from(
    [
        "messages",
        "input",
        "system",
        "role",
        "content",
        "type",
        "text",
        "format",
        "schema",
        "json_schema",
        "response_format",
        "output_config",
        "name",
        "properties",
        "items",
        "enum",
        "anyOf",
        "cache_control",
        "max_tokens",
        "dimensions",
        "user",
        "json_object",
    ]
)
JSON = st.recursive(
    st.none() | st.integers(-1, 9) | FIELDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    route=st.sampled_from(["/chat/completions", "/responses", "/messages", "/embeddings"]),
    fields=st.dictionaries(FIELDS, JSON, max_size=3),
)
def test_any_body_is_answered_or_refused(ask, route, fields):
    assert ask(route=route, **{"input": "hi", "max_tokens": 9, **fields}).status_code in (200, 400)


def test_bytes_that_are_not_http_get_a_400(provider):
    with socket.create_connection(("127.0.0.1", provider.port)) as client:
        client.sendall(b"\x00nonsense\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 400")


def test_the_command_line_serves_many_connections_and_its_controls():
    connections = 500
    body = b'{"model": "m", "input": "hi"}'
    request = b"POST /v1/responses HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)

    async def status_lines(port):
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(connections)]
        for _, writer in streams:
            writer.write(request)
        lines = {await reader.readline() for reader, _ in streams}
        for _, writer in streams:
            writer.close()
        return lines

    command = [sys.executable, "-m", "perf_dagster.testing", "--latency-s", "0.01", "--models", "m,n"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(base_url=process.stdout.readline().strip(), trust_env=False) as http:
                assert asyncio.run(status_lines(http.base_url.port)) == {b"HTTP/1.1 200 OK\r\n"}
                assert http.get("/_stats").json()["rebilled"] == connections - 1
                assert http.post("/_reset").json()["billed"] == 0
                assert http.post("/_configure", json={"outage": "yes"}).status_code == 400
                http.post("/_configure", json={"outage": True})
                assert http.post("/responses", content=body).status_code == 503
        finally:
            process.terminate()
    assert process.returncode == 0
