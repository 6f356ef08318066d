"""What Dagster shows of a batch can be judged, adds up, and hides nothing in silence."""

import re
from typing import Literal

import pytest
from pydantic import BaseModel

from perf_dagster import CommitPolicy
from perf_dagster.testing import Answer, Error
from tests.support.pipeline import number_of, tickets, values

ONE_BUCKET = ("001", "001")


class Triage(BaseModel):
    team: Literal["billing", "bug"]
    urgent: bool


def cells(markdown):
    lines = [line for line in markdown.replace("\\", "").splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def events(pipeline, run):
    return "\n".join(str(entry) for entry in pipeline.instance.all_logs(run.result.run_id))


@pytest.mark.slow
def test_a_bucket_shows_each_input_beside_its_answer_or_failure_and_says_how_many_more(pipeline, provider):
    pipeline.source = tickets(120).rename(columns={"id": "ticket_id"})
    provider.configure(
        respond=lambda call: Answer("No.", finish="refusal") if number_of(call) > 100 else call.prompt
    )
    pipeline.run("plan", key="ticket_id")
    [bucket] = pipeline.run("buckets", buckets=ONE_BUCKET, key="ticket_id").buckets.values()
    answers, failures = cells(bucket["answers"]), cells(bucket["failures"])
    assert f"10 of {bucket['rows'] - bucket['failed']} shown" in bucket["answers"]
    assert "perf-dagster export triage" in bucket["answers"]
    assert all(row["answer"] == f"Classify {row['text']}" for row in answers)
    assert all(row["text"] == f"ticket {row['ticket_id']}" for row in answers + failures)
    assert len(failures) == bucket["failed"] > 0


def test_a_hold_says_how_many_failures_it_shows(pipeline, provider):
    pipeline.source = tickets(200)
    provider.configure(respond=lambda call: Answer("No.", finish="refusal") if number_of(call) < 60 else None)
    run = pipeline.run()
    shown = run.check["failures_by_cause"]
    assert "3 of 60 shown" in shown
    assert "perf-dagster failures triage" in shown
    assert all(row["text"] == f"ticket {row['id']}" for row in cells(shown))
    assert "10 of 60 shown" in values(run.materializations("triage_failures")[0].metadata)["preview"]


def test_the_log_and_the_check_tell_bought_rows_from_reused_ones(pipeline):
    sample = pipeline.run(["plan", "buckets"], buckets=ONE_BUCKET).billed
    run = pipeline.run(["buckets", "gate"])
    assert (run.check["bought"], run.check["reused"]) == (20 - sample, sample)
    said = f"{20 - sample} bought, {sample} reused"
    assert said in run.evaluation.description
    logged = [entry.user_message for entry in pipeline.instance.all_logs(run.result.run_id)]
    assert f"{said}." in logged


@pytest.mark.parametrize("buckets", [4, 40])
def test_the_buckets_add_up_to_the_check_on_every_night(pipeline, provider, buckets):
    replies = {1: Error(400, "prompt is too long"), 2: Answer("No.", finish="refusal")}
    provider.configure(respond=lambda call: replies.get(number_of(call)))
    pipeline.source.loc[4, "text"] = " "
    for _ in range(2):
        pipeline.options["buckets"] = buckets
        run = pipeline.run(commit=CommitPolicy(max_failure_rate=0.5))
        assert sum(bucket["failed"] for bucket in run.buckets.values()) == 20 - run.check["ok"] == 3


@pytest.mark.parametrize("output", [None, Triage])
def test_the_first_estimate_is_called_a_guess_and_its_range_holds_the_bill(pipeline, output):
    run = pipeline.run(output=output)
    low, likely, high = (run.plan[f"estimated_cost{end}_usd"] for end in ("_low", "", "_high"))
    assert low <= run.check["cost_usd"] <= high
    assert output is None or likely < 2 * run.check["cost_usd"]
    assert re.search(r"Estimated cost: \$[\d.]+ to \$[\d.]+, by a guess", events(pipeline, run))


def test_costs_are_written_as_a_person_would(pipeline):
    pipeline.llm["prices"] = {"model": {"input_mtok": 0.15, "output_mtok": 0.6}}
    run = pipeline.run()
    shown = [values(run.materializations("triage")[0].metadata)["preview"], run.buckets["001"]["answers"]]
    costs = [row["_cost_usd"] for table in shown for row in cells(table)]
    assert all(re.fullmatch(r"0\.0000\d{1,4}", cost) for cost in costs), costs
    assert re.search(r"\$0\.000[1-9]\d* spent", events(pipeline, run))
    assert all(cost == round(cost, 12) for cost in pipeline.table["_cost_usd"])


def test_without_previews_no_rows_text_reaches_the_event_log(pipeline, provider, capsys):
    pipeline.options |= {"previews": False, "key": "email", "keep": True, "commit": CommitPolicy(0.5)}
    pipeline.source = tickets(20).assign(
        email=lambda t: "private-" + t["id"].astype(str), text=lambda t: "private " + t["text"]
    )
    provider.configure(
        respond=lambda call: Error(400, f"too long: {call.prompt}") if number_of(call) == 3 else call.prompt
    )
    published = pipeline.run()
    pipeline.source["email"] = "private-0"
    stopped = pipeline.run()
    assert (published.check["ok"], stopped.success) == (19, False)
    assert "private" not in events(pipeline, published) + events(pipeline, stopped)
    assert "must be unique" in capsys.readouterr().err


def test_a_row_that_is_asked_twice_is_bought_once_in_the_buckets_as_in_the_check(pipeline, provider):
    provider.configure(respond=lambda call: "" if number_of(call) < 3 and call.attempt == 1 else None)
    run = pipeline.run()
    assert run.billed == 23
    assert sum(bucket["bought"] for bucket in run.buckets.values()) == run.check["bought"] == 20


def test_a_rate_is_rounded_and_a_cut_input_is_marked(pipeline, provider):
    pipeline.source = tickets(3).assign(text=["long " * 100, "wide" + " " * 300 + "end", "short"])
    provider.configure(
        respond=lambda call: None if "short" in call.prompt else Answer("No", finish="refusal")
    )
    run = pipeline.run()
    assert run.check["failure_rate"] == 0.6667
    assert [row["text"][-1] for row in cells(run.check["failures_by_cause"])] == ["…", "…"]
