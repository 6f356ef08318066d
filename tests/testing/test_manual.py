import re
from pathlib import Path

import pytest

from perf_dagster.testing import Stats
from perf_dagster.testing.settings import Settings

MANUAL = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def run(code):
    names = {}
    exec(code, names)
    return names


def test_every_setting_and_count_has_a_row():
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", MANUAL, re.MULTILINE))
    names = (*Settings.__struct_fields__, *Stats.__struct_fields__)
    assert [name for name in names if f"`{name}`" not in first_cells] == []


def test_the_scripted_example(provider, ask):
    provider.configure(respond=run(EXAMPLES[1])["respond"])
    assert ask("my password").status_code == 500
    assert ask("my password").json()["choices"][0]["message"]["refusal"] == "I cannot help with that."


@pytest.mark.slow
def test_the_pipeline_example(tmp_path):
    run(EXAMPLES[0])["test_a_second_run_buys_nothing"](tmp_path)
