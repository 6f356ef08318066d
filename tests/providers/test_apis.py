import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from perf_dagster.testing import default_answer
from tests.support.pipeline import tickets


class Part(BaseModel):
    name: str = Field(max_length=10)


class Triage(BaseModel):
    label: Literal["bug", "billing"]
    stars: int = Field(ge=1, le=5)
    part: Part = Field(description="What broke")
    note: str | None = None


def test_text(pipeline, provider, api):
    assert pipeline.run(system="Be brief.", max_output_tokens=99).billed == 3
    table = pipeline.table
    assert {call.api for call in provider.calls} == {api}
    assert table["answer"].tolist() == [default_answer(f"Classify ticket {n}") for n in range(3)]
    assert table["_input_tokens"].sum() == provider.stats.input_tokens
    bill = (provider.stats.input_tokens + 5 * provider.stats.output_tokens) / 1e6
    assert table["_cost_usd"].sum() == pytest.approx(bill)


def test_structured_output_is_bought_once_and_leaves_the_model_untouched(pipeline, api):
    schema = Triage.model_json_schema()
    assert pipeline.run(output=Triage).billed == 3
    assert len([Triage(**row) for row in pipeline.table.to_dict("records")]) == 3
    assert pipeline.run(output=Triage).sent == 0
    assert Triage.model_json_schema() == schema


def test_switching_api_buys_only_new_rows(pipeline, provider):
    pipeline.run(output=Triage)
    pipeline.llm["api"], pipeline.source = "responses", tickets(4)
    assert pipeline.run(output=Triage).sent == 1
    assert provider.calls[-1].api == "responses"
    assert len(pipeline.table) == 4


def test_a_fixed_validator_reads_stored_replies_again(pipeline):
    class Picky(Triage):
        @field_validator("label")
        @classmethod
        def known(cls, label):
            return {}[label]

    assert pipeline.run(output=Picky).check["quarantined"] == 3
    assert "KeyError" in pipeline.failures["message"][0]
    fixed = pipeline.run(output=Triage)
    assert (fixed.sent, fixed.check["ok"]) == (0, 3)


def test_the_schema_can_be_shown_in_the_prompt(pipeline, provider):
    pipeline.llm["schema_in_prompt"] = True
    assert pipeline.run(output=Triage).success
    assert "What broke" in json.dumps(provider.calls[0].body["messages"])


@pytest.mark.parametrize(("api", "model"), [("messages", "model"), ("chat", "gpt-5.6")], indirect=["api"])
def test_a_long_system_prompt_is_cached_and_the_row_is_not(pipeline, provider, api, model):
    pipeline.llm["max_concurrency"] = 1
    assert pipeline.run(system="rule" * 1000, model=model).success
    assert (provider.stats.cache_write_tokens, provider.stats.cache_read_tokens) == (1000, 2000)
