import pytest
from pydantic import BaseModel, field_validator

from perf_dagster import RetryBudget
from perf_dagster.testing import Answer, Error
from tests.support.pipeline import number_of


class Label(BaseModel):
    label: str


@pytest.fixture
def answered(pipeline, provider):
    """Each row's answer is the number of the attempt that got it."""
    provider.configure(respond=lambda call: str(call.attempt))
    pipeline.run()
    return pipeline


def renewed(pipeline):
    return list(pipeline.table["id"][pipeline.table["answer"] != "1"])


@pytest.mark.slow
@pytest.mark.through_dagster
@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_redo_buys_the_named_rows_once(answered, delivery):
    run = answered.run(config={"redo": [3, "7", 9.0]}, delivery=delivery)
    assert (run.plan["redo"], run.billed, renewed(answered)) == (3, 3, [3, 7, 9])
    assert (answered.run().billed, renewed(answered)) == (0, [3, 7, 9])
    assert answered.run(config={"redo": [3]}).billed == 1


def test_redo_with_a_composite_key(pipeline, provider):
    pipeline.options["key"] = ["id", "text"]
    pipeline.run()
    assert pipeline.run(config={"redo": [[3, "ticket 3"]]}).billed == 1
    assert number_of(provider.calls[-1]) == 3


def test_redo_of_an_unknown_key_sends_nothing(answered):
    run = answered.run(config={"redo": [3, 404]})
    assert "'404'" in run.error
    assert run.sent == 0


@pytest.mark.through_dagster
def test_a_dry_run_with_redo_loses_nothing(answered):
    assert answered.run("plan", config={"redo": [3]}).plan["to_send"] == 1
    run = answered.run()
    assert (run.sent, run.check["ok"], renewed(answered)) == (0, 20, [])


@pytest.mark.slow
def test_a_redo_that_fails_holds_and_keeps_the_old_answer(answered, provider):
    provider.configure(respond=lambda _: Error(400, "prompt is too long"))
    run = answered.run(config={"redo": [3]})
    assert (run.check["mode"], list(answered.failures["id"])) == ("hold", [3])
    run = answered.run()
    assert (run.sent, run.check["ok"], renewed(answered)) == (0, 20, [])


@pytest.mark.through_dagster
def test_quarantined_rows_are_bought_again_only_when_asked(pipeline, provider):
    provider.configure(respond=lambda call: Answer("No.", finish="refusal") if number_of(call) < 2 else None)
    assert "retry_quarantined" in pipeline.run().check["reason"]
    provider.configure(respond=None)
    assert pipeline.run().billed == 0
    run = pipeline.run(config={"retry_quarantined": True})
    assert (run.plan["retry_quarantined"], run.billed, run.check["mode"]) == (2, 2, "all")


@pytest.mark.through_dagster
def test_a_raised_output_cap_sends_only_the_rows_that_were_cut_off(pipeline, provider):
    provider.configure(respond=lambda call: "word " * (30 if number_of(call) < 3 else 1))
    assert "Raise max_output_tokens" in pipeline.run(max_output_tokens=20).check["reason"]
    assert pipeline.run(max_output_tokens=20).billed == pipeline.run(max_output_tokens=10).billed == 0
    run = pipeline.run(max_output_tokens=100)
    assert (run.plan["raised_output_cap"], run.billed, run.check["mode"]) == (3, 3, "all")


def test_a_fixed_validator_costs_nothing(pipeline, provider):
    class Picky(Label):
        @field_validator("label")
        @classmethod
        def known(cls, label):
            if label != "billing":
                raise ValueError("unknown label")
            return label

    provider.configure(respond=lambda call: {"label": "Billing" if number_of(call) < 2 else "billing"})
    assert "fix the output's validators" in pipeline.run(output=Picky).check["reason"]
    run = pipeline.run(output=Label)
    assert (run.sent, run.check["mode"]) == (0, "all")


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (Error(500), "Run the job again"),
        (Error(400, "prompt is too long"), "Fix these rows"),
        ("", "retry_quarantined"),
        (Answer("Half", finish="length"), "Raise max_output_tokens"),
    ],
)
def test_a_hold_names_the_remedy_that_fits_and_no_other(pipeline, provider, reply, remedy):
    provider.configure(respond=lambda call: reply if number_of(call) == 3 else None)
    reason = pipeline.run(retries=RetryBudget(max_attempts=1)).check["reason"]
    remedies = ("Run the job again", "Fix these rows", "retry_quarantined", "Raise max_output_tokens")
    assert [each for each in remedies if each in reason] == [remedy]
