"""The component through the `dg` command, in a new project."""

import json

import pytest
import yaml

from tests.component.project import Project

pytestmark = pytest.mark.slow

KEY = "sk-not-for-any-file"


def test_a_scaffolded_batch_is_checked_and_launched(tmp_path, provider):
    provider.configure(api_key=KEY)
    project = Project(tmp_path)
    project.dg("scaffold", "defs", "perf_dagster.LLMBatchComponent", "triage")
    file = project.defs / "triage" / "defs.yaml"
    written = yaml.safe_load(file.read_text())
    written["attributes"]["provider"]["base_url"] = "{{ env.LLM_URL }}"
    written["requirements"] = {"env": ["LLM_URL"]}
    file.write_text(yaml.safe_dump(written, sort_keys=False))

    project.dg("check", "defs", LLM_URL=provider.base_url)  # which checks the YAML too, and needs no key
    launch = ("launch", "--assets", "*", "--partition-range", "000...255")
    output = project.dg(*launch, LLM_URL=provider.base_url, OPENAI_API_KEY=KEY)

    table = project.table("triage")
    assert list(table.columns[:3]) == ["ticket_id", "category", "urgency"]
    assert len(table) == provider.stats.billed == 3
    assert KEY not in output
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ] == []


def test_dg_lists_the_component(tmp_path):
    output = Project(tmp_path).dg("list", "components", "--json")

    [listing] = [line for line in output.splitlines() if line.startswith(("{", "["))]
    assert "perf_dagster.LLMBatchComponent" in [item["key"] for item in json.loads(listing)["items"]]


def test_dg_check_names_a_misspelt_attribute(tmp_path):
    project = Project(tmp_path)
    (project.defs / "triage").mkdir()
    (project.defs / "triage" / "defs.yaml").write_text(
        "type: perf_dagster.LLMBatchComponent\nattributes: {name: triage, source: tickets, promt: '{text}'}"
    )

    assert "'promt' was unexpected" in project.dg("check", "yaml", succeeds=False)
