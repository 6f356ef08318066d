"""Keeps the fingerprints of a batch whose answers 0.1.0 stored under an `endpoint_id` as it was typed.

A URL in `endpoint_id` now counts in one spelling, as `base_url` always has. Only the store can tell a
batch that has just moved from that `base_url` from one that has always had this `endpoint_id`.
"""

from dataclasses import replace

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.definition import BatchDefinition, ProviderSettings, short_hash
from perf_dagster.engine.planning.changes import DESCRIPTION
from perf_dagster.store import StoredBatch
from perf_dagster.store.plans import Plans


def bind(
    definition: BatchDefinition, provider: ProviderSettings, stored: StoredBatch, plans: Plans
) -> BoundDefinition:
    bound, endpoint = BoundDefinition(definition, provider), provider.endpoint
    if (endpoint.endpoint_id or endpoint.identity) == endpoint.identity:
        return bound
    # Decided once for all deployments, since they share the answers.
    state, name = stored.plans().batch_state, f"as_typed:{short_hash(endpoint.endpoint_id)}"
    if (as_typed := state.get(name)) is None:
        bought_under = {origin.definition for origin in stored.answers.origins().values()}
        published_since = plans.batch_state.get(DESCRIPTION) is not None  # 0.1.0 recorded none
        as_typed = bool(bought_under) and bound.definition_hash not in bought_under and not published_since
        state.set(name, as_typed)
    if not as_typed:
        return bound
    return BoundDefinition(definition, replace(provider, endpoint=replace(endpoint, id_as_typed=True)))
