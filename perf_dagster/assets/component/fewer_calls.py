"""The YAML spelling of `escalate` and `distill`."""

from typing import Annotated, Any

import dagster as dg
from pydantic import Field, create_model

from perf_dagster.assets.component.attributes import Attributes, attribute_fields, given
from perf_dagster.assets.component.resources import ProviderAttributes
from perf_dagster.engine.distilling.option import Distill
from perf_dagster.engine.escalating.option import Escalate


class _Escalate(Attributes):
    """Ask a second model about the rows that a rule picks, and about those whose reply is unusable."""

    when: Annotated[dict[str, Any] | None, dg.Resolver.passthrough()] = Field(
        default=None, description="Picks a row if any of these fields has one of these values."
    )
    provider: ProviderAttributes | None = Field(default=None, description="Without it, the batch's.")

    def build(self) -> Escalate:
        return Escalate(**given(self, leave_out=["provider"]), llm=self.provider and self.provider.resource())


class _Distill(Attributes):
    """Let a local classifier learn from the model's answers, and label the rows that it is sure of."""

    features: str | None = Field(default=None, description="The asset key of an embedding batch.")

    def build(self) -> Distill:
        return Distill(**given(self))


EscalateAttributes = create_model(
    "Escalate",
    __base__=_Escalate,
    __doc__=_Escalate.__doc__,
    **attribute_fields(Escalate, leave_out=["when", "llm"]),
)
DistillAttributes = create_model(
    "Distill",
    __base__=_Distill,
    __doc__=_Distill.__doc__,
    **attribute_fields(Distill, leave_out=["features"]),
)
