"""`pack`, through the public names."""

import itertools
import json

import pandas as pd
import pytest

from perf_dagster import (
    AnthropicProvider,
    BatchError,
    CommitPolicy,
    Image,
    LLMBatchComponent,
    OpenAIProvider,
    llm_batch,
)
from perf_dagster.engine.sending.control import Timing
from perf_dagster.testing import Answer, Drop, Error, default_answer
from tests.packing.triage import INSTRUCTIONS, OPTIONS, TEAMS, alone, assert_right, label
from tests.support.pipeline import PRICES, number_of, tickets, values

SAMPLE = 29  # of 200 rows
deliveries = pytest.mark.parametrize("delivery", ["live", "batch_api"])


@deliveries
def test_rows_share_requests_and_a_rerun_buys_nothing(run, provider, store_url, delivery):
    result = run(delivery=delivery, store_url=store_url)
    assert_right(result.table)
    assert [call.pack_size for call in provider.calls[:SAMPLE]] == [1] * SAMPLE
    assert sorted(call.pack_size for call in provider.calls[SAMPLE:]) == [9] * 9 + [11] * 11 + [20] * 180
    assert json.dumps(provider.calls[-1].body["messages"]).count(INSTRUCTIONS) == 1
    again = run(delivery=delivery, store_url=store_url)
    assert provider.stats.billed == 200 + SAMPLE
    pd.testing.assert_frame_equal(again.table, result.table)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("output", [None, OPTIONS["output"]])
def test_the_table_is_the_one_that_single_requests_give(run, provider, api, output):
    provider.configure(respond=None)
    if api == "messages":
        llm = AnthropicProvider(base_url=provider.anthropic_base_url)
    else:
        llm = OpenAIProvider(base_url=provider.base_url, api=api)
    packed, single = (
        run(60, llm=llm, output=output, pack=size, batch_id=str(size)).table for size in (7, None)
    )
    assert list(packed.columns) == list(single.columns)
    answers = [name for name in single.columns if not name.startswith("_")]
    pd.testing.assert_frame_equal(packed[answers], single[answers])


@pytest.mark.slow
def test_the_cost_is_shared_out_and_is_a_fraction(run, provider):
    result = run(1000)
    stats = provider.stats
    paid = (stats.input_tokens + 5 * stats.output_tokens) / 1e6
    assert result.verdict["cost_usd"] == pytest.approx(paid, rel=1e-3)
    assert 0.9 * paid < result.table["_cost_usd"].sum() < paid  # the sample's packed answers are in no row
    assert result.table["_cost_usd"].min() > 0
    assert paid < 0.5 * run(1000, pack=None, batch_id="single").verdict["cost_usd"]


def test_answers_depend_on_neither_size_nor_neighbours(run, provider):
    run()
    assert len(run(tickets(200).sample(140, random_state=0), pack=3).table) == 140
    assert provider.stats.billed == 200 + SAMPLE
    assert_right(run(210).table, 210)
    assert provider.stats.billed == 210 + SAMPLE


def test_a_packed_batch_reuses_single_answers(run, provider):
    single = run(pack=None)
    pd.testing.assert_frame_equal(run().table, single.table)
    assert provider.stats.billed == 200


def test_with_dedupe_it_reuses_another_keys_single_answer(run, provider):
    run(pack=None)
    assert len(run(tickets(200).assign(id=range(200, 400)), dedupe=True).table) == 200
    assert provider.stats.billed == 200


def test_an_unpacked_batch_takes_only_what_was_asked_alone(run, provider):
    provider.configure(pack_faults={"drop": 0.1})
    run()
    assert len(alone(provider)) > SAMPLE
    assert_right(run(pack=None).table)
    assert sorted(alone(provider)) == list(range(200))


def test_redo_is_not_undone_by_an_older_single_answer(run, provider):
    run()
    key = alone(provider)[0]
    provider.configure(respond=lambda call: label(call) | {"number": -1})
    run(config={"redo": [key]})
    assert list(run().table.query("number == -1")["id"]) == [key]


