"""The manual's code runs, and what it names exists."""

import inspect
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import dagster as dg
import pytest

import perf_dagster
from perf_dagster.engine.options import PlanOptions

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
OWN_TESTS = {"docs/recipes.md"}  # its examples need files, which tests/warehouse/test_recipes.py makes


@pytest.fixture(autouse=True)
def simulated_by_default(provider, tmp_path, monkeypatch):
    """Examples that run a batch reach the simulated provider, and keep their store out of the checkout."""
    monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.anthropic_base_url)
    monkeypatch.chdir(tmp_path)


def examples(page):
    found = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    return [code for code in found if "azure.identity" not in code]  # it would ask Azure for credentials


def run(page, names=()):
    names = dict(names)
    for code in examples(page):
        exec(code, names)
    return names


@pytest.mark.parametrize("page", sorted(filter(examples, PAGES.keys() - OWN_TESTS)))
def test_a_pages_code_defines_batches_that_dagster_accepts(page):
    quickstart = run("docs/quickstart.md")
    names = run(page, {name: quickstart[name] for name in ("dg", "pd", "tickets", "Triage")})
    batches = [value for value in names.values() if isinstance(value, perf_dagster.LLMBatch)]
    batches = [batch for batch in batches if batch is not names.get("trial")]  # it has no source
    assets = [names["tickets"], *(asset for batch in batches for asset in batch.assets)]
    definitions = dg.Definitions(assets, resources=quickstart["defs"].resources)
    dg.Definitions.validate_loadable(definitions)
    assert len(definitions.resolve_all_asset_specs()) == 1 + 4 * len(batches)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.md"])
def test_the_first_example_runs_to_its_report(page, provider, tmp_path):
    names = run(page, {"tickets": run("docs/quickstart.md")["tickets"]})
    assert (len(names["result"].table), provider.stats.billed) == (2, 2)
    defs = names["defs"]
    llm = perf_dagster.OpenAIProvider(base_url=provider.base_url)
    result = dg.materialize(defs.assets, resources=defs.resources | {"llm": llm})
    assert result.asset_materializations_for_node("report")
    assert provider.stats.billed == 4
    assert (tmp_path / ".perf_dagster" / "store.db").exists()


@pytest.mark.slow
def test_the_quickstarts_shell_command_runs_to_its_report(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    Path("definitions.py").write_text(examples("docs/quickstart.md")[1])
    [arguments] = re.findall(r"^dg (launch .*)", PAGES["docs/quickstart.md"], re.MULTILINE)
    command = [Path(sys.executable).with_name("dg"), *shlex.split(arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert ("Name: count" in done.stdout, provider.stats.billed) == (True, 2)


def test_the_references_own_asset_does_its_work_once(sqlite_url, capsys):
    asset = run("docs/reference.md")["welcome_emails"]
    for _ in range(2):
        dg.materialize([asset], resources={"batch": perf_dagster.BatchResource(store_url=sqlite_url)})
    assert capsys.readouterr().out.count("sending to") == 2


def test_the_reference_has_a_row_for_every_option():
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", PAGES["docs/reference.md"], re.MULTILINE))
    resources = (perf_dagster.OpenAIProvider, perf_dagster.AnthropicProvider, perf_dagster.BatchResource)
    options = {
        *inspect.signature(perf_dagster.llm_batch).parameters,
        *(name for resource in resources for name in resource.model_fields),
        *(field.name for field in (*fields(perf_dagster.RetryBudget), *fields(perf_dagster.CommitPolicy))),
        *(field.name for field in fields(PlanOptions)),
    }
    assert {name for name in options if f"`{name}`" not in first_cells} == {"name"}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_each_promise_names_tests_that_exist():
    written = {
        name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (\w+)", path.read_text())
    }
    named = set(re.findall(r"`(test_\w+)`", PAGES["docs/promises.md"]))
    assert len(named) > 20
    assert named - written == set()
