import asyncio
import json
import time

import pytest

from perf_dagster.records import Fault, FaultKind, RequestSpec
from perf_dagster.testing import Drop, Error
from perf_dagster.wire import (
    ANTHROPIC_MESSAGES,
    OPENAI_CHAT,
    BatchCallError,
    BatchStatus,
    Endpoint,
    Found,
    batch_client,
)
from perf_dagster.wire.batches.client import PIECE_ROWS
from perf_dagster.wire.http import MAX_REPLY_BYTES
from tests.wire.support import API_FORMATS, call, completion, endpoint_of, prompt, run, serve

TOKEN, OTHER_TOKEN = "a" * 32, "b" * 32
both_apis = pytest.mark.parametrize("format", [OPENAI_CHAT, ANTHROPIC_MESSAGES])


def with_client(endpoint, scenario):
    async def enter():
        async with batch_client(endpoint, RequestSpec(model="m")) as client:
            return await scenario(client)

    return run(enter())


async def prepare(client, token=TOKEN, rows=4):
    lines = [client.line(f"{token}-{index}", prompt(f"Row {index}"), {}) for index in range(rows)]
    return await client.upload(token, lines), lines


async def submit(client, token=TOKEN, rows=4):
    return await client.create(token, *await prepare(client, token, rows))


async def ended(client, batch_id):
    while not (status := await client.status(batch_id)).ended:
        await asyncio.sleep(0.005)
    return status


async def collect(client, status):
    return {custom_id: result async for piece in client.results(status) for custom_id, result in piece}


def causes(results):
    return sorted(result.cause if isinstance(result, Fault) else "ok" for result in results.values())


@pytest.mark.parametrize("format", API_FORMATS)
def test_a_batch_gives_the_live_answers_and_leaves_nothing_behind(provider, format):
    async def scenario(client):
        file_id, lines = await prepare(client)
        status = await ended(client, await client.create(TOKEN, file_id, lines))
        assert (status.done, status.total, status.rejection) == (4, 4, None)
        results = await collect(client, status)
        await client.cancel(status.batch_id)
        for _ in range(2):
            await client.clean_up(TOKEN, file_id, status)
        with pytest.raises(BatchCallError) as raised:
            await collect(client, status)
        assert raised.value.fault.cause == "batch_not_found"
        return results

    endpoint = endpoint_of(provider, format)
    results = with_client(endpoint, scenario)
    assert (provider.stats.batch_billed, provider.stats.files) == (4, 0)
    for index in range(4):
        reply, [live] = results[f"{TOKEN}-{index}"], call(endpoint, [prompt(f"Row {index}")])
        assert (reply.content, reply.usage) == (live.content, live.usage)
        assert format.read(reply.raw) == reply


@both_apis
def test_results_come_in_pieces(provider, format):
    async def scenario(client):
        status = await ended(client, await submit(client, rows=PIECE_ROWS + 1))
        return [len(piece) async for piece in client.results(status)]

    assert with_client(endpoint_of(provider, format), scenario) == [PIECE_ROWS, 1]


@both_apis
def test_each_row_gets_its_own_error(provider, format):
    errors = [Error(400, "prompt is too long"), Error(500), Error(400, "Bad."), Error(400, "test-key-0123")]
    provider.configure(respond=lambda call: errors[int(call.prompt[-1])])

    async def scenario(client):
        return await collect(client, await ended(client, await submit(client)))

    results = with_client(endpoint_of(provider, format), scenario)
    assert causes(results) == ["bad_request", "bad_request", "context_length", "server_error"]
    assert "test-key" not in results[f"{TOKEN}-3"].message


@both_apis
@pytest.mark.parametrize("fate", ["batch_expired", "batch_cancelled"])
def test_finished_rows_outlive_their_batch(provider, format, fate):
    provider.configure(**{"batch_fate": "expire"} if fate == "batch_expired" else {"batch_hold": True})

    async def scenario(client):
        batch_id = await submit(client)
        if fate == "batch_cancelled":
            await client.cancel(batch_id)
            provider.configure(batch_hold=False)
        return await collect(client, await ended(client, batch_id))

    results = with_client(endpoint_of(provider, format), scenario)
    assert causes(results) == [fate, fate, "ok", "ok"]
    assert {result.kind for result in results.values() if isinstance(result, Fault)} == {FaultKind.PASSING}


@pytest.mark.parametrize(
    ("setting", "kind"),
    [
        ({"batch_max_queued_tokens": 1}, FaultKind.THROTTLED),
        ({"batch_fate": "reject"}, FaultKind.BAD_REQUEST),
    ],
)
def test_a_refused_batch(provider, setting, kind):
    provider.configure(**setting)

    async def scenario(client):
        return await ended(client, await submit(client))

    assert with_client(endpoint_of(provider), scenario).rejection.kind is kind


