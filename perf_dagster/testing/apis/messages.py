"""Anthropic's Messages."""

import re
from contextlib import suppress

import msgspec

from perf_dagster.testing.apis.base import (
    Api,
    Body,
    Completion,
    Conversation,
    ModelRequest,
    Prefix,
    Question,
    positive_integer,
)
from perf_dagster.testing.apis.schemas import anthropic_instance, unchecked_instance
from perf_dagster.testing.http import Request
from perf_dagster.testing.script import Rejected
from perf_dagster.testing.settings import Settings
from perf_dagster.testing.vendors import ANTHROPIC, Vendor, new_id

_CONVERSATION = Conversation(
    roles=("user", "assistant"),
    text_types=("text",),
    other_types=("image", "document", "tool_use", "tool_result", "thinking"),
    cache_mark="cache_control",
)
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}
_VERSION_WITHOUT_SAMPLING = "2026-10-21"
_THINKS_BY_DEFAULT = re.compile(r"claude-[a-z]+-[5-9]")
_REFUSES_A_BUDGET = re.compile(r"claude-[a-z]+-(4-[7-9]|[5-9])")


class Messages(Api):
    name = "messages"
    route = "/messages"
    vendor: Vendor = ANTHROPIC

    def version(self, body: Body, request: Request) -> str:
        return request.headers.get(b"anthropic-version", b"").decode()

    def questions(self, body: Body, request: Request) -> list[Question]:
        if self.version(body, request) == _VERSION_WITHOUT_SAMPLING:
            for name in ("temperature", "top_p", "top_k"):
                if name in body:
                    raise Rejected(400, f"{name}: this version of the API does not take it")
        question = _CONVERSATION.read(body["messages"], body.get("system"))
        question.output_cap = positive_integer(body, "max_tokens")
        if question.output_cap is None:
            raise Rejected(400, "max_tokens: the field is required")
        question.thinks = _thinks(self.model(body, request), body.get("thinking") or {}, question.output_cap)
        if mark := body.get("cache_control"):  # at the top level, it marks the whole prompt
            key = hash(str((body.get("system"), body["messages"])))
            question.prefix = Prefix(key, question.input_tokens, mark.get("ttl"))
        # LiteLLM sends the older spelling, output_format.
        if output := (body.get("output_config") or {}).get("format") or body.get("output_format"):
            question.instance = anthropic_instance(output["schema"])
        elif tool := _forced_tool(body):  # how LiteLLM asks for a schema of a model that it does not know
            question.instance = unchecked_instance(tool["input_schema"])
        return [question]

    def reply(self, asked: ModelRequest, completions: list[Completion], settings: Settings) -> Body:
        (completion,) = completions
        refused = completion.finish == "refusal"
        reply: Body = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": asked.model,
            "content": [{"type": "text", "text": completion.text}] if completion.text and not refused else [],
            "stop_reason": _STOP_REASONS[completion.finish],
            "stop_sequence": None,
            "stop_details": (
                {"type": "refusal", "category": None, "explanation": completion.text} if refused else None
            ),
        }
        if (tool := _forced_tool(asked.body)) and completion.finish == "stop":
            with suppress(msgspec.DecodeError):  # a scripted text stays text
                arguments = msgspec.json.decode(completion.text)
                use = {"type": "tool_use", "id": new_id("toolu_"), "name": tool["name"], "input": arguments}
                reply |= {"content": [use], "stop_reason": "tool_use"}
        if settings.usage:
            prefix = asked.questions[0].prefix
            read, written = completion.cache_read_tokens, completion.cache_write_tokens
            written_for_an_hour = written if prefix is not None and prefix.ttl == "1h" else 0
            reply["usage"] = {
                "input_tokens": completion.input_tokens - read - written,
                "cache_creation_input_tokens": written,
                "cache_read_input_tokens": read,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": written - written_for_an_hour,
                    "ephemeral_1h_input_tokens": written_for_an_hour,
                },
                "output_tokens": completion.output_tokens,
                "service_tier": "batch" if asked.batch else "standard",
            }
        return reply


def _thinks(model: str, thinking: Body, output_cap: int) -> bool:
    if thinking.get("type") == "enabled":
        if _REFUSES_A_BUDGET.search(model):
            raise Rejected(400, "thinking.type.enabled is not supported for this model. Use adaptive.")
        if thinking["budget_tokens"] >= output_cap:
            raise Rejected(400, "max_tokens must be greater than thinking.budget_tokens")
    return thinking["type"] != "disabled" if thinking else bool(_THINKS_BY_DEFAULT.search(model))


def _forced_tool(body: Body) -> Body | None:
    name = (body.get("tool_choice") or {}).get("name")
    return next((tool for tool in body.get("tools", ()) if name and tool["name"] == name), None)
