"""`pack`, `Escalate` and `Distill`, on the days when something changes or goes wrong."""

from typing import Literal

import pytest
from pydantic import BaseModel

from perf_dagster import BatchError, CommitPolicy, Distill, Escalate
from perf_dagster.testing import Answer, Error
from tests.support.notebook import Notebook
from tests.support.pipeline import number_of, tickets

TEAMS = ["billing", "bugs", "other"]
ESCALATE = Escalate("spare", when={"team": ["other"]})


class Team(BaseModel):
    team: Literal["billing", "bugs", "other"]


def team_of(call):
    return {"team": TEAMS[number_of(call) % 3]}


@pytest.fixture
def teams(provider, tmp_path):
    provider.configure(respond=team_of)
    notebook = Notebook(provider, f"sqlite:///{tmp_path}/store.db")
    notebook.source = tickets(400)
    notebook.source["text"] = [f"{TEAMS[id % 3]} {id}" for id in range(400)]
    notebook.options |= {"output": Team, "max_output_tokens": 30}
    return notebook


@pytest.mark.parametrize(
    ("before", "after"),
    [({"escalate": ESCALATE}, {}), ({}, {"pack": 50, "distill": Distill(agreement=0.99)})],
    ids=["no escalation", "larger packs and a higher aim"],
)
def test_packs_are_sampled_before_distilled_rows_are_audited_again(teams, provider, before, after):
    teams.options |= {"pack": 10, "distill": Distill()}
    assert teams.run(**before).verdict["distilled"] > 100
    provider.configure(pack_faults={"swap": 0.9})

    result = teams.run(**after)
    assert (result.verdict["mode"], result.checks["pack_agreement"].passed) == ("hold", False)
    assert teams.billed == 2 * result.checks["pack_agreement"].metadata["sampled"]


@pytest.mark.parametrize(("allow_empty", "mode"), [(True, "all"), (False, "hold")])
def test_an_empty_source_has_nothing_to_distil(teams, allow_empty, mode):
    teams.source = teams.source[:0]
    result = teams.run(
        distill=Distill(), pack=10, escalate=ESCALATE, commit=CommitPolicy(allow_empty=allow_empty)
    )
    assert (result.verdict["mode"], len(result.table)) == (mode, 0)


@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_a_cap_below_one_pack_does_not_advise_running_again(teams, delivery):
    teams.source = teams.source[:60]
    teams.options |= {"max_cost_usd": 0.005, "pack_agreement": 0, "delivery": delivery}
    with pytest.raises(
        BatchError, match=r"more than the whole cap.*lower max_output_tokens or pack"
    ) as raised:
        teams.run(pack=50)
    assert "Run again" not in str(raised.value)


def test_a_stop_names_the_model_whose_requests_are_refused(teams, provider):
    provider.configure(respond=lambda call: Error(400) if call.model == "spare" else team_of(call))
    with pytest.raises(BatchError, match="in a row for 'spare'"):
        teams.run(escalate=ESCALATE)


@pytest.mark.parametrize(
    "options",
    [{}, {"escalate": ESCALATE}, {"pack": 10, "pack_agreement": 0}],
    ids=["plain", "escalate", "pack"],
)
def test_with_dedupe_no_row_is_distilled_whose_request_has_an_answer(teams, provider, options):
    teams.options |= {"distill": Distill(), "dedupe": True, **options}
    teams.source["text"] = [f"{TEAMS[id % 300 % 3]} {id % 300}" for id in range(400)]
    table = teams.run().table
    assert len(table) == 400
    assert (table["_model"] == "distilled").any()
    assert set(table.groupby(teams.source["text"])["_model"].nunique()) == {1}
    asked = [(call.model, call.prompt) for call in provider.calls]
    assert len(asked) == len(set(asked))
    assert teams.run().table.equals(table)
    assert teams.billed == 0


@pytest.mark.parametrize(
    "reply", [Answer("No.", finish="refusal"), "not JSON", Error(400)], ids=["refused", "invalid", "rejected"]
)
def test_a_label_outlasts_a_redo_that_fails(teams, provider, reply):
    teams.options["distill"] = Distill()
    table = teams.run().table
    provider.configure(respond=lambda call: reply)
    redo = table.loc[table["_model"] == "distilled", "id"].head(2).tolist()
    assert teams.run({"redo": redo}).failures["id"].tolist() == redo
    assert teams.run().table.equals(table)
    assert teams.billed == 0

    provider.configure(respond=team_of)
    assert set(teams.run({"redo": redo}).table.set_index("id").loc[redo, "_model"]) == {"model"}
