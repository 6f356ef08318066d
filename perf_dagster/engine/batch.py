"""A batch's definition, joined to the provider and the store of one deployment."""

from functools import cached_property

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.definition import (
    BatchDefinition,
    ProviderSettings,
)
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.store import Store
from perf_dagster.wire import FORMATS


class Batch(BoundDefinition):
    def __init__(
        self, definition: BatchDefinition, provider: ProviderSettings, store: Store, period: str = ""
    ) -> None:
        super().__init__(definition, provider)
        self.store = store
        self.stored = store.batch(definition.batch_id)
        self.plans = self.stored.plans(period)
        self.period = period

    @cached_property
    def reader(self) -> OutcomeReader:
        ours = self.provider.endpoint.format
        return OutcomeReader(
            self.stored.answers,
            self.definition.output,
            {**FORMATS, ours.name: ours},
            lambda origin: self.pricer(origin.model, origin.by_batch_api),
        )
