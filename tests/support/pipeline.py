"""A source, a batch and a downstream report, materialized by real Dagster runs in this process."""

import pickle
from dataclasses import dataclass

import dagster as dg
import pandas as pd

from perf_dagster import AnthropicProvider, BatchResource, OpenAIProvider, embedding_batch, llm_batch

PRICES = {"model": {"input_mtok": 1.0, "output_mtok": 5.0}, "spare": {"input_mtok": 1.0, "output_mtok": 2.0}}
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def tickets(count, start=0):
    ids = range(start, start + count)
    return pd.DataFrame({"id": ids, "text": [f"ticket {id}" for id in ids]})


def number_of(call):
    """The id of the ticket that a simulated call is about."""
    return int(call.prompt.split()[-1])


def values(metadata):
    return {name: entry.value for name, entry in metadata.items()}


@dataclass
class Run:
    result: dg.ExecuteInProcessResult
    sent: int  # live requests during this run
    billed: int

    @property
    def success(self):
        return self.result.success

    @property
    def error(self):
        """The words of the step that failed."""
        failure = next(event for event in self.result.all_events if event.is_step_failure)
        error = failure.step_failure_data.error
        return error.message + (error.cause.message if error.cause else "")

    @property
    def evaluation(self):
        assert "commit" in self.evaluations, self.error
        return self.evaluations["commit"]

    @property
    def evaluations(self):
        return {each.check_name: each for each in self.result.get_asset_check_evaluations()}

    @property
    def check(self):
        return values(self.evaluation.metadata)

    @property
    def plan(self):
        materializations = self.materializations("triage_plan")
        assert len(materializations) == 1, self.error
        return values(materializations[0].metadata)

    @property
    def buckets(self):
        return {
            m.partition: values(m.metadata) for m in self.materializations("triage_buckets") if m.partition
        }

    def materializations(self, name):
        found = (event.materialization for event in self.result.get_asset_materialization_events())
        return [materialization for materialization in found if materialization.asset_key.path[-1] == name]


class Pipeline:
    """Set `source`, `options` (for the batch) or `llm` (for the provider resource), and `run`."""

    def __init__(self, folder, provider, store_url, instance):
        self.folder = folder
        self.provider = provider
        self.store_url = store_url
        self.instance = instance
        self.source = tickets(20)
        self.options = {"key": "id", "prompt": "Classify {text}", "model": "model", "buckets": 4}
        self.llm = {"prices": PRICES, "poll_interval_s": 0.05}
        self.more_assets = []
        self.anthropic = False
        self.io_manager = dg.FilesystemIOManager(base_dir=str(folder / "tables"))

    def definitions(self, **options):
        @dg.asset(name="tickets", io_manager_key="memory")
        def source():
            return self.source

        options = {"source": source, **self.options, **options}
        if "text" in options:
            del options["prompt"]
        self.batch = (embedding_batch if "text" in options else llm_batch)("triage", **options)

        @dg.asset(deps=[self.batch.key])
        def report() -> None:
            pass

        if self.anthropic:
            llm = AnthropicProvider(**{"base_url": self.provider.anthropic_base_url, **self.llm})
        else:
            llm = OpenAIProvider(**{"base_url": self.provider.base_url, **self.llm})
        resources = {
            "batch": BatchResource(store_url=self.store_url),
            "llm": llm,
            "io_manager": self.io_manager,
            "memory": dg.InMemoryIOManager(),
        }
        return [source, *self.more_assets, *self.batch.assets, report], resources

    def run(self, select=None, *, config=None, buckets=None, tags=None, **options):
        """`select` is "plan", "buckets", "gate" or a list of them; `buckets` is a first and a last."""
        assets, resources = self.definitions(**options)
        names = {"plan": ["tickets", "triage_plan"], "buckets": ["triage_buckets"]}
        names["gate"] = ["triage", "triage_failures", "report"]
        steps = [select] if isinstance(select, str) else select
        tags = dict(tags or {})
        if buckets is not None:
            tags["dagster/asset_partition_range_start"], tags["dagster/asset_partition_range_end"] = buckets
        before = self.provider.stats
        result = dg.materialize(
            assets,
            resources=resources,
            selection=steps and [name for step in steps for name in names[step]],
            run_config=QUIET | ({"ops": {"triage_plan": {"config": config}}} if config else {}),
            instance=self.instance,
            tags=tags,
            raise_on_error=False,
        )
        after = self.provider.stats
        return Run(result, after.requests - before.requests, after.billed - before.billed)

    @property
    def table(self):
        """What is published now; None if nothing is."""
        return self._load("triage")

    @property
    def failures(self):
        return self._load("triage_failures")

    def _load(self, name):
        path = self.folder / "tables" / name
        return pickle.loads(path.read_bytes()) if path.exists() else None
