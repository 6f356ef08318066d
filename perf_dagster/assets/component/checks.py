"""The YAML spelling of `checks` and `corrections`."""

from typing import Annotated, Any

import dagster as dg
from pydantic import ConfigDict, Field, create_model

from perf_dagster.assets.component.attributes import (
    Attributes,
    attribute_fields,
    attributes_of,
    given,
    located,
)
from perf_dagster.assets.side_tables import is_file
from perf_dagster.policy.checks import Accuracy, Drift
from perf_dagster.records import BatchError


def _asset_or_file(context: dg.ResolutionContext, written: str | None) -> Any:
    name = written and str(context.resolve_value(written))
    return located(context, written) if is_file(name) else name


TableName = Annotated[Any, dg.Resolver(_asset_or_file, model_field_type=str)]


class _Labelled(Attributes):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    labelled: TableName = Field(description="The key of an asset, or a file relative to this one.")


AccuracyAttributes = create_model(
    "Accuracy",
    __base__=_Labelled,
    __doc__=Accuracy.__doc__,
    **attribute_fields(Accuracy, leave_out=["labelled"]),
)
AccuracyAttributes.builds = Accuracy
DriftAttributes = attributes_of(Drift)


class CheckAttributes(Attributes):
    accuracy: AccuracyAttributes | None = None  # type: ignore[valid-type]
    drift: DriftAttributes | None = None  # type: ignore[valid-type]

    def build(self) -> Any:
        checks = list(given(self).values())
        if len(checks) != 1:
            raise BatchError("Each entry of checks must be one accuracy or one drift.")
        return checks[0]
