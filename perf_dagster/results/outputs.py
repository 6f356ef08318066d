"""Judges a paid reply: it gives a row's answer, or the reason why it is unusable."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, PydanticUserError, RootModel, ValidationError

from perf_dagster.records import BatchError, Finish, Problem, Reply
from perf_dagster.results import vectors
from perf_dagster.results.column_schema import column_schema_of
from perf_dagster.results.columns import Schema, cells_of, columns_of
from perf_dagster.results.extraction import after_reasoning, read_json
from perf_dagster.results.model_reader import ModelReader
from perf_dagster.results.schema_reader import SchemaReader, without_computed_values

EMPTY = "empty"
INVALID = "invalid"
CUT_OFF = "cut_off"
REFUSED = "refused"
WORTH_ASKING_AGAIN = (EMPTY, INVALID)

MAX_MESSAGE_CHARS = 500


class Output(ABC):
    """The kind of answer that a batch expects."""

    fields: list[pa.Field]
    request_schema: dict[str, Any] | None = None
    column_schema: dict[str, Any] | None = None
    labels: Sequence[str] = ()  # the fields whose values come from a fixed set
    embeds = False

    def judge(self, reply: Reply, output_cap: int | None) -> Any:
        """The answer, in the form that `arrays` takes, or a `Problem`."""
        if reply.finish is not Finish.COMPLETE:
            return _unfinished(reply, output_cap)
        if not reply.content or (not self.embeds and reply.content.isspace()):
            return Problem(EMPTY, "The reply is empty.")
        return self._read(reply.content)

    @abstractmethod
    def arrays(self, answers: Sequence[Any]) -> list[pa.Array]:
        """One array for each of `fields`."""

    def _read(self, content: Any) -> Any:
        return content


def _unfinished(reply: Reply, output_cap: int | None) -> Problem:
    if reply.finish is Finish.CUT_OFF:
        cap = "the provider's own limit" if output_cap is None else f"max_output_tokens={output_cap}"
        return Problem(CUT_OFF, f"The reply was cut off at {cap}.")
    if reply.finish is Finish.REFUSED:
        return Problem(REFUSED, _fit_to_show(f"The model refused. {reply.content!s}"))
    return Problem(INVALID, "The provider marked the reply as not being an answer.")


class TextOutput(Output):
    def __init__(self, column: str | None = None) -> None:
        self.fields = [pa.field(column or "answer", pa.string(), nullable=False)]

    def arrays(self, answers: Sequence[str]) -> list[pa.Array]:
        return [pa.array(answers, pa.string())]

    def _read(self, content: str) -> str | Problem:
        return after_reasoning(content) or Problem(EMPTY, "The reply holds reasoning, but no answer.")


class RawOutput(TextOutput):
    """The reply's whole text, reasoning included."""

    def _read(self, content: str) -> str:
        return content


class EmbeddingOutput(Output):
    embeds = True

    def __init__(self) -> None:
        self.fields = [vectors.EMBEDDING]

    def arrays(self, answers: Sequence[bytes]) -> list[pa.Array]:
        return [vectors.from_bytes(answers)]


class JsonOutput(Output):
    """An answer with named fields, each of which is a column."""

    def __init__(self, column_schema: dict[str, Any], read: Callable[[str, Any], Any]) -> None:
        self.column_schema = column_schema
        self._read_document = read
        self._columns = columns_of(column_schema)
        self.fields = [pa.field(name, column.type, column.nullable) for name, column in self._columns.items()]
        self.labels = [name for name, column in self._columns.items() if column.is_label]

    def arrays(self, answers: Sequence[dict[str, Any]]) -> list[pa.Array]:
        return list(
            pa.array(answers, pa.struct([field.with_nullable(True) for field in self.fields])).flatten()
        )

    def _read(self, content: str) -> dict[str, Any] | Problem:
        try:
            return cells_of(self._columns, read_json(content, self._read_document))
        except Exception as error:  # the user's validators may raise anything
            return Problem(INVALID, explain("The reply does not fit the output", error))


class ModelOutput(JsonOutput):
    def __init__(self, model: type[BaseModel]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)) or issubclass(model, RootModel):
            raise BatchError(f"output must be a pydantic model class with named fields, not {model!r}.")
        try:
            self.request_schema = model.model_json_schema()
            column_schema = column_schema_of(model)
        except PydanticUserError as error:
            raise BatchError(f"output={model.__name__} has no JSON schema: {error.message}") from None
        self.reader = ModelReader(model, self.request_schema)
        super().__init__(column_schema, self.reader.read)
        if not self.fields:
            raise BatchError(f"output={model.__name__} has no fields. Add one, or leave output out for text.")
        self.model = model

    def request_names(self, fields: Sequence[str]) -> list[str]:
        """What a reply calls these fields."""
        aliases = {name: field.validation_alias for name, field in self.model.model_fields.items()}
        return [alias if isinstance(alias := aliases.get(name), str) else name for name in fields]


class SchemaOutput(JsonOutput):
    """Reads replies by a plan's stored column schema alone, so no validator or serializer runs.

    A field that the reply lacks takes its default, or is null if it is optional. A computed field is null.
    """

    def __init__(self, column_schema: Schema) -> None:
        schema = without_computed_values(column_schema)
        super().__init__(schema, SchemaReader(schema).read)


def explain(what: str, error: Exception) -> str:
    if isinstance(error, ValidationError):
        places = ((".".join(map(str, detail["loc"])), detail["msg"]) for detail in error.errors())
        why = "; ".join(f"{place}: {message}" if place else message for place, message in places)
    else:
        why = traceback.format_exception_only(error)[0].removeprefix("ValueError: ")
    return _fit_to_show(f"{what}: {why}")


def _fit_to_show(message: str) -> str:
    """Without half characters, which Arrow refuses, or NUL, which PostgreSQL does."""
    return message.strip()[:MAX_MESSAGE_CHARS].encode(errors="replace").decode().replace("\0", "?")