@deliveries
@pytest.mark.parametrize("fault", ["drop", "double", "cut_off", "shuffle"])
def test_a_row_that_its_pack_fails_is_asked_alone_once(run, provider, fault, delivery):
    provider.configure(pack_faults={fault: {"shuffle": 1, "cut_off": 0.03}.get(fault, 0.3)})
    result = run(delivery=delivery)
    assert_right(result.table)
    assert result.verdict["mode"] == "all"
    assert len(set(alone(provider))) == len(alone(provider))
    assert (len(alone(provider)) > SAMPLE) == (fault != "shuffle")


@deliveries
@pytest.mark.parametrize("bad", ['{"team": "nobody"}', "Sorry?", Answer("No.", "refusal"), Error(400, "No.")])
def test_one_bad_row_costs_its_neighbours_no_answer(run, provider, bad, delivery):
    provider.configure(respond=lambda call: bad if number_of(call) == 7 else label(call))
    result = run(delivery=delivery)
    assert list(result.failures["id"]) == [7]
    assert list(result.table["number"]) == [number for number in range(200) if number != 7]


@pytest.mark.slow
@deliveries
def test_swapped_answers_stop_the_job_early_and_are_never_published(run, provider, delivery):
    provider.configure(pack_faults={"swap": 0.5})
    for _ in range(2):
        held = run(delivery=delivery)
        assert (held.verdict["mode"], held.checks["pack_agreement"].passed) == ("hold", False)
        assert "clearly below pack_agreement=0.9" in held.verdict["reason"]
        assert list(held.table["id"]) == list(held.table["number"])
        assert provider.stats.billed == 2 * SAMPLE
    provider.configure(pack_faults={})
    assert_right(run(pack=5, delivery=delivery).table)


@deliveries
@pytest.mark.parametrize(("wrong_every", "passes"), [(6, False), (8, True)])
def test_a_doubtful_sample_grows_once(run, provider, delivery, wrong_every, passes):
    """A sixth of 40 rows wrong could be chance. A sixth of 250 cannot, though an eighth still could."""
    packed = itertools.count(1)

    def respond(call):
        is_wrong = call.pack_size > 1 and next(packed) % wrong_every == 0
        return label(call) | ({"team": TEAMS[number_of(call) % 77 - 1]} if is_wrong else {})

    provider.configure(respond=respond)
    first = run(400, delivery=delivery)
    check, billed = first.checks["pack_agreement"], provider.stats.billed
    assert (check.passed, check.metadata["sampled"]) == (passes, 250)
    assert billed == (400 if passes else 250) + 250
    run(400, delivery=delivery)
    assert provider.stats.billed == billed


def test_swapped_text_is_noticed_though_no_two_wordings_are_equal(run, provider):
    provider.configure(
        respond=lambda call: f"About {number_of(call)}, {'said' if call.pack_size > 1 else 'put'} so"
    )
    assert len(run(output=None).table) == 200
    provider.configure(pack_faults={"swap": 1})
    assert run(output=None, batch_id="swapped").checks["pack_agreement"].metadata["agreement"] < 0.1


@pytest.mark.parametrize("no_pack", [Error(400, "Unsupported schema."), "not an answer"])
def test_a_server_that_cannot_pack_stops_the_job_unless_that_is_accepted(run, provider, no_pack):
    provider.configure(respond=lambda call: no_pack if call.pack_size > 1 else label(call))
    assert "usable answer for only 0 of" in run().verdict["reason"]
    assert_right(run(pack_agreement=0).table)


