import json
import os
import runpy
import subprocess
import sys

import pytest

from perf_dagster.inputs import RowSpec

# Each defines `prompt`, and asks something else when WORD is replaced.
DEFINITIONS = [
    "prompt = 'WORD {text}'",
    "def prompt(row):\n    return 'WORD' if row['a'] in {'x', 'y', 'z'} else 'b'",
    "other, prompt = lambda row: 'other', lambda row: 'WORD' + row['a']",
    "prompt = (lambda: lambda row: 'WORD')()",
    "def make(word):\n    return lambda row: word\nprompt = make('WORD')",
    "def prompt(row, word='WORD', marker=object()):\n    return word",
    "from functools import partial\nprompt = partial(lambda row, word, x: word, word='WORD', x=object())",
    "import functools\n@functools.cache\ndef prompt(row):\n    return 'WORD'",
    "class P:\n    def __call__(self, row):\n        return 'WORD'\nprompt = P()",
    "class P:\n    def ask(self, row):\n        return self.word\np = P()\np.word = 'WORD'\nprompt = p.ask",
    "prompt = eval(\"lambda row: [c for c in 'WORD' if c in {'x', 'y', 'z'}]\")",
    "prompt = 'WORD {text}'.format_map",
]


def identity(path, code):
    path.write_text(code)
    return json.dumps(RowSpec(key="id", prompt=runpy.run_path(str(path))["prompt"]).identity)


@pytest.mark.parametrize("code", DEFINITIONS)
def test_identity_follows_edits_and_not_moves(code, tmp_path):
    original = identity(tmp_path / "a.py", code)
    assert identity(tmp_path / "moved.py", f"# A comment.\n\nx = 1\n{code}  # another") == original
    assert identity(tmp_path / "edited.py", code.replace("WORD", "EDIT")) != original


def test_a_lambda_is_not_the_line_around_it(tmp_path):
    code = "other, prompt = lambda row: 'other', lambda row: 'mine'"
    assert identity(tmp_path / "a.py", code) == identity(tmp_path / "b.py", "prompt = lambda row: 'mine'")


def test_identity_is_the_same_in_another_process(tmp_path):
    here = [identity(tmp_path / f"{n:02}.py", code) for n, code in enumerate(DEFINITIONS)]
    script = (
        "import json, runpy, sys; from perf_dagster.inputs import RowSpec\n"
        "for path in sys.argv[1:]:\n"
        "    print(json.dumps(RowSpec(key='id', prompt=runpy.run_path(path)['prompt']).identity))"
    )
    command = [sys.executable, "-c", script, *sorted(tmp_path.glob("*.py"))]
    there = subprocess.check_output(command, text=True, env={**os.environ, "PYTHONHASHSEED": "1"})
    assert there.splitlines() == here


def test_key_and_keep_are_part_of_the_identity():
    options = [("a", ()), ("b", ()), (None, ()), ("_key", ()), ("a", "b"), ("a", True)]
    assert len({json.dumps(RowSpec(key=k, prompt="{x}", keep=keep).identity) for k, keep in options}) == 6
