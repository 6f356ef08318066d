"""Annotations are evaluated late, so they may name what only a type checker imports."""

import inspect
from typing import TYPE_CHECKING

import pandas as pd
import pytest

import perf_dagster
from perf_dagster import BatchResource, OpenAIProvider, llm_batch

if TYPE_CHECKING:
    from collections.abc import Mapping

    from pandas import DataFrame


def test_a_prompt_and_a_check_may_have_such_annotations(provider, sqlite_url):
    def prompt(row: Mapping[str, str]) -> str:
        return row["text"]

    def has_two_rows(table: DataFrame, previous: DataFrame | None) -> bool:
        return len(table) == 2

    result = llm_batch("triage", prompt=prompt, model="model", checks=[has_two_rows]).run(
        pd.DataFrame({"text": ["a", "b"]}),
        llm=OpenAIProvider(base_url=provider.base_url),
        store=BatchResource(store_url=sqlite_url),
    )
    assert (result.verdict["mode"], result.checks["has_two_rows"].passed) == ("all", True)


@pytest.mark.parametrize("name", perf_dagster.__all__)
def test_a_notebook_can_show_every_public_signature(name):
    public = getattr(perf_dagster, name)
    ours = [
        member
        for key, member in [(name, public), *inspect.getmembers_static(public)]
        if inspect.isfunction(member) and member.__module__.startswith("perf_dagster") and key[0] != "_"
    ]
    assert callable(public)
    for function in ours:
        assert str(inspect.signature(function)).startswith("(")
