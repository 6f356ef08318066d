"""The tables that a plan reads beside its source: labelled rows and corrections."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from perf_dagster.assets.layout import Source, path_of_period
from perf_dagster.engine.checks.check import LoadTable
from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.inputs import is_path, resolve_path
from perf_dagster.policy.checks import Accuracy
from perf_dagster.records import BatchError


def side_assets(definition: BatchDefinition) -> list[dg.AssetKey]:
    tables = [check.labelled for check in definition.checks if isinstance(check, Accuracy)]
    return list(dict.fromkeys(filter(None, map(_asset_key, [*tables, definition.corrections]))))


def table_loader(loaded: Mapping[dg.AssetKey, object], period: str = "") -> LoadTable:
    def load(table: Any) -> object:
        key = _asset_key(table)
        if key is None:
            return path_of_period(resolve_path(table), period) if is_file(table) else table
        if key not in loaded:
            name = key.to_user_string()
            raise BatchError(
                f'Only a Dagster run can load the asset {name}. Pass tables={{"{name}": frame}}.'
            )
        return loaded[key]

    return load


def is_file(table: object) -> bool:
    return is_path(table) or (isinstance(table, str) and Source.looks_like_a_file(table))


def _asset_key(table: object) -> dg.AssetKey | None:
    match table:
        case dg.AssetsDefinition() if len(table.keys) > 1:
            raise BatchError("Labelled rows or corrections are given as several assets. Give the key of one.")
        case dg.AssetsDefinition() | dg.AssetSpec() | dg.SourceAsset():
            return table.key
        case dg.AssetKey():
            return table
        case str() if not is_file(table):
            return dg.AssetKey.from_user_string(table)
    return None
