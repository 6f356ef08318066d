import json
from datetime import UTC, datetime

import pytest

from perf_dagster.store import Store, schema
from perf_dagster.testing import Answer, Error
from tests.store.formats.write import Triage
from tests.support.pipeline import PRICES, number_of, tickets


@pytest.fixture
def spend(cli):
    return lambda *options: json.loads(cli("spend", "--json", *options))


@pytest.mark.slow
def test_it_equals_the_providers_bill_after_retries_a_redo_a_prune_and_a_forget(
    cli, spend, pipeline, provider, store_url
):
    asked = set()

    def fail_at_first(call):
        if number_of(call) in (1, 2, 3) and call.prompt not in asked:
            asked.add(call.prompt)
            return Error(500) if number_of(call) == 1 else "not JSON"
        return None

    pipeline.store_url, pipeline.options["output"] = store_url, Triage
    provider.configure(respond=fail_at_first)
    pipeline.run()
    pipeline.run(config={"redo": [4, 5]})
    pipeline.source = tickets(10)
    pipeline.run(prompt="Sort {text}")
    assert "Deleted 20 answers" in cli("prune", "triage", "--older-than", "0", "--yes")
    assert "Erased 1 row" in cli("forget", "triage", "--key", "7")
    pipeline.run(prompt="Sort {text}")

    stats, price = provider.stats, PRICES["model"]
    usd = (stats.input_tokens * price["input_mtok"] + stats.output_tokens * price["output_mtok"]) / 1e6
    assert stats.billed == (20 + 2) + 2 + (10 + 2) + 1
    assert spend("--by", "batch") == [
        {
            "batch": "triage",
            "billed": stats.billed,
            "input_tokens": stats.input_tokens,
            "output_tokens": stats.output_tokens,
            "cost_usd": pytest.approx(usd),
            "unknown_cost": 0,
            "unknown_tokens": 0,
        }
    ]


def test_it_groups_by_day_batch_and_model(cli, spend, pipeline, provider, store_url):
    provider.configure(respond=lambda call: Answer("fine", input_tokens=1000, output_tokens=200))
    pipeline.store_url = store_url
    pipeline.run()
    with Store(store_url) as store:
        store.db.execute(schema.spending.update().values(day="2020-02-29"))
    pipeline.run(model="spare")
    pipeline.run(batch_id="other", model="unpriced")
    today = spend("--since", "1d", "--by", "day")[0]["day"]

    def costs(*options):
        return [(*list(line.values())[:-6], line["cost_usd"]) for line in spend(*options)]

    assert abs(datetime.fromisoformat(today).date() - datetime.now(UTC).date()).days <= 1
    assert costs("triage") == [("2020-02-29", "triage", "model", 0.04), (today, "triage", "spare", 0.028)]
    assert costs("--by", "batch") == [("other", 0), ("triage", 0.068)]
    assert costs("--by", "model,batch", "--since", "2020-03-01") == [
        ("spare", "triage", 0.028),
        ("unpriced", "other", 0),
    ]
    assert len(costs("--since", "2020-02-29")) == 3
    assert cli("spend", "--by", "batch").splitlines() == [
        "batch   rows billed  input tokens  output tokens               cost",
        "other            20        20,000          4,000  an unknown amount",
        "triage           40        40,000          8,000             $0.068",
        "Total            60        60,000         12,000    at least $0.068",
        "The cost leaves out 20 rows with no known price, usage or reply.",
    ]


@pytest.mark.parametrize("option", [("--since", "2027-02-30"), ("--since", "3m"), ("--by", "week")])
def test_a_bad_option_is_named(cli, option):
    assert repr(option[1]) in cli("spend", *option, fails=True)
