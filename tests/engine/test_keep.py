"""`on_change="keep"`: unchanged rows keep the answers of an older prompt or model."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from perf_dagster import BatchError, CommitPolicy, embedding_batch
from perf_dagster.store import Store
from tests.support.ageing import age_answers
from tests.support.pipeline import number_of, tickets

NEW = {"prompt": "Label {text}", "model": "spare", "on_change": "keep"}


class Old(BaseModel):
    team: str


class New(Old):
    reason: str | None = None


@pytest.fixture
def answered(notebook, provider):
    provider.configure(respond=lambda call: call.prompt)
    notebook.publish()
    return notebook


def renewed(notebook):
    table = notebook.sink.table
    return list(table["id"][table["answer"].str.startswith("Label")])


@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_a_new_prompt_model_and_optional_field_buy_only_new_and_changed_rows(
    notebook, provider, store_url, delivery
):
    notebook.store_url = store_url
    provider.configure(
        respond=lambda call: {"team": "a"} | ({"reason": "b"} if call.model == "spare" else {})
    )
    notebook.publish(output=Old)
    notebook.source = tickets(22)
    notebook.source.loc[3, "text"] = "edited 3"
    for billed in (3, 0):
        assert notebook.publish(output=New, delivery=delivery, **NEW).ok == 22
        table = notebook.sink.table
        is_new = table["id"].isin([3, 20, 21])
        assert (notebook.billed, notebook.report.kept) == (billed, 19)
        assert list(table["reason"].notna()) == list(table["_model"] == "spare") == list(is_new)
        assert list(table.groupby(is_new)["_definition"].nunique()) == [1, 1]
        assert table["_definition"].nunique() == 2


def test_answers_are_kept_through_several_edits_and_a_template_that_gains_a_field(answered):
    answered.source = tickets(21)
    answered.publish(**NEW)
    answered.source = tickets(22)
    answered.publish(**NEW | {"prompt": "Sort number {id}: {text}"})
    assert (answered.billed, answered.sink.table["_definition"].nunique()) == (1, 3)


def test_refresh_renews_the_oldest(answered):
    with Store(answered.store_url) as store:
        age_answers(store, 100)
    answered.source = tickets(25)
    answered.publish()
    answered.publish({"refresh": 20}, **NEW)
    assert (answered.billed, renewed(answered)) == (20, list(range(20)))
    answered.publish(**NEW)
    assert (answered.billed, len(renewed(answered))) == (0, 20)
    answered.publish({"refresh": 100}, **NEW)
    assert (answered.billed, len(renewed(answered))) == (5, 25)


@pytest.mark.parametrize("commit", [CommitPolicy(), CommitPolicy(0.5)])
def test_a_refresh_that_gets_an_unusable_reply_falls_back_on_the_old_answer(answered, provider, commit):
    provider.configure(respond=lambda call: "" if number_of(call) == 7 else call.prompt)
    assert answered.publish({"refresh": 20}, commit=commit, **NEW).quarantined == 1
    assert (answered.publish(**NEW).ok, answered.billed, len(renewed(answered))) == (20, 0, 19)
    provider.configure(respond=lambda call: call.prompt)
    answered.publish({"refresh": 1}, **NEW)
    assert (answered.billed, len(renewed(answered))) == (1, 20)


def test_redo_and_expiry_renew_a_kept_row_with_the_new_prompt(answered):
    answered.publish({"redo": [4]}, **NEW)
    assert (answered.billed, renewed(answered)) == (1, [4])
    with Store(answered.store_url) as store:
        age_answers(store, timedelta(days=2).total_seconds())
    answered.publish(window=timedelta(days=1), **NEW)
    assert (answered.billed, len(renewed(answered))) == (20, 20)


def test_switching_it_off_buys_the_rest(answered):
    answered.source = tickets(25)
    answered.publish(**NEW)
    answered.publish(**NEW | {"on_change": "rebuy"})
    assert (answered.billed, "_definition" in answered.sink.table) == (20, False)


def test_an_old_answer_that_the_new_output_cannot_take_is_bought_again(answered):
    answered.provider.configure(respond=None)
    assert (answered.publish(output=Old, **NEW).ok, answered.billed) == (20, 20)


def test_what_cannot_be_kept_is_refused(notebook):
    class Defaulted(Old):
        urgent: bool = False

    notebook.publish(output=Old)
    with pytest.raises(BatchError, match="new field 'urgent'"):
        notebook.publish(output=Defaulted, **NEW)
    with pytest.raises(BatchError, match="needs on_change"):
        notebook.publish({"refresh": 3})
    with pytest.raises(BatchError, match="needs `key`"):
        notebook.publish(key=None, prompt=lambda row: row["text"], on_change="keep")
    with pytest.raises(BatchError, match="not for embeddings"):
        embedding_batch("vectors", text="{text}", on_change="keep")
