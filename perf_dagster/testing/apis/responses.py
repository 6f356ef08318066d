"""OpenAI's Responses."""

import time

from perf_dagster.testing.apis.base import (
    Api,
    Body,
    Completion,
    Conversation,
    ModelRequest,
    Question,
    positive_integer,
)
from perf_dagster.testing.apis.chat import service_tier
from perf_dagster.testing.apis.logprobs import logprobs
from perf_dagster.testing.apis.schemas import openai_instance
from perf_dagster.testing.http import Request
from perf_dagster.testing.settings import Settings
from perf_dagster.testing.vendors import OPENAI, new_id

_CONVERSATION = Conversation(
    roles=("user", "system", "developer", "assistant"),
    text_types=("input_text", "output_text"),
    other_types=("input_image", "input_file", "refusal"),
    cache_mark="prompt_cache_breakpoint",
)

# A response repeats these fields of its request, with these defaults.
_ECHOED: Body = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": {"effort": None, "summary": None},
    "store": True,
    "temperature": 1.0,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": 1.0,
    "truncation": "disabled",
}


class Responses(Api):
    name = "responses"
    route = "/responses"
    vendor = OPENAI

    def questions(self, body: Body, request: Request) -> list[Question]:
        messages = body["input"]
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        question = _CONVERSATION.read(messages, body.get("instructions"))
        question.output_cap = positive_integer(body, "max_output_tokens")
        if output := (body.get("text") or {}).get("format"):
            question.instance = openai_instance(output["type"], output)
        return [question]

    def reply(self, asked: ModelRequest, completions: list[Completion], settings: Settings) -> Body:
        (completion,) = completions
        cut_off = completion.finish == "length"
        status = "incomplete" if cut_off else "completed"
        part: Body
        if completion.finish == "refusal":
            part = {"type": "refusal", "refusal": completion.text}
        else:
            part = {"type": "output_text", "text": completion.text, "annotations": (), "logprobs": ()}
            if "message.output_text.logprobs" in (asked.body.get("include") or ()):
                part["logprobs"] = logprobs(completion)
        reply: Body = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
            "model": asked.model,
            "output": [
                {
                    "id": new_id("msg_"),
                    "type": "message",
                    "status": status,
                    "role": "assistant",
                    "content": [part],
                }
            ],
            "service_tier": service_tier(asked.body),
            **_ECHOED,
        }
        for name, value in asked.body.items():
            if name in _ECHOED:
                reply[name] = value
        if settings.usage:
            reply["usage"] = {
                "input_tokens": completion.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": completion.cache_read_tokens,
                    "cache_write_tokens": completion.cache_write_tokens,
                },
                "output_tokens": completion.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": completion.input_tokens + completion.output_tokens,
            }
        return reply
