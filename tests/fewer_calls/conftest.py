import pytest

from tests.fewer_calls.support import Triage, triage


@pytest.fixture
def triaging(notebook, provider):
    provider.configure(respond=triage)
    notebook.options["output"] = Triage
    return notebook
