"""OpenAI's Embeddings."""

from perf_dagster.testing.apis.base import Api, Body, Completion, ModelRequest, Question, positive_integer
from perf_dagster.testing.defaults import count_tokens, default_embedding
from perf_dagster.testing.http import Request
from perf_dagster.testing.script import Rejected
from perf_dagster.testing.settings import Settings
from perf_dagster.testing.vendors import OPENAI

MAX_INPUTS = 2048
MAX_INPUT_TOKENS = 8192
MAX_REQUEST_TOKENS = 300_000
MAX_DIMENSIONS = 16_384


class Embeddings(Api):
    name = "embeddings"
    route = "/embeddings"
    vendor = OPENAI
    writes_text = False

    def questions(self, body: Body, request: Request) -> list[Question]:
        inputs = body["input"] if isinstance(body["input"], list) else [body["input"]]
        if not 1 <= len(inputs) <= MAX_INPUTS or not all(text and isinstance(text, str) for text in inputs):
            raise Rejected(400, f"input: must be 1 to {MAX_INPUTS} strings, none of them empty")
        if (positive_integer(body, "dimensions") or 0) > MAX_DIMENSIONS:
            raise Rejected(400, f"dimensions: must be at most {MAX_DIMENSIONS}")
        if body.get("encoding_format") not in (None, "float", "base64"):
            raise Rejected(400, "encoding_format: must be float or base64")

        tokens = [count_tokens(text) for text in inputs]
        if max(tokens) > MAX_INPUT_TOKENS:
            message = f"The maximum context length is {MAX_INPUT_TOKENS} tokens; an input has {max(tokens)}."
            raise Rejected(400, message, "context_length_exceeded")
        if sum(tokens) > MAX_REQUEST_TOKENS:
            message = f"Requested {sum(tokens)} tokens, max {MAX_REQUEST_TOKENS} tokens per request"
            raise Rejected(400, message, "max_tokens_per_request")
        return list(map(Question, inputs, tokens, strict=True))

    def reply(self, asked: ModelRequest, completions: list[Completion], settings: Settings) -> Body:
        dimensions = asked.body.get("dimensions") or settings.embedding_dimensions
        packed = asked.body.get("encoding_format") == "base64"
        data = []
        for index, completion in enumerate(completions):
            vector = default_embedding(completion.text, dimensions)
            # msgspec writes bytes as base64.
            embedding = vector.astype("<f4", copy=False).tobytes() if packed else vector.tolist()
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        reply: Body = {"object": "list", "data": data, "model": asked.model}
        if settings.usage:
            tokens = sum(completion.input_tokens for completion in completions)
            reply["usage"] = {"prompt_tokens": tokens, "total_tokens": tokens}
        return reply