@both_apis
def test_a_batch_whose_id_was_lost_is_found_among_others(provider, format):
    async def scenario(client):
        since = time.time()
        file_id, lines = await prepare(client)
        await ended(client, await submit(client, OTHER_TOKEN))
        assert await client.find(TOKEN, file_id, 4, since, ()) == Found(None)

        provider.configure(batch_hold=True, on_batch_step={"after_create": Drop()}.get)
        with pytest.raises(BatchCallError) as raised:
            await client.create(TOKEN, file_id, lines)
        assert (raised.value.fault.kind, raised.value.status) == (FaultKind.LOST, None)
        assert provider.stats.batches_created == 2
        provider.configure(on_batch_step=None)
        for _ in range(101):  # so that ours is not on the first page
            await submit(client, OTHER_TOKEN, rows=1)
        found = await client.find(TOKEN, file_id, 4, since, ())
        assert found.undecided == (format is ANTHROPIC_MESSAGES) == (found.batch_id is None)

        provider.configure(batch_hold=False)
        while (found := await client.find(TOKEN, file_id, 4, since + 60, ())).undecided:
            await asyncio.sleep(0.005)
        assert f"{TOKEN}-0" in await collect(client, await ended(client, found.batch_id))
        assert await client.find(TOKEN, file_id, 4, since, {found.batch_id}) == Found(None)

    with_client(endpoint_of(provider, format), scenario)


def test_an_upload_whose_id_was_lost_is_cleaned_up_alone(provider):
    async def scenario(client):
        await prepare(client)
        await prepare(client, OTHER_TOKEN)
        await client.clean_up(TOKEN, None, None)

    with_client(endpoint_of(provider), scenario)
    assert provider.stats.files == 1


@both_apis
def test_another_projects_key_is_named_as_the_cause(provider, format):
    provider.configure(batch_private=True)
    batch_id = with_client(endpoint_of(provider, format), submit)
    with pytest.raises(BatchCallError, match="another project") as raised:
        with_client(
            endpoint_of(provider, format, api_key="second-key"), lambda client: client.status(batch_id)
        )
    assert (raised.value.fault.kind, raised.value.status) == (FaultKind.FATAL, 404)


def test_a_server_with_no_batch_api():
    with serve(lambda request: request.reply(404, b"")) as url, pytest.raises(BatchCallError, match="live"):
        with_client(Endpoint(format=OPENAI_CHAT, base_url=url), submit)


def line(custom_id, body=None, status_code=200, error=None):
    response = {"status_code": status_code, "body": body or completion()}
    return json.dumps({"custom_id": custom_id, "response": response, "error": error}).encode()


def download(respond, **options):
    status = BatchStatus(batch_id="b", ended=True, state="completed", done=0, total=0, result_files=("f",))
    with serve(respond) as url:
        endpoint = Endpoint(format=OPENAI_CHAT, base_url=url, **options)
        return with_client(endpoint, lambda client: collect(client, status))


def test_a_broken_line_never_loses_the_others():
    lines = [
        line("first") + b"\r",
        b"",
        b"\xff not JSON",
        b"[" * 100_000,
        line("cut")[:-30],
        line("huge", completion("x" * MAX_REPLY_BYTES)),
        line("half-character", completion("\ud83d")),
        line("no-status", status_code=None),
        line("error-in-200", {"error": {"code": "context_length_exceeded"}}),
        b'{"custom_id": "nothing", "response": null, "error": null}',
        line("last"),
    ]
    results = download(lambda request: request.reply(200, b"\n".join(lines)))
    assert {name: getattr(result, "cause", "ok") for name, result in results.items()} == {
        "first": "ok",
        "cut": "unreadable_reply",
        "huge": "reply_too_large",
        "half-character": "ok",
        "no-status": "ok",
        "error-in-200": "context_length",
        "nothing": "unreadable_reply",
        "last": "ok",
    }


@pytest.mark.parametrize("stated_length", [10_000, None])
def test_a_download_that_breaks_off_raises(stated_length):
    content = line("first") + b"\n" + line("second")[:50]
    with pytest.raises(BatchCallError) as raised:
        download(lambda request: request.reply(200, content, {"content-length": stated_length}))
    assert raised.value.fault.kind is FaultKind.LOST


def test_a_download_that_stalls_times_out():
    def stall(request):
        request.reply(200, line("first") + b"\n", {"content-length": 10_000})
        request.rfile.read()

    with pytest.raises(BatchCallError) as raised:
        download(stall, timeout_s=0.3)
    assert raised.value.fault.kind is FaultKind.TIMEOUT


def test_an_upload_ends_when_azure_has_imported_the_file(monkeypatch):
    monkeypatch.setattr("perf_dagster.wire.batches.openai.IMPORT_POLL_S", 0.001)
    states, paths = ["pending", "running", "processed"], []

    def respond(request):
        paths.append(request.path)
        request.reply(200, {"id": "file-1", "status": states.pop(0)})

    with serve(respond) as url:
        with_client(
            Endpoint(format=OPENAI_CHAT, base_url=f"{url}/openai/deployments/d?api-version=1"), prepare
        )
    assert paths == ["/openai/files?api-version=1", *["/openai/files/file-1?api-version=1"] * 2]
