"""`dagster dev` on loopback, with a home and a working directory of its own."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx

from tests.support.postgres import free_port

PATIENCE_S = 400


def wait_for(condition, what):
    """Dagster's daemon tells nobody when it has acted, so ask until it has."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {PATIENCE_S} s for {what}"
        time.sleep(0.5)
    return found


class DagsterDev:
    def __init__(self, workspace, folder, variables=()):
        self.variables = dict(variables)
        self.workspace = workspace
        self.folder = folder
        self.home = folder / "home"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.home.mkdir()
        (self.home / "dagster.yaml").write_text("telemetry:\n  enabled: false\nnux:\n  enabled: false\n")
        inherited = {name: value for name, value in os.environ.items() if "PERF_DAGSTER" not in name}
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        with (self.folder / "dev.log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "dagster", "dev", "-w", self.workspace, *address],
                cwd=self.folder,
                env=inherited | self.variables | {"DAGSTER_HOME": str(self.home)},
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            wait_for(self._has_loaded, "the workspace to load")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def query(self, query, **variables):
        request = {"query": query, "variables": variables}
        reply = httpx.post(f"{self.url}/graphql", json=request, timeout=60, trust_env=False).json()
        assert "errors" not in reply, reply["errors"]
        return reply["data"]

    def _has_loaded(self):
        assert self._process.poll() is None, (self.folder / "dev.log").read_text()
        with suppress(httpx.TransportError):
            return self.query("{ assetNodes { id } }")["assetNodes"]
        return False