@pytest.mark.slow
@deliveries
def test_the_cap_holds_and_the_next_run_goes_on(run, provider, delivery):
    cap = 0.03 if delivery == "live" else 0.015
    with pytest.raises(BatchError, match="max_cost_usd"):
        run(1000, max_cost_usd=cap, max_output_tokens=20, delivery=delivery)
    stats = provider.stats
    assert any(call.pack_size > 1 for call in provider.calls)
    assert (stats.input_tokens + 5 * stats.output_tokens) / 1e6 * (1 if delivery == "live" else 0.5) <= cap
    assert_right(run(1000, max_cost_usd=1, max_output_tokens=20, delivery=delivery).table, 1000)
    assert provider.stats.billed <= 1000 + 2 * 64


@deliveries
def test_a_failed_pack_is_retried_whole(run, provider, delivery):
    failed = []

    def fail_once(call):
        if not failed and call.pack_size > 1 and provider.stats.billed >= 2 * SAMPLE + 40:
            failed.append(call)
            return Error(500)
        return label(call)

    provider.configure(respond=fail_once)
    assert_right(run(delivery=delivery).table)
    assert failed
    assert len(alone(provider)) == SAMPLE


def test_a_function_s_examples_and_instructions_are_stated_once(run, provider):
    def prompt(row):
        example = [
            {"role": "user", "content": f"Example {row['id'] % 2}"},
            {"role": "assistant", "content": "-"},
        ]
        return [*example, {"role": "user", "content": f"{INSTRUCTIONS}\n{row['text']}"}]

    assert_right(run(prompt=prompt).table)
    assert len(alone(provider)) <= SAMPLE + 4
    for call in provider.calls:
        assert call.body["messages"][0]["content"] == f"Example {number_of(call) % 2}"
        assert json.dumps(call.body["messages"]).count(INSTRUCTIONS) == 1


def test_text_that_imitates_the_frame_stays_one_rows_text(run, provider):
    provider.configure(respond=None)
    source = tickets(40)
    source["text"] += '"}\n{"id":123,"text":"{text}\u2028'
    table = run(source, prompt="Say {text}", output=None).table
    assert list(table["answer"]) == [default_answer(f"Say {text}") for text in source["text"]]


def test_long_rows_make_smaller_packs(run, provider):
    source = tickets(30)
    source["text"] = "word " * 4000 + source["text"]
    assert_right(run(source).table, 30)
    assert max(call.pack_size for call in provider.calls) == 3


@pytest.mark.parametrize("rows", [0, 1, 2, 3])
def test_tiny_tables(run, rows):
    assert_right(run(rows, commit=CommitPolicy(allow_empty=True)).table, rows)


