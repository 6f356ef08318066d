from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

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


@pytest.fixture
def chromium():
    return require_program("chromium", "chromium-browser", "google-chrome", package="chromium")


@pytest.fixture
def dev(chromium, tmp_path):
    with DagsterDev(Path(__file__).parents[2] / "workspace.yaml", tmp_path) as server:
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
