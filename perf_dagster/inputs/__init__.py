"""From a user's table or files to keyed rows with rendered prompts."""

from perf_dagster.inputs.attachments import FileRef, Image, Pdf
from perf_dagster.inputs.carried import blank_names, carried_names
from perf_dagster.inputs.chunks import RowChunk
from perf_dagster.inputs.digests import same_inputs
from perf_dagster.inputs.keys import canonical_key
from perf_dagster.inputs.paths import Location, is_path, resolve_path, shown_path
from perf_dagster.inputs.restored import for_parquet, for_warehouse, to_frame
from perf_dagster.inputs.rows import read_rows
from perf_dagster.inputs.spec import RowSpec

__all__ = [
    "FileRef",
    "Image",
    "Location",
    "Pdf",
    "RowChunk",
    "RowSpec",
    "blank_names",
    "canonical_key",
    "carried_names",
    "for_parquet",
    "for_warehouse",
    "is_path",
    "read_rows",
    "resolve_path",
    "same_inputs",
    "shown_path",
    "to_frame",
]
