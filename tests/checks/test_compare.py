import re

import pytest
from scipy.stats import binomtest

from perf_dagster import BatchError, OpenAIProvider
from perf_dagster.testing import SimulatedProvider
from tests.checks.teams import BAD, TRUTH, answer, labelled
from tests.support.pipeline import number_of

ROWS = labelled(30, start=0)


@pytest.fixture
def compare(notebook):
    def compare(variants, rows=ROWS, **options):
        return notebook.batch().compare(rows, variants, llm=notebook.llm, store=notebook.store, **options)

    return compare


def test_each_variant_gets_exact_figures_and_a_second_call_buys_nothing(compare, notebook, provider):
    provider.configure(
        respond=lambda call: "No." if (call.model, number_of(call)) == ("spare", 4) else answer(call)
    )
    variants = {"guess": {"prompt": BAD}, "spare": {"model": "spare"}}
    report = compare(variants, truth=TRUTH)
    table = report.table.set_index("variant")
    assert list(table.index) == ["current", "guess", "spare"]
    assert list(table["accuracy"]) == [1, 10 / 30, 29 / 30]
    assert tuple(table.loc["guess", ["accuracy_low", "accuracy_high"]]) == binomtest(10, 30).proportion_ci()
    assert list(table["p_value"][1:]) == [binomtest(0, 20).pvalue, 1]
    assert list(table["failed"]) == [0, 0, 1]
    assert report.findings == [
        "guess is 66.7 points less accurate than current. That is beyond chance (p < 0.001).",
        "spare is 3.3 points less accurate than current. That could be chance (p = 1).",
    ]
    assert len(report.disagreements) == 20
    assert report.disagreements.loc[4].to_dict() == {
        "id": 4,
        "text": "ticket 4",
        "truth": "tech",
        "current": "tech",
        "guess": "billing",
        "spare": None,
    }

    billed = provider.stats.billed
    assert compare(variants, truth=TRUTH).table.equals(report.table)
    chosen = notebook.run(ROWS, prompt=BAD)
    assert provider.stats.billed == billed
    assert table.loc["guess", "cost_per_1000"] == pytest.approx(chosen.table["_cost_usd"].mean() * 1000)


def test_without_truth_it_gives_agreement_and_a_variant_may_name_another_provider(compare):
    with SimulatedProvider(respond=lambda call: {"team": "tech", "urgent": number_of(call) < 6}) as other:
        variants = {"local": {"llm": OpenAIProvider(base_url=other.base_url, model="small")}}
        report = compare(variants)
        assert list(report.table["accuracy"]) == [1, 8 / 30]
        assert list(compare(variants, fields=["team"]).table["accuracy"]) == [1, 10 / 30]
        assert {call.model for call in other.calls} == {"small"}
    assert "local agrees with current on 26.7%" in report._repr_html_()
    assert "price is unknown: local" in report.to_html()


def test_the_report_is_one_file_in_which_text_stays_text(compare, tmp_path):
    rows = ROWS.assign(text='<img src=x onerror="alert(1)"> ' + ROWS["text"])
    compare({"<b>é</b>": {"prompt": BAD}}, rows, truth=TRUTH).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert not {"img", "b", "script", "link"} & set(re.findall(r"<(\w+)", page))
    assert page.count("&lt;img src=x") == 20
    assert page.count("<circle") == 2


@pytest.mark.parametrize(
    ("variants", "options", "words"),
    [
        ({"a": {"promt": BAD}}, {}, "Variant 'a': it cannot change 'promt'"),
        ({"a": {"prompt": "{title}"}}, {}, "Variant 'a': There is no column 'title'"),
        ({"a": {"output": None}}, {"truth": TRUTH}, "Variant 'a': compare names 'team'"),
        ({"current": {}}, {}, "another"),
        ({"a": "spare"}, {}, "what it changes"),
        ({}, {"truth": {"team": "text"}}, "team cannot be 'ticket 0'"),
    ],
)
def test_a_mistake_is_named_before_any_variant_is_asked(compare, provider, variants, options, words):
    with pytest.raises(BatchError, match=words):
        compare(variants, **options)
    assert provider.stats.requests == 0
