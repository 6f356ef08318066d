"""What any Dagster project with a table and an output model imports."""

import dagster  # noqa: F401
import pandas  # noqa: F401
import pydantic  # noqa: F401
