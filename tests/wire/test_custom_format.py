"""The manual's example of a new provider works."""

import re
from pathlib import Path

import pytest

from perf_dagster.records import BatchError, FaultKind, Finish, RequestSpec, Usage
from perf_dagster.wire import Endpoint, batch_client
from tests.wire.support import NOWHERE, body, builder, call, serve


@pytest.fixture(scope="module")
def acme():
    manual = (Path(__file__).parents[2] / "docs" / "providers.md").read_text()
    [example] = [code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "(WireFormat)" in code]
    names = {}
    exec(example, names)
    return names["AcmeFormat"]()


def test_its_body(acme):
    sent = body(builder(acme, system="Be brief.", max_output_tokens=9, params={"seed": 1}), "Hi")
    assert sent == {"model": "m", "seed": 1, "max_new_tokens": 9, "prompt": "Be brief.\n\nHi"}


def test_its_reply(acme):
    def respond(request):
        text = f"{request.path} {request.headers['x-acme-key']}"
        request.reply(200, {"text": text, "truncated": True, "tokens_in": 3, "tokens_out": 2})

    with serve(respond) as url:
        [reply] = call(Endpoint(format=acme, base_url=url, api_key="key"))
    assert (reply.content, reply.finish, reply.usage) == ("/generate key", Finish.CUT_OFF, Usage(3, 2))


@pytest.mark.parametrize(("status", "kind"), [(200, FaultKind.LOST), (429, FaultKind.THROTTLED)])
def test_its_faults(acme, status, kind):
    with serve(lambda request: request.reply(status, {})) as url:
        assert call(Endpoint(format=acme, base_url=url)).kind is kind


def test_it_has_no_batch_api(acme):
    with pytest.raises(BatchError, match="no Batch API"):
        batch_client(Endpoint(format=acme, base_url=NOWHERE), RequestSpec(model="m"))
