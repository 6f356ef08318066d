"""`Pipeline` without Dagster's runs: the same steps straight through `Job`, in a tenth of the time."""

import uuid
from dataclasses import dataclass, field

import pytest

from perf_dagster import BatchError
from perf_dagster.engine.job import Job
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.sending import step
from perf_dagster.engine.sending.control import Timing
from perf_dagster.store import Store
from tests.support.notebook import FrameSink, finish
from tests.support.pipeline import Pipeline

QUICK = Timing(tick_s=0.005, first_backoff_s=0.01, longest_backoff_s=0.1, listing_lag_s=0.2)


@dataclass
class JobRun:
    sent: int = 0
    billed: int = 0
    stopped_by: str | None = None
    verdict: dict = field(default_factory=dict)

    @property
    def success(self):
        return self.stopped_by is None and self.verdict.get("mode") != "hold"

    @property
    def error(self):
        assert not self.success
        return self.stopped_by or self.verdict["reason"]

    @property
    def check(self):
        assert self.verdict, self.stopped_by
        return self.verdict


class JobPipeline(FrameSink, Pipeline):
    def run(self, select=("plan", "buckets", "gate"), *, config=None, **options):
        _, resources = self.definitions(**options)
        definition = self.batch._definition
        provider = resources["llm"].settings(embeds=definition.output.embeds)
        run, before = JobRun(), self.provider.stats
        with Store(self.store_url) as store:
            job = Job(definition, provider, store, uuid.uuid4().hex)
            try:
                if "plan" in select:
                    job.plan(self.source, PlanOptions(**config or {}), self)
                if "buckets" in select:
                    job.send()
                if "gate" in select:
                    run.verdict = finish(job.publish(self)).verdict.entries()
            except BatchError as error:
                run.stopped_by = str(error)
        after = self.provider.stats
        run.sent, run.billed = after.requests - before.requests, after.billed - before.billed
        return run


@pytest.fixture
def pipeline(request, pipeline, monkeypatch):
    """Import it to run a folder's tests through `Job`, all but those marked `through_dagster`."""
    monkeypatch.setattr(step, "TIMING", QUICK)
    if request.node.get_closest_marker("through_dagster"):
        return pipeline
    return JobPipeline(pipeline.folder, pipeline.provider, pipeline.store_url, None)
