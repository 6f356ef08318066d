import base64
import json

import pytest

from perf_dagster import Image, Pdf
from tests.inputs.reading import PDF, PNG


def sent(call, content):
    return base64.b64encode(content).decode() in json.dumps(call.body)


def attach(row):
    return [row["text"], (Pdf if row["id"] == 1 else Image)(row["file"])]


@pytest.fixture
def files(pipeline, tmp_path):
    paths = [tmp_path / name for name in ("a.png", "b.pdf", "c.png")]
    for path, content in zip(paths, [PNG, PDF, PNG + b"more"], strict=True):
        path.write_bytes(content)
    pipeline.source["file"] = paths
    pipeline.options["prompt"] = attach
    return paths


def test_files_reach_the_provider(pipeline, provider, files, api):
    assert pipeline.run().billed == 3
    calls = sorted(provider.calls, key=lambda call: call.prompt)
    assert all(sent(call, path.read_bytes()) for call, path in zip(calls, files, strict=True))


@pytest.mark.slow
def test_only_changed_content_is_bought_again(pipeline, files, tmp_path):
    pipeline.run()
    pipeline.source["file"] = [files[0].rename(tmp_path / "moved"), PDF, str(files[2])]
    moved = pipeline.run()
    assert (moved.sent, moved.check["ok"]) == (0, 3)
    files[2].write_bytes(PNG + b"retouched")
    assert pipeline.run().billed == 1


def test_buckets_need_only_the_store_for_bytes(pipeline, provider):
    pipeline.source["file"] = [PNG, PDF, PNG]
    pipeline.run("plan", prompt=attach)
    pipeline.source = None
    assert pipeline.run(["buckets", "gate"], prompt=attach).check["ok"] == 3
    assert sum(sent(call, PNG) for call in provider.calls) == 2


def test_a_file_that_changed_since_the_plan_is_sent_as_it_was_planned(pipeline, provider, files):
    pipeline.run("plan")
    files[0].write_bytes(PNG + b"retouched")
    assert pipeline.run(["buckets", "gate"]).billed == 3
    assert not any(sent(call, PNG + b"retouched") for call in provider.calls)
    assert pipeline.run().billed == 1


def test_links_are_left_for_the_provider_to_fetch(pipeline, provider, api):
    links = [f"{provider.base_url}/{name}" for name in ("a.png", "b.pdf", "c.png")]
    pipeline.source["file"] = links
    pipeline.run(prompt=attach)
    bodies = json.dumps([call.body for call in provider.calls])
    assert [link in bodies for link in links] == [True, api != "chat", True]
    assert ["cannot fetch a PDF" in text for text in pipeline.failures["message"]] == [True] * (api == "chat")
