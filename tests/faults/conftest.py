from tests.support.jobs import pipeline  # noqa: F401
