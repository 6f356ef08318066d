"""A server, with the format that it is spoken to in."""

from dataclasses import dataclass

from perf_dagster.records import BatchError
from perf_dagster.wire.format import WireFormat
from perf_dagster.wire.server import Server


@dataclass(frozen=True, kw_only=True, repr=False)
class Endpoint(Server):
    format: WireFormat

    def __post_init__(self) -> None:
        path = self.parts.path.rstrip("/")
        if self.format.path and path.endswith(self.format.path):
            raise BatchError(f"base_url must not end in {self.format.path}, which is added to it.")
        super().__post_init__()

    def __repr__(self) -> str:
        return f"Endpoint({self.format.name}, {self.label})"
