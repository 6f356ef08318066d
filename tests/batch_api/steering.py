"""Ways to step in while a batch is out."""

from collections import Counter
from datetime import timedelta

from perf_dagster.store import Store
from perf_dagster.testing import Error, default_answer

AT_ONCE = timedelta(milliseconds=1)


class Steps(Counter):
    """Counts the Batch API's steps. Each keyword is a step, and a function of how often it has come."""

    def __init__(self, provider, **actions):
        super().__init__()
        self._actions = actions
        provider.configure(on_batch_step=self._step)

    def _step(self, name):
        self[name] += 1
        return self._actions[name](self[name]) if name in self._actions else None


def once(mishap):
    return lambda count: mishap if count == 1 else None


def release_at(provider, poll):
    return lambda count: provider.configure(batch_hold=False) if count == poll else None


def leave_out(pipeline, **options):
    """Submit a batch, and end the run while the provider is holding it."""
    pipeline.provider.configure(batch_hold=True)
    Steps(pipeline.provider, before_poll=lambda _: Error(500))
    run = pipeline.run(wait_budget=AT_ONCE, **options)
    assert "wait_budget" in run.error
    pipeline.provider.configure(on_batch_step=None)


def start_child(children, pipeline, **options):
    """The pipeline's batch, in a process of its own."""
    children.rows, children.anthropic = len(pipeline.source), pipeline.anthropic
    children.store_url, children.options, children.llm = pipeline.store_url, pipeline.options, pipeline.llm
    return children.start(**options)


def open_submissions(pipeline):
    with Store(pipeline.store_url) as store:
        return store.batch("triage").submissions.open()


def assert_each_row_bought_once(pipeline):
    stats, texts = pipeline.provider.stats, pipeline.source["text"]
    assert list(pipeline.table["answer"]) == [default_answer(f"Classify {text}") for text in texts]
    assert (stats.billed, stats.rebilled, stats.files) == (len(texts), 0, 0)
    assert not open_submissions(pipeline)
