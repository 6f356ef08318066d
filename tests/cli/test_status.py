import csv
import json
import subprocess
import sys
from typing import Literal

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from perf_dagster import Distill
from perf_dagster.cli.terminal import printable
from perf_dagster.testing import Answer, Error
from tests.support.pipeline import number_of, tickets

COMMANDS = [
    ["status"],
    ["failures", "triage"],
    ["export", "triage", "out.csv"],
    ["prune", "triage"],
    ["spend"],
    ["forget", "triage", "--key", "1"],
]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_missing_store_is_not_created(cli, tmp_path, command):
    assert "There is no store" in cli(*command, fails=True)
    assert not (tmp_path / "store").exists()


def test_an_empty_database_is_left_empty(cli, postgres_url):
    assert "There is no store" in cli("status", "--store-url", postgres_url, fails=True)
    with psycopg.connect(postgres_url) as connection:
        assert not connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchall()


def test_a_malformed_url_is_not_repeated(cli):
    output = cli("status", "--store-url", "user:hunter2", fails=True)
    assert "must look like" in output
    assert "hunter2" not in output


def test_an_unknown_batch_is_not_created(cli, pipeline):
    pipeline.run("plan")
    assert "It has: triage." in cli("status", "traige", fails=True)
    assert "traige" not in cli("status")


def test_status_follows_a_batch_from_plan_to_hold(cli, pipeline, provider, store_url):
    pipeline.store_url = store_url
    pipeline.run("plan")
    assert "20 rows, 0 answered; not published\n    No verdict yet." in cli("status")
    assert "no verdict yet" in cli("failures", "triage", fails=True)

    provider.configure(respond=lambda call: Answer("fine", input_tokens=1000, output_tokens=200))
    pipeline.run()
    output = cli("status")
    assert "20 stored answers; $0.04 spent" in output
    assert "20 rows, 20 answered; published" in output

    pipeline.source = tickets(21)
    provider.configure(respond=lambda call: Error(400, "No."))
    pipeline.run()
    output = cli("status", "triage")
    assert "21 rows, 20 answered; not published, but an earlier plan is" in output
    assert "UTC): hold: " in output


def test_failures_are_grouped_with_a_remedy_and_cannot_command_the_terminal(
    cli, pipeline, provider, tmp_path
):
    refusal = Answer("\x1b]0;title\x07\x9b2J\u202e", finish="refusal")
    provider.configure(respond=lambda call: refusal if number_of(call) in (3, 7) else None)
    pipeline.run()

    output = cli("failures", "triage")
    assert "2 quarantined: refused\n  3: The model refused. \\x1b]0;title\\x07\\x9b2J\\u202e\n  7: " in output
    assert "What to do: " in output

    cli("failures", "triage", "--output", tmp_path / "failed.csv")
    with (tmp_path / "failed.csv").open(encoding="utf-8-sig") as file:
        assert [(row["id"], row["cause"]) for row in csv.DictReader(file)] == [
            ("3", "refused"),
            ("7", "refused"),
        ]


class Team(BaseModel):
    team: Literal["billing", "bug"]


@pytest.mark.through_dagster
def test_distilled_and_corrected_rows_count_as_answered(cli, pipeline, provider):
    provider.configure(respond=lambda call: {"team": "bug" if "crash" in call.prompt else "billing"})
    pipeline.source = tickets(1500).assign(text=lambda rows: ["crash ", "refund "] * 750 + rows["text"])
    corrections = tickets(1)[["id"]].assign(team="billing")
    run = pipeline.run(output=Team, distill=Distill(agreement=0.9), corrections=corrections)
    assert run.billed < 1400
    assert "1,500 rows, 1,500 answered; published" in cli("status")


def test_status_as_json(cli, pipeline, provider):
    provider.configure(respond=lambda call: Answer("fine", input_tokens=1000, output_tokens=200))
    check = pipeline.run().check
    [status] = json.loads(cli("status", "--json"))
    [plan] = status.pop("plans")
    assert status == {
        "batch": "triage",
        "stored_answers": 20,
        "spent_usd": 0.04,
        "unknown_cost": 0,
        "provider_batches": [],
    }
    assert (plan["rows"], plan["answered"], plan["published"], plan["partition"]) == (20, 20, True, None)
    assert [plan["verdict"][name] for name in ("mode", "ok")] == [check["mode"], check["ok"]]


@pytest.mark.slow
def test_the_command_line_starts_without_dagster(pipeline):
    pipeline.run()
    script = (
        "import sys; from perf_dagster.cli import main; main(standalone_mode=False); "
        "assert 'dagster' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "status", "--store-url", pipeline.store_url]
    assert "20 stored answers" in subprocess.check_output(command, text=True)


@given(st.text())
def test_only_printable_text_is_printed(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()


def test_a_reason_of_several_lines_is_printed_as_lines(notebook, provider, cli):
    provider.configure(
        respond=lambda call: Error(400, "prompt is too long") if number_of(call) == 3 else None
    )
    first, second, *_ = notebook.run().verdict["reason"].split("\n")
    for command in ("status", "failures"):
        lines = [line.strip() for line in cli(command, "triage").splitlines()]
        assert any(line.endswith(first) for line in lines)
        assert second in lines
