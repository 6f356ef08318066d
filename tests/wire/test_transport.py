"""TLS, proxies, kept connections and forks, against servers on loopback."""

import json
import multiprocessing
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
import trustme

from perf_dagster.records import BatchError, FaultKind, RequestSpec
from perf_dagster.testing import Drop
from perf_dagster.wire import OPENAI_CHAT, Caller, Endpoint
from tests.wire.support import call, completion, endpoint_of, prompt, run, serve


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("ssl_cert_file", "ssl_cert_dir", "http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def ask(base_url, **options):
    return call(Endpoint(format=OPENAI_CHAT, base_url=base_url, **options))


def say_yes(request):
    request.reply(200, completion())


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def serve_tls(authority, host="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    return serve(say_yes, tls=context)


def test_a_private_authority_is_trusted_once_ssl_cert_file_names_it(authority, tmp_path, monkeypatch):
    with serve_tls(authority) as url:
        fault = ask(url)
        assert (fault.kind, fault.cause) == (FaultKind.FATAL, "bad_certificate")
        assert "set SSL_CERT_FILE" in fault.message
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert ask(url)[0].content == "Yes"


def test_ssl_cert_dir(authority, tmp_path, monkeypatch):
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    with serve_tls(authority) as url:
        assert ask(url)[0].content == "Yes"


@pytest.mark.parametrize("is_authority", ["TRUE", "FALSE"])
def test_a_self_signed_certificate(tmp_path, monkeypatch, is_authority):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem "
        "-out own.pem -subj /CN=llm -addext subjectAltName=IP:127.0.0.1 "
        f"-addext basicConstraints=critical,CA:{is_authority}"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    with serve(say_yes, tls=context) as url:
        assert ask(url)[0].content == "Yes"


def test_the_error_does_not_advise_a_setting_that_is_set(authority, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve_tls(authority, "another.invalid") as url:
        fault = ask(url)
    assert fault.cause == "bad_certificate"
    assert "SSL_CERT_FILE is set" in fault.message


@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_an_unreadable_ssl_cert_file_is_named(tmp_path, monkeypatch, content):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve(say_yes) as url, pytest.raises(BatchError, match=r"SSL_CERT_FILE names .*ca\.pem"):
        ask(url.replace("http:", "https:"))


def test_a_handshake_that_never_ends_cannot_have_been_billed():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        fault = ask(f"https://127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.6)
    assert fault.kind is FaultKind.UNREACHABLE


@contextmanager
def tunnel_to(url):
    """A proxy that wants a login, and sends every tunnel to the test's own server."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)

    def connect(request):
        if request.headers.get("proxy-authorization") != "Basic bWU6aHVzaA==":
            return request.reply(407, b"")
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as server:
            request.reply(200, b"", {"content-length": None})
            threading.Thread(target=copy, args=(request.connection, server), daemon=True).start()
            return copy(server, request.connection)

    with serve(connect) as proxy:
        yield proxy


def test_https_through_a_proxy_with_a_login(authority, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve_tls(authority, "llm.invalid") as url, tunnel_to(url) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        assert ask("https://llm.invalid/v1").cause == "proxy_auth"
        monkeypatch.setenv("HTTPS_PROXY", proxy.replace("//", "//me:hush@"))
        assert ask("https://llm.invalid/v1")[0].content == "Yes"


def test_a_proxy_that_is_no_url_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://me:hush@no such host")
    with pytest.raises(BatchError, match="HTTP_PROXY") as raised:
        Caller(
            Endpoint(format=OPENAI_CHAT, base_url="http://llm.invalid"),
            RequestSpec(model="m"),
            max_connections=1,
        )
    assert "hush" not in str(raised.value)


def test_a_request_lost_on_a_kept_connection_is_not_sent_again(provider):
    provider.configure(respond=lambda call: Drop() if "second" in json.dumps(call.body) else None)

    async def twice():
        async with Caller(endpoint_of(provider), RequestSpec(model="m"), max_connections=1) as caller:
            return [await caller.call([prompt(text)], {}) for text in ("first", "second")]

    assert run(twice())[1].kind is FaultKind.LOST
    assert provider.stats.requests == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_after_a_call_can_call():
    with serve(say_yes) as url:
        ask(url)
        forking = multiprocessing.get_context("fork")
        answers = forking.Queue()
        child = forking.Process(target=lambda: answers.put(ask(url)[0].content), daemon=True)
        child.start()
        assert answers.get(timeout=30) == "Yes"
        child.join(30)
    assert child.exitcode == 0
