"""The model APIs, a module each: how a request is read, and how its reply is written."""

from perf_dagster.testing.apis.base import Api, Body, Completion, ModelRequest, Prefix, Question
from perf_dagster.testing.apis.chat import Chat
from perf_dagster.testing.apis.embeddings import Embeddings
from perf_dagster.testing.apis.hosted import HOSTED
from perf_dagster.testing.apis.messages import Messages
from perf_dagster.testing.apis.responses import Responses

MESSAGES = Messages()
APIS: tuple[Api, ...] = (Chat(), Responses(), Embeddings(), MESSAGES, *HOSTED)


def api_at(path: str) -> Api | None:
    return next((api for api in APIS if path.endswith(api.route)), None)


__all__ = ["MESSAGES", "Api", "Body", "Completion", "ModelRequest", "Prefix", "Question", "api_at"]
