import asyncio
import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from perf_dagster.records import FilePart, Message, RequestSpec
from perf_dagster.wire import (
    ANTHROPIC_MESSAGES,
    OPENAI_CHAT,
    OPENAI_EMBEDDINGS,
    OPENAI_RESPONSES,
    Caller,
    Endpoint,
    RequestBuilder,
)

TEXT_FORMATS = [OPENAI_CHAT, OPENAI_RESPONSES, ANTHROPIC_MESSAGES]
API_FORMATS = [*TEXT_FORMATS, OPENAI_EMBEDDINGS]
NOWHERE = "http://127.0.0.1:1/v1"  # for tests that send nothing


def run(coroutine):
    """As the engine does: on a loop in a worker thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def prompt(*messages):
    return msgspec.json.encode([m if isinstance(m, Message) else Message("user", m) for m in messages])


def attach(media_type, content):
    digest = hashlib.sha256(content).hexdigest()
    return FilePart(media_type, digest), {digest: content}


def endpoint_of(provider, format=OPENAI_CHAT, **options):
    base_url = provider.anthropic_base_url if format is ANTHROPIC_MESSAGES else provider.base_url
    return Endpoint(format=format, base_url=base_url, **{"api_key": "test-key-0123", **options})


def builder(format=OPENAI_CHAT, *, base_url=NOWHERE, schema_in_prompt=False, model="m", **spec):
    endpoint = Endpoint(format=format, base_url=base_url, schema_in_prompt=schema_in_prompt)
    return RequestBuilder(endpoint, RequestSpec(model=model, **spec))


def body(builder, *messages, files=None):
    return json.loads(builder.body([prompt(*messages)], files or {}))


def call(endpoint, prompts=None, files=None, *, model="m", **spec):
    async def once():
        async with Caller(endpoint, RequestSpec(model=model, **spec), max_connections=1) as caller:
            return await caller.call(prompts or [prompt("Hello")], files or {})

    return run(once())


@contextmanager
def serve(respond, tls=None):
    """A server for what the simulated provider cannot say. `respond` writes to the handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            respond(self)

        do_POST = do_CONNECT = do_DELETE = do_GET  # fmt: skip

        def reply(self, status, content, headers=()):
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"content-length": len(content), **dict(headers)}.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(content="Yes", finish_reason="stop", message=None, **fields):
    message = {"role": "assistant", "content": content, **(message or {})}
    return {
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
        **fields,
    }
