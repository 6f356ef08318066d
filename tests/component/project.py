"""A project laid out as `create-dagster project` lays it out, and the `dg` command run in it."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

PYPROJECT = """
[project]
name = "shop"
version = "0.1.0"

[tool.dg]
directory_type = "project"

[tool.dg.project]
root_module = "shop"

[tool.dg.cli.telemetry]
enabled = false
"""
DEFINITIONS = """
from pathlib import Path

from dagster import definitions, load_from_defs_folder


@definitions
def defs():
    return load_from_defs_folder(path_within_project=Path(__file__).parent)
"""


class Project:
    def __init__(self, folder):
        self.root = folder / "shop"
        self.home = folder / "home"
        self.defs = self.root / "src" / "shop" / "defs"
        self.defs.mkdir(parents=True)
        self.home.mkdir()
        (self.home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
        (self.root / "pyproject.toml").write_text(PYPROJECT)
        (self.defs / "__init__.py").touch()
        (self.defs.parent / "__init__.py").touch()
        (self.defs.parent / "definitions.py").write_text(DEFINITIONS)

    def dg(self, *arguments, succeeds=True, **variables):
        paths = [str(self.root / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables |= {"DAGSTER_HOME": str(self.home), "PYTHONPATH": os.pathsep.join(paths)}
        done = subprocess.run(
            [Path(sys.executable).with_name("dg"), *arguments],
            cwd=self.root,
            env=os.environ | {"DAGSTER_DG_UPDATE_CHECK_ENABLED": "false"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    def table(self, name):
        return pd.read_pickle(self.home / "storage" / name)
