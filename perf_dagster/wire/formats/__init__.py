"""The built-in wire formats."""

from collections.abc import Mapping

from perf_dagster.wire.format import WireFormat
from perf_dagster.wire.formats.anthropic_messages import AnthropicMessages
from perf_dagster.wire.formats.openai_chat import OpenAIChat
from perf_dagster.wire.formats.openai_embeddings import OpenAIEmbeddings
from perf_dagster.wire.formats.openai_responses import OpenAIResponses

OPENAI_CHAT: WireFormat = OpenAIChat()
OPENAI_RESPONSES: WireFormat = OpenAIResponses()
OPENAI_EMBEDDINGS: WireFormat = OpenAIEmbeddings()
ANTHROPIC_MESSAGES: WireFormat = AnthropicMessages()

FORMATS: Mapping[str, WireFormat] = {
    format.name: format for format in (OPENAI_CHAT, OPENAI_RESPONSES, OPENAI_EMBEDDINGS, ANTHROPIC_MESSAGES)
}
