from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from perf_dagster.testing import SimulatedProvider
from tests.support.dagster_dev import DagsterDev
from tests.support.programs import require_program

PATIENCE_MS = 120_000
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def chromium():
    return require_program("chromium", "chromium-browser", "google-chrome", package="chromium")


@pytest.fixture(scope="module")
def team_provider():
    with SimulatedProvider() as simulated:
        yield simulated


@pytest.fixture(scope="module")
def dev(chromium, tmp_path_factory, postgres, team_provider):
    """The project's own workspace, and team.py beside it."""
    folder, secret = tmp_path_factory.mktemp("dev"), "secret-5f1c9a7e42"
    workspace = yaml.safe_load((Path(__file__).parents[2] / "workspace.yaml").read_text())
    team = {"relative_path": str(Path(__file__).with_name("team.py")), "location_name": "team"}
    workspace["load_from"].append({"python_file": team})
    (folder / "workspace.yaml").write_text(yaml.safe_dump(workspace))
    store_url = postgres.new_database("team")
    variables = {
        "TEAM_KEY": secret,
        "TEAM_BASE_URL": team_provider.anthropic_base_url,
        "TEAM_STORE_URL": f"{store_url}{'&' if '?' in store_url else '?'}password={secret}",
    }
    with DagsterDev(folder / "workspace.yaml", folder, variables) as server:
        yield server


@pytest.fixture
def page(chromium, dev, tmp_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS)
        page = browser.new_page(base_url=dev.url, viewport={"width": 1400, "height": 850})
        page.route(lambda url: not url.startswith(f"{dev.url}/"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page
        page.screenshot(path=tmp_path / "last.png")
        browser.close()
