"""The built-in wire formats, and those that installed packages add."""

from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points

from perf_dagster.records import BatchError
from perf_dagster.wire.format import WireFormat
from perf_dagster.wire.formats.anthropic_messages import AnthropicMessages
from perf_dagster.wire.formats.openai_chat import OpenAIChat
from perf_dagster.wire.formats.openai_embeddings import OpenAIEmbeddings
from perf_dagster.wire.formats.openai_responses import OpenAIResponses
from perf_dagster.wire.formats.packed import PackedRow

OPENAI_CHAT: WireFormat = OpenAIChat()
OPENAI_RESPONSES: WireFormat = OpenAIResponses()
OPENAI_EMBEDDINGS: WireFormat = OpenAIEmbeddings()
ANTHROPIC_MESSAGES: WireFormat = AnthropicMessages()
PACKED_ROW: WireFormat = PackedRow()

ENTRY_POINT_GROUP = "perf_dagster.formats"

_BUILT_IN = {
    format.name: format
    for format in (OPENAI_CHAT, OPENAI_RESPONSES, OPENAI_EMBEDDINGS, PACKED_ROW, ANTHROPIC_MESSAGES)
}


class _Formats(Mapping[str, WireFormat]):
    """By name. Another package's format is imported only when it is asked for."""

    def __getitem__(self, name: str) -> WireFormat:
        return _BUILT_IN[name] if name in _BUILT_IN else _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(_BUILT_IN.keys() | entry_points(group=ENTRY_POINT_GROUP).names))

    def __len__(self) -> int:
        return len(set(iter(self)))


FORMATS: Mapping[str, WireFormat] = _Formats()


def unknown_format(name: str) -> BatchError:
    return BatchError(
        f"Some stored replies are in the format {name!r}, which no installed package provides. Add "
        f'{name} = "your_module:YourFormat" under [project.entry-points."{ENTRY_POINT_GROUP}"] in your '
        "pyproject.toml, and install your package again. Or use the provider that bought them."
    )


def _load(name: str) -> WireFormat:
    entry = entry_points(group=ENTRY_POINT_GROUP)[name]
    try:
        format = entry.load()()
    except Exception as error:  # a user's module may raise anything
        raise BatchError(f"The format {name!r} could not be made from {entry.value}: {error!r}") from error
    if not isinstance(format, WireFormat) or format.name != name:
        raise BatchError(f"The entry point {entry.value} must be a WireFormat class whose name is {name!r}.")
    return format
