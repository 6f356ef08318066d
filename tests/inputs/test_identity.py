import json
import os
import subprocess
import sys
from types import ModuleType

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
    "TEXT = 'WORD'\ndef prompt(row):\n    return [TEXT for _ in row]",
    "def helper():\n    return 'WORD' or helper()\nprompt = lambda row: helper()",
    "L = {'a': ['WORD'], 'b': {'x', 'y', 'z'}}\nprompt = lambda row: str(L)",
    "class C:\n    TEXT = 'WORD'\nprompt = lambda row: C.TEXT",
    "class C:\n    @staticmethod\n    def text():\n        return 'WORD'\nprompt = lambda row: C.text()",
    "import enum\nclass E(enum.StrEnum):\n    A = 'WORD'\nprompt = lambda row: ', '.join(E)",
    "import dataclasses as d\n@d.dataclass\nclass C:\n    a: str = 'WORD'\nprompt = lambda row, c=C(): c",
    "import types\nm = types.ModuleType('m')\nm.TEXT = 'WORD'\nprompt = lambda row: m.TEXT",
    "import string\nprompt = lambda row, t=string.Template('WORD'): t.substitute(row)",
    "import jinja2\nprompt = lambda row, t=jinja2.Template('WORD'): t.render(row)",
    "import time\nNOW = time.time_ns()\nTEXT = f'WORD {NOW}'\nprompt = lambda row: TEXT",
    "import datetime\nprompt = lambda row, start=datetime.datetime.now(): 'WORD'",
    "from os.path import join\nfrom json import dumps\nprompt = lambda row: dumps(join('WORD'))",
    "import dagster\nT = dagster.EnvVar('WORD')\nprompt = lambda row: T.get_value()",
    "class C:\n    __slots__ = ['a']\nc = C()\nc.a = 'WORD'\nprompt = lambda row: c.a",
    "import pydantic\nclass M(pydantic.BaseModel):\n    WORD: str\nprompt = lambda r: M.model_json_schema()",
    "TEXT = ', '.join({'WORD', 'x', 'y', 'z'})\nprompt = lambda row: TEXT",
    "import logging, uuid\nRUN = uuid.uuid4().hex\nprompt = lambda r: logging.info(RUN) or 'WORD'",
]


def identity(path, code):
    path.write_text(code)
    return identity_of(load(path))


def load(path):
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module.prompt


def identity_of(prompt):
    return json.dumps(RowSpec(key="id", prompt=prompt).identity)


@pytest.mark.parametrize("code", DEFINITIONS)
def test_identity_follows_edits_and_not_moves(code, tmp_path):
    original = identity(tmp_path / "a.py", code)
    assert identity(tmp_path / "moved.py", f"# A comment.\n\nx = 1\n{code}  # another") == original
    assert identity(tmp_path / "edited.py", code.replace("WORD", "EDIT")) != original


def test_a_lambda_is_not_the_line_around_it(tmp_path):
    code = "other, prompt = lambda row: 'other', lambda row: 'mine'"
    assert identity(tmp_path / "a.py", code) == identity(tmp_path / "b.py", "prompt = lambda row: 'mine'")


@pytest.mark.slow
def test_identity_is_the_same_in_another_process(tmp_path):
    here = [identity(tmp_path / f"{n:02}.py", code) for n, code in enumerate(DEFINITIONS)]
    script = (
        "import sys; from pathlib import Path; from tests.inputs.test_identity import identity_of, load\n"
        "for path in sys.argv[1:]:\n"
        "    print(identity_of(load(Path(path))))"
    )
    command = [sys.executable, "-c", script, *sorted(tmp_path.glob("*.py"))]
    there = subprocess.check_output(command, text=True, env={**os.environ, "PYTHONHASHSEED": "1"})
    assert there.splitlines() == here


def test_a_constant_counts_wherever_it_comes_from(tmp_path):
    code = f"TEXT = open({str(tmp_path / 'prompt.txt')!r}).read()\nprompt = lambda row: TEXT"
    found = set()
    for text in ("one", "two", "one"):
        (tmp_path / "prompt.txt").write_text(text)
        found.add(identity(tmp_path / "a.py", code))
    assert len(found) == 2


def test_a_constant_that_is_set_below_the_batch_counts(tmp_path):
    code = "from perf_dagster.inputs import RowSpec\nprompt = RowSpec(key='id', prompt=lambda row: T)\nT = "
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(code + repr(name))
    assert load(tmp_path / "a.py").identity != load(tmp_path / "b.py").identity


@pytest.mark.parametrize(
    "code",
    [
        "seen = []\ndef note():\n    seen.append(1)\nprompt = lambda row: note() or len(seen)",
        "cache = {}\ndef prompt(row):\n    cache['a'] = 1",
        "calls = 0\ndef prompt(row):\n    global calls\n    calls += 1",
        "import collections\nD = collections.defaultdict(list)\nprompt = lambda row: D['a']",
        "class P:\n    n = 0\n    def __call__(self, row):\n        self.n += 1\nprompt = P()",
        "def make(seen):\n    return lambda row: seen.append(row)\nprompt = make([])",
    ],
)
def test_what_a_function_changes_as_it_runs_does_not_count(code, tmp_path):
    before = identity(tmp_path / "a.py", code)
    prompt = load(tmp_path / "a.py")
    prompt({})
    assert identity_of(prompt) == before


def test_no_secret_is_in_the_identity_and_a_new_one_changes_nothing(tmp_path, monkeypatch):
    code = "import os\nK = os.environ['CRM_TOKEN']\nprompt = lambda row, key='hunter2': K"
    monkeypatch.setenv("CRM_TOKEN", "old-token")
    before = identity(tmp_path / "a.py", code)
    monkeypatch.setenv("CRM_TOKEN", "new-token")
    assert identity(tmp_path / "a.py", code) == before
    assert "hunter2" not in before


def test_key_and_keep_are_part_of_the_identity():
    options = [("a", ()), ("b", ()), (None, ()), ("_key", ()), ("a", "b"), ("a", True)]
    assert len({json.dumps(RowSpec(key=k, prompt="{x}", keep=keep).identity) for k, keep in options}) == 6
