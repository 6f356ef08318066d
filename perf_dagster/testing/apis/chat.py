"""OpenAI's Chat Completions."""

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
from perf_dagster.testing.apis.logprobs import logprobs
from perf_dagster.testing.apis.schemas import anthropic_instance, openai_instance
from perf_dagster.testing.http import Request
from perf_dagster.testing.settings import Settings
from perf_dagster.testing.vendors import OPENAI, new_id

_CONVERSATION = Conversation(
    roles=("user", "system", "developer", "assistant", "tool"),
    text_types=("text",),
    other_types=("image_url", "file", "input_audio", "refusal"),
    cache_mark="prompt_cache_breakpoint",
)


def service_tier(body: Body) -> str:
    tier = body.get("service_tier")
    return "default" if tier is None or tier == "auto" else str(tier)


class Chat(Api):
    name = "chat"
    route = "/chat/completions"
    vendor = OPENAI

    def questions(self, body: Body, request: Request) -> list[Question]:
        question = _CONVERSATION.read(body["messages"])
        cap_name = "max_tokens" if body.get("max_completion_tokens") is None else "max_completion_tokens"
        question.output_cap = positive_integer(body, cap_name)
        if output := body.get("response_format"):
            question.instance = openai_instance(output["type"], output.get("json_schema", {}))
            if output["type"] == "json_schema" and "claude" in body.get("model", ""):
                anthropic_instance(output["json_schema"]["schema"])  # a gateway passes on Claude's refusal
        return [question]

    def reply(self, asked: ModelRequest, completions: list[Completion], settings: Settings) -> Body:
        (completion,) = completions
        refused = completion.finish == "refusal"
        reply: Body = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": asked.model,
            "choices": [
                {
                    "index": 0,
                    "message": {
                        "role": "assistant",
                        "content": None if refused else completion.text,
                        "refusal": completion.text if refused else None,
                        "annotations": (),
                    },
                    "logprobs": {"content": logprobs(completion), "refusal": None}
                    if asked.body.get("logprobs")
                    else None,
                    "finish_reason": "stop" if refused else completion.finish,
                }
            ],
            "service_tier": service_tier(asked.body),
            "system_fingerprint": "fp_simulated",
        }
        if settings.usage:
            reply["usage"] = {
                "prompt_tokens": completion.input_tokens,
                "completion_tokens": completion.output_tokens,
                "total_tokens": completion.input_tokens + completion.output_tokens,
                "prompt_tokens_details": {
                    "cached_tokens": completion.cache_read_tokens,
                    "cache_write_tokens": completion.cache_write_tokens,
                    "audio_tokens": 0,
                },
                "completion_tokens_details": _NO_SPECIAL_OUTPUT,
            }
        return reply


_NO_SPECIAL_OUTPUT = {
    "reasoning_tokens": 0,
    "audio_tokens": 0,
    "accepted_prediction_tokens": 0,
    "rejected_prediction_tokens": 0,
}
