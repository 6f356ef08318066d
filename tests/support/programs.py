"""Programs that some tests need beside Python."""

import os
import shutil

import pytest


def require_program(*names, package, path=None):
    """The full path of the first of these programs that is installed.

    Without any, the test is skipped; under CI=true, where every test must run, it fails.
    """
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    message = f"`{names[0]}` was not found. Install it (on Debian: apt-get install {package})."
    if os.environ.get("CI") == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)
