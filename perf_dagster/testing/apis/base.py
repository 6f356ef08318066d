"""What the model APIs have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from perf_dagster.testing.defaults import count_tokens
from perf_dagster.testing.http import Request, parse
from perf_dagster.testing.instances import Maker
from perf_dagster.testing.script import Finish, Rejected
from perf_dagster.testing.settings import Settings
from perf_dagster.testing.streams import SERVER_SENT, Framing
from perf_dagster.testing.vendors import Vendor

type Body = dict[str, Any]
MEDIA_TOKENS = 85  # for an image or a file, whatever its size

_BODY = msgspec.json.Decoder(Body)


class Prefix(Struct, frozen=True, gc=False):
    """The start of a prompt, up to the last block that is marked for caching."""

    key: int
    tokens: int
    ttl: str | None


class Question(Struct, gc=False):
    """One row of a request."""

    prompt: str
    input_tokens: int
    prefix: Prefix | None = None
    output_cap: int | None = None
    instance: Maker | None = None  # makes the answer, when the request has a schema
    thinks: bool = False


class Completion(Struct, gc=False):
    """One billed row."""

    text: str
    finish: Finish
    input_tokens: int  # cache reads and writes included
    output_tokens: int
    latency_s: float | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    confidence: float = 1.0


class ModelRequest(Struct, gc=False):
    """A model request, live or from a batch, once it has been read."""

    api: Api
    request: Request
    body: Body
    model: str
    questions: list[Question]
    batch: bool


class Api(ABC):
    name: str
    route: str
    vendor: Vendor
    writes_text = True
    framing: Framing = SERVER_SENT

    @abstractmethod
    def questions(self, body: Body, request: Request) -> list[Question]: ...

    @abstractmethod
    def reply(self, asked: ModelRequest, completions: list[Completion], settings: Settings) -> Body: ...

    def is_streamed(self, body: Body) -> bool:
        return bool(body.get("stream"))

    def model(self, body: Body, request: Request) -> Any:
        # Azure's older URLs name the model in the path, and the body's is then ignored.
        return request.path.partition("/deployments/")[2].partition("/")[0] or body.get("model")

    def read(self, data: bytes | msgspec.Raw, request: Request, *, batch: bool = False) -> ModelRequest:
        body = parse(data, _BODY)
        model = self.model(body, request)
        if not model or not isinstance(model, str):
            raise Rejected(400, "model: the field is required")
        if body.get("stream") and (batch or not self.writes_text):
            raise Rejected(400, "stream: this request cannot be streamed")
        if body.get("stream_options") and not body.get("stream"):
            raise Rejected(400, "stream_options: only allowed when stream is true")
        try:
            return ModelRequest(self, request, body, model, self.questions(body, request), batch)
        except KeyError as error:
            raise Rejected(400, f"{error.args[0]}: the field is required") from None
        except (TypeError, AttributeError) as error:
            raise Rejected(400, f"A field of the request has the wrong type: {error}") from None


class Conversation(Struct, frozen=True):
    """One API's words for the parts of a list of messages."""

    roles: Collection[str]
    text_types: Collection[str]
    other_types: Collection[str]
    cache_mark: str

    def read(self, messages: list[Body], system: Any = None) -> Question:
        if not messages:
            raise Rejected(400, "At least one message is required.")
        question = Question("", 0)
        so_far: list[str] = []
        if system:
            self._read_content(system, question, so_far)
        for message in messages:
            role = message["role"]
            if role not in self.roles:
                raise Rejected(400, f"role: {role!r} is not one of {', '.join(self.roles)}")
            text = self._read_content(message["content"], question, so_far)
            if role == "user":
                question.prompt = text
        return question

    def _read_content(self, content: Any, question: Question, so_far: list[str]) -> str:
        if isinstance(content, str):
            question.input_tokens += count_tokens(content)
            so_far.append(content)
            return content
        texts = []
        for part in content or ():
            if part["type"] in self.text_types:
                texts.append(part["text"])
                question.input_tokens += count_tokens(part["text"])
                so_far.append(part["text"])
            elif part["type"] in self.other_types:
                question.input_tokens += MEDIA_TOKENS
                so_far.append(str(part))
            else:
                raise Rejected(400, f"type: {part['type']!r} is not a kind of content that this API takes")
            if mark := part.get(self.cache_mark):
                question.prefix = Prefix(hash(tuple(so_far)), question.input_tokens, mark.get("ttl"))
        return "\n".join(texts)


def positive_integer(body: Body, name: str) -> int | None:
    value = body.get(name)
    if value is None or (type(value) is int and value > 0):
        return value
    raise Rejected(400, f"{name}: must be an integer of at least 1")
