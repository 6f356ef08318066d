"""One store through random histories of runs, mistakes and prunes, by two deployments."""

import re
import sqlite3
import tempfile
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from perf_dagster import BatchError, CommitPolicy
from perf_dagster.cli import main
from perf_dagster.engine.options import PlanOptions
from perf_dagster.store import Store
from perf_dagster.testing import Answer, Error, SimulatedProvider
from tests.support.ageing import age_answers
from tests.support.notebook import Notebook, finish
from tests.support.pipeline import number_of, tickets

WINDOW = timedelta(days=60)
NAMES = st.sampled_from(["production", "staging"])
BAD_REPLIES = {
    "empty": "",
    "refused": Answer("No.", finish="refusal"),
    "cut off": Answer("Half", finish="length"),
    "rejected": Error(400, "prompt is too long"),
}


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.file = Path(self.folder.name) / "store.db"
        self.url = f"sqlite:///{self.file}"
        Store(self.url).close()
        self.provider = SimulatedProvider(respond=self.respond)
        self.provider.start()
        self.deployments = {
            name: Notebook(self.provider, self.url, name) for name in ("production", "staging")
        }
        for deployment in self.deployments.values():
            deployment.source = tickets(100)
            deployment.options |= {"window": WINDOW, "commit": CommitPolicy(max_failure_rate=0.2)}
        self.bad_reply, self.bad_every = None, 1
        self.answered = set()  # prompts that have had a usable answer, which no prune has since deleted
        self.stored = set()  # prompts that have had any reply
        self.expired = set()
        self.planned = {}  # by deployment: the prompts of its newest plan
        self.redone = {}  # and those of them that it was asked to buy again
        self.passed = {}  # the prompts of the table that its gate last passed

    def teardown(self):
        self.provider.stop()
        self.folder.cleanup()

    def respond(self, call):
        if self.bad_reply is not None and number_of(call) % self.bad_every == 0:
            return BAD_REPLIES[self.bad_reply]
        return f"<{call.prompt}>"

    def prompts(self, name):
        deployment = self.deployments[name]
        return [deployment.options["prompt"].format(text=text) for text in deployment.source["text"]]

    def usable_in_store(self):
        with closing(sqlite3.connect(self.file)) as db:
            replies = b"".join(reply for (reply,) in db.execute("SELECT reply FROM perf_dagster_answers"))
        return set(re.findall(r"<(\w+ ticket \d+)>", replies.decode()))

    @initialize()
    def publish_once(self):
        self.run("production", "plan send gate", redo=0, accept_shrink=False, bad_reply=None, bad_every=1)

    @rule(name=NAMES, rows=st.sampled_from([10, 100, 104]), start=st.sampled_from([0, 0, 60]))
    def change_the_source(self, name, rows, start):
        self.deployments[name].source = tickets(rows, start)

    @rule(name=NAMES, verb=st.sampled_from(["Classify", "Label"]))
    def edit_the_prompt(self, name, verb):
        self.deployments[name].options["prompt"] = verb + " {text}"

    @rule()
    def let_every_answer_expire(self):
        with Store(self.url) as store:
            age_answers(store, 2 * WINDOW.total_seconds())
        self.expired |= self.stored

    @rule(
        name=NAMES,
        steps=st.sampled_from(
            ["plan send gate", "plan send gate", "plan send gate", "plan", "plan send", "gate"]
        ),
        redo=st.sampled_from([0, 3]),
        accept_shrink=st.booleans(),
        bad_reply=st.none() | st.sampled_from(list(BAD_REPLIES)),
        bad_every=st.sampled_from([10, 1]),
    )
    def run(self, name, steps, redo, accept_shrink, bad_reply, bad_every):
        self.bad_reply, self.bad_every = bad_reply, bad_every
        deployment, calls_before = self.deployments[name], len(self.provider.calls)
        table_before = deployment.sink.table
        with deployment.job() as job, suppress(BatchError):  # an early stop, or a plan of another prompt
            if "plan" in steps:
                options = PlanOptions(redo=list(deployment.source["id"][:redo]), accept_shrink=accept_shrink)
                job.plan(deployment.source, options)
                self.planned[name], self.redone[name] = self.prompts(name), set(self.prompts(name)[:redo])
            if "send" in steps:
                job.send()
            if "gate" in steps:
                self.check_verdict(name, finish(job.publish(deployment.sink)).verdict, table_before)

        calls = self.provider.calls[calls_before:]
        billed = {call.prompt for call in calls if not isinstance(self.respond(call), Error)}
        usable = {call.prompt for call in calls if self.respond(call) == f"<{call.prompt}>"}
        assert billed & self.stored <= self.expired | self.redone.get(name, set())
        self.expired -= usable | (billed - self.stored)
        self.stored |= billed
        self.answered |= usable

    def check_verdict(self, name, verdict, table_before):
        sink = self.deployments[name].sink
        if verdict.held:
            assert sink.table is table_before
            return
        self.passed[name] = [answer.strip("<>") for answer in sink.table["answer"]]
        published = set(self.passed[name])
        assert self.passed[name] == [prompt for prompt in self.planned[name] if prompt in published]
        assert len(published) == len(self.planned[name]) - len(sink.failures) >= 0.8 * len(self.planned[name])

    @rule(days=st.sampled_from(["0", "30"]))
    def prune(self, days):
        before = self.count_answers()
        said = self.command("prune", "triage", "--yes", "--older-than", days)
        deleted = re.search(r"Deleted ([\d,]+)", said)
        assert before - self.count_answers() == (int(deleted[1].replace(",", "")) if deleted else 0)
        if deleted:
            lost, self.answered = self.answered - self.usable_in_store(), self.usable_in_store()
            in_use = set().union(*self.planned.values(), *self.passed.values())
            assert not lost & in_use
            self.stored &= in_use | self.answered

    def count_answers(self):
        with Store(self.url) as store:
            return store.batch("triage").answers.count()

    def command(self, *arguments):
        result = CliRunner().invoke(main, [*arguments, "--store-url", self.url], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    @invariant()
    def no_usable_answer_is_lost(self):
        assert self.usable_in_store() == self.answered

    @invariant()
    def each_deployment_exports_the_table_that_its_own_gate_passed(self):
        file = self.file.with_name("out.jsonl")
        for name, prompts in self.passed.items():
            self.command("export", "triage", str(file), "--deployment", name)
            assert re.findall(r"<(\w+ ticket \d+)>", file.read_text()) == prompts


@pytest.mark.slow
def test_no_history_loses_an_answer_bills_it_twice_or_publishes_a_table_that_was_not_passed():
    run_state_machine_as_test(Histories, settings=settings(max_examples=20, stateful_step_count=20))
