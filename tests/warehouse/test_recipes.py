"""docs/recipes.md, run as it is written."""

import os
import re
import subprocess
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
import yaml

from perf_dagster import BatchResource, OpenAIProvider
from tests.support.pipeline import QUIET, tickets
from tests.support.programs import require_program
from tests.warehouse.databases import Warehouse

ROOT = Path(__file__).parents[2]
PROFILE = "shop: {target: dev, outputs: {dev: {type: duckdb, path: ../warehouse.duckdb}}}"


def block(heading, language):
    section = (ROOT / "docs" / "recipes.md").read_text().partition(f"## {heading}")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


@pytest.fixture
def run(provider, tmp_path, monkeypatch):
    """Runs a recipe's code in an empty folder, and returns how many rows were billed."""
    monkeypatch.chdir(tmp_path)

    def run(code, config=None):
        names, before = {"resources": {}}, provider.stats.billed
        exec(code, names)
        resources = {"llm": OpenAIProvider(base_url=provider.base_url), "batch": BatchResource()}
        dg.materialize(
            names["assets"], resources=resources | names["resources"], run_config=QUIET | (config or {})
        )
        return provider.stats.billed - before

    return run


@pytest.mark.slow
def test_after_a_dbt_model(run, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([*os.get_exec_path(), str(ROOT / ".venv-dbt" / "bin")]))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("DBT_SEND_ANONYMOUS_USAGE_STATS", "false")
    dbt = require_program("dbt", package="make, and run make test-slow")
    Path("shop/models").mkdir(parents=True)
    Path("shop/dbt_project.yml").write_text("{name: shop, profile: shop}")
    Path("shop/profiles.yml").write_text(PROFILE)
    Path("shop/models/open_tickets.sql").write_text(block("After a dbt model", "sql"))
    warehouse = Warehouse("duckdb:///warehouse.duckdb")
    warehouse(
        "create schema raw; create table raw.tickets as "
        "select range as id, 'Help' as subject, 'No. ' || id as body, "
        "if(id = 0, 'closed', 'open') as status, date '2020-01-01' + id::int as updated_at from range(4)"
    )
    subprocess.run([dbt, "parse"], cwd="shop", check=True)

    code = block("After a dbt model", "python")
    assert run(code) == 3
    warehouse("insert into raw.tickets values (4, 'Refund', 'Please', 'open', '2020-02-01')")
    assert run(code) == 1
    assert warehouse("select list(id order by id), count(team) from analytics.triage") == [([1, 2, 3, 4], 4)]


@pytest.mark.slow
def test_a_model_is_retired(run):
    code = block("A model is retired", "python")
    tickets(5).to_csv("tickets.csv")
    assert run(code.replace('"new-model"', '"old-model"').replace('on_change="keep",', "")) == 5
    tickets(6).to_csv("tickets.csv")
    assert run(code) == 1
    assert pd.read_parquet("summaries.parquet")["_model"].tolist() == ["old-model"] * 5 + ["new-model"]
    assert run(code, yaml.safe_load(block("A model is retired", "yaml"))) == 5
    assert set(pd.read_parquet("summaries.parquet")["_model"]) == {"new-model"}


@pytest.mark.slow
def test_long_documents(run):
    code = block("Long documents", "python")
    clauses = [f"Clause {number}. " * 600 for number in range(4)]
    Path("contracts").mkdir()
    Path("contracts/lease.txt").write_text("\n\n".join(clauses[1:]))
    Path("contracts/loan.txt").write_text("Pay it back.")
    assert run(code) == 4 + 2
    Path("contracts/lease.txt").write_text("\n\n".join(clauses))
    assert run(code) == 1 + 1