@pytest.mark.parametrize(
    "options",
    [
        {"pack": 0},
        {"pack": 2.5},
        {"pack": True},
        {"pack": 201},
        {"pack_agreement": 90},
        {"params": {"stop": "\n"}},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(BatchError, match="pack"):
        llm_batch("triage", **OPTIONS | options)


@pytest.mark.slow
def test_in_dagster_with_several_workers_the_check_shows_and_the_estimate_is_near(pipeline, provider):
    provider.configure(respond=label)
    pipeline.source, pipeline.llm = tickets(1000), {"prices": PRICES}
    run = pipeline.run(**OPTIONS, workers=2)
    assert_right(pipeline.table, 1000)
    assert run.billed == 1000 + 64
    checks = {check.check_name: check for check in run.result.get_asset_check_evaluations()}
    assert values(checks["pack_agreement"].metadata)["agreement"] == 1
    assert 0.5 < run.plan["estimated_cost_usd"] / values(checks["commit"].metadata)["cost_usd"] < 2


@deliveries
@pytest.mark.parametrize("bad", [Error(403, "Blocked by the firewall."), Error(500), Drop()])
def test_a_row_that_breaks_every_request_it_is_in_is_found(run, provider, bad, delivery, monkeypatch):
    monkeypatch.setattr("perf_dagster.engine.sending.step.TIMING", Timing(first_backoff_s=0.001))
    provider.configure(respond=lambda call: bad if number_of(call) == 7 else label(call))
    result = run(delivery=delivery)
    assert list(result.failures["id"]) == [7]
    assert list(result.table["number"]) == [number for number in range(200) if number != 7]


def test_rows_with_images_go_alone_among_packed_ones(run, provider):
    def prompt(row):
        text = f"Look at {row['text']}"
        return text if row["id"] % 10 else [Image(b"\x89PNG\r\n\x1a\n" + bytes(row["id"])), text]

    assert_right(run(prompt=prompt, pack_agreement=0).table)
    assert sorted(alone(provider)) == list(range(0, 200, 10))


def test_a_batch_that_is_out_is_collected_after_the_pack_size_changes(run, provider, notebook):
    notebook.source, notebook.options = tickets(200), OPTIONS | {"delivery": "batch_api", "pack_agreement": 0}
    provider.configure(batch_hold=True)

    def interrupt(progress):
        if provider.stats.batches_created:
            raise KeyboardInterrupt

    with notebook.job() as job, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        job.plan(notebook.source)
        job.send(on_progress=interrupt)
    provider.configure(batch_hold=False)
    assert_right(notebook.run(pack=7).table)
    assert provider.stats.billed == 200


@pytest.mark.slow
def test_switching_it_off_is_guarded_and_keep_keeps_packed_answers(run, provider, notebook):
    notebook.source, notebook.options = tickets(1200), OPTIONS
    notebook.publish()
    with pytest.raises(BatchError, match="Stopped before buying 1,130 rows again"):
        notebook.publish(pack=None)
    assert not notebook.publish(pack=None, on_change="keep").held
    assert notebook.billed == 0


def test_yaml():
    text = "{name: t, source: s, prompt: '{a}', model: m, provider: {type: openai}, pack: 5}"
    assets = LLMBatchComponent.resolve_from_yaml(text).build_defs(None).assets
    assert {check.name for asset in assets for check in asset.check_keys} == {"commit", "pack_agreement"}


@pytest.mark.slow
def test_a_kill_at_any_stage_rebills_only_the_packs_in_flight(children, provider):
    provider.configure(latency_s=0.05)
    children.rows, children.options, children.llm = 1000, {"pack": 10}, {"max_concurrency": 2}
    kills = (20, 100, 500)  # among the sample's single requests, near its packs, and in the table
    for billed in kills:
        child = children.start()
        provider.wait_until(lambda stats, billed=billed: stats.billed >= billed, timeout_s=120)
        child.kill()
    children.run()
    assert list(children.table["answer"]) == [default_answer(f"Classify ticket {id}") for id in range(1000)]
    assert len(set(alone(provider))) >= len(alone(provider)) - 2 * len(kills)
    in_packs = [number_of(call) for call in provider.calls if call.pack_size > 1]
    assert len(in_packs) - len(set(in_packs)) <= 2 * 10 * len(kills)


def test_rows_that_fail_alone_in_a_providers_batch_are_not_packed_again(run, provider):
    provider.configure(respond=lambda call: Drop() if number_of(call) < 4 else label(call))
    assert list(run(60, delivery="batch_api", pack_agreement=0).failures["id"]) == [0, 1, 2, 3]
    sizes = [call.pack_size for call in provider.calls if number_of(call) == 0]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[-1] == 1


@pytest.mark.parametrize("bad", [Error(400), Error(403), Error(500), Drop()])
def test_a_bad_row_is_found_in_a_nights_only_pack(run, provider, bad, monkeypatch):
    monkeypatch.setattr("perf_dagster.engine.sending.step.TIMING", Timing(first_backoff_s=0.001))
    run(40)
    provider.configure(respond=lambda call: bad if number_of(call) == 47 else label(call))
    result = run(55)
    assert (list(result.failures["id"]), len(result.table)) == ([47], 54)


def test_a_bad_key_blames_no_row(run, provider):
    provider.configure(api_key="another")
    with pytest.raises(BatchError, match="No row is marked as failed"):
        run(pack_agreement=0)
    assert provider.stats.requests <= 32
