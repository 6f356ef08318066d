"""A batch run by a real process of its own, which a test can kill, freeze or terminate."""

import json
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dagster as dg

from perf_dagster.store import Store

ROOT = Path(__file__).parents[2]
SHORT_LEASE = {"store.leases.LEASE_S": 2.0, "store.senders.SILENT_FOR_S": 1.0}


class Child:
    def __init__(self, command, home, environment):
        self.home = home
        self.environment = environment
        with (home / "log").open("wb") as log:
            self.process = subprocess.Popen(
                command, env=environment, cwd=ROOT, stdout=log, stderr=log, start_new_session=True
            )

    @property
    def log(self):
        return (self.home / "log").read_text()

    def wait(self, timeout_s=120):
        """True if the run succeeded."""
        return self.process.wait(timeout_s) == 0

    def signal(self, number):
        """To the run and every process that it started."""
        os.killpg(self.process.pid, number)

    def kill(self):
        with suppress(ProcessLookupError):
            self.signal(signal.SIGKILL)
        self.process.wait()

    def instance(self):
        return dg.DagsterInstance.from_config(str(self.home))

    def recorded_buckets(self):
        with self.instance() as instance:
            return instance.get_materialized_partitions(dg.AssetKey("triage_buckets"))


class Children:
    """Set `rows`, `options`, `llm` and the rest as JSON values, then `start`. All share one store."""

    def __init__(self, folder, provider, store_url):
        self.folder = folder
        self.provider = provider
        self.store_url = store_url
        self.rows = 200
        self.options = {}  # commit, retries and wait_budget as their keywords
        self.llm = {}
        self.anthropic = False
        self.executor = "in_process"
        self.broker = None
        self.constants = dict(SHORT_LEASE)  # module constants of perf_dagster to override
        self._started = []

    def start(self, *, config=None, command=None, reexecute=None, **options):
        """`reexecute` is a child whose run is to be taken up from its failure."""
        base_url = self.provider.anthropic_base_url if self.anthropic else self.provider.base_url
        home = reexecute.home if reexecute else self.folder / f"home-{len(self._started)}"
        home.mkdir(exist_ok=True)
        (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
        spec = {
            "rows": self.rows,
            "options": self.options | options,
            "config": config or {},
            "llm": {"base_url": base_url, **self.llm},
            "anthropic": self.anthropic,
            "executor": self.executor,
            "broker": self.broker,
            "reexecute": bool(reexecute),
            "constants": self.constants,
            "store_url": self.store_url,
            "tables": str(self._tables(home)),
        }
        environment = os.environ | {
            "TEST_BATCH": json.dumps(spec),
            "DAGSTER_HOME": str(home),
            "PYTHONPATH": str(ROOT),
        }
        child = Child(command or [sys.executable, "-m", "tests.support.child_definitions"], home, environment)
        self._started.append(child)
        return child

    def run(self, **options):
        """To a successful end."""
        child = self.start(**options)
        assert child.wait(), child.log
        return child

    @property
    def table(self):
        """What the latest run to publish wrote; None if none has."""
        paths = [self._tables(child.home) / "triage" for child in self._started]
        return next((pickle.loads(path.read_bytes()) for path in reversed(paths) if path.exists()), None)

    def _tables(self, home):
        # On Celery, any worker may load what another wrote.
        return (self.folder if self.executor == "celery" else home) / "tables"

    def stored_answers(self):
        with Store(self.store_url) as store:
            return store.batch("triage").answers.count()

    def close(self):
        for child in self._started:
            child.kill()
            print(child.log[-5000:])  # pytest shows it if the test failed
