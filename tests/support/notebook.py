"""A batch run by `LLMBatch.run` or through `Job`, with no Dagster run."""

import uuid
from contextlib import contextmanager

from perf_dagster import BatchResource, OpenAIProvider, llm_batch
from perf_dagster.engine.job import Job
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.sink import Sink
from perf_dagster.results.tables import as_frame
from perf_dagster.store import Store
from tests.support.pipeline import PRICES, tickets


class FrameSink(Sink):
    table = failures = None

    def check(self, schemas):
        pass

    def write(self, judgement, fence):
        self.failures = as_frame(judgement.tables.failures())
        if not judgement.verdict.held:
            self.table = as_frame(judgement.tables.results())
        return ()


class Notebook:
    """Set `source`, `options` (for the batch) or `llm` (for the provider), then `run` or `publish`."""

    def __init__(self, provider, store_url, deployment=""):
        self.provider = provider
        self.store_url = store_url
        self.deployment = deployment
        self.source = tickets(20)
        self.options = {"key": "id", "prompt": "Classify {text}", "model": "model", "buckets": 4}
        self.llm = {"prices": PRICES, "poll_interval_s": 0.05}
        self.sink = FrameSink()
        self.report = None  # of the last plan
        self.billed = 0  # by the last call

    def run(self, config=None, **options):
        with self._counting():
            store = BatchResource(store_url=self.store_url)
            return self._batch(options).run(self.source, llm=self._llm(), store=store, **config or {})

    def publish(self, config=None, **options):
        """Plan, send and publish, and return the verdict. The tables are in `sink`."""
        with self.job(**options) as job:
            self.report = job.plan(self.source, PlanOptions(**config or {}), self.sink)
            job.send()
            return finish(job.publish(self.sink)).verdict

    @contextmanager
    def job(self, **options):
        with Store(self.store_url) as store, self._counting():
            definition, provider = self._batch(options)._definition, self._llm().settings(embeds=False)
            yield Job(definition, provider, store, uuid.uuid4().hex, deployment=self.deployment)

    def _batch(self, options):
        return llm_batch("triage", **self.options | options)

    def _llm(self):
        return OpenAIProvider(**{"base_url": self.provider.base_url, **self.llm})

    @contextmanager
    def _counting(self):
        before = self.provider.stats.billed
        try:
            yield
        finally:
            self.billed = self.provider.stats.billed - before


def finish(generator):
    """What a generator returns."""
    try:
        while True:
            next(generator)
    except StopIteration as end:
        return end.value
