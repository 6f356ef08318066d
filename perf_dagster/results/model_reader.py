"""Reads a reply with the user's output model."""

from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from perf_dagster.records import BatchError
from perf_dagster.results.choices import choices_in, respell_choices
from perf_dagster.results.columns import Schema
from perf_dagster.results.core_schemas import CoreSchema
from perf_dagster.results.defaults import Defaults, spellings
from perf_dagster.results.extraction import encode_json

MAX_RESPELLINGS = 8  # a union's tag must be mended before the choices inside it are looked at


class ModelReader:
    def __init__(self, model: type[BaseModel], request_schema: Schema) -> None:
        core = CoreSchema(model)
        self._model = model
        self._choices = set(choices_in(request_schema))
        if core.null_fields:
            raise BatchError(
                f"The output's field {core.null_fields[0]!r} can only be None. A field with a default hides "
                "a type of the same name, as in `date: date = None`. Write the type with its module, as in "
                "`datetime.date`, or remove the field."
            )
        self.decimal_names = core.decimal_names
        self._defaults = Defaults(core.models)
        parse = model.__pydantic_validator__.validate_json
        self._parse_by_name = partial(parse, by_name=True)
        # A JSON schema cannot state a path, so the request asks for such a field by its name.
        self._parse: Callable[[str | bytes], Any] = self._parse_by_name if core.has_alias_paths else parse
        self._dump = model.__pydantic_serializer__.to_python

    def read(self, text: str, document: Any) -> Any:
        """What the model dumps for a reply's JSON. Its validators may raise anything."""
        return self._dumped(*self._parsed(text, document))

    def parse(self, text: str, document: Any) -> Any:
        """The model's instance."""
        return self._parsed(text, document)[0]

    def _parsed(self, text: str, document: Any) -> tuple[Any, Any]:
        if self.decimal_names:
            document = self._with_decimals_quoted(document, False)
        try:
            answer = self._parse(encode_json(document) if self.decimal_names else text)
        except ValidationError as error:
            answer = self._parse_respelt(document, error)
        return answer, document

    def read_by_name(self, fields: dict[str, Any], from_table: Collection[str]) -> Any:
        """What the model dumps for values that are given under its fields' own names, not their aliases.

        Those named in `from_table` are as the table shows them. The model may tidy them, as by stripping
        spaces, but does not convert them a second time, as from dollars to cents.
        """
        answer = self._parse_by_name(encode_json(fields))
        dumped = self._dumped(answer, fields)
        changed = {
            name: dumped[name] for name in from_table if dumped.get(name, fields[name]) != fields[name]
        }
        as_given = {name: fields[name] for name in changed if self._converts(fields, name, changed[name])}
        if not as_given:
            return dumped
        with suppress(Exception):  # computed fields follow, if they can take the values as JSON
            dumped = self._dumped(answer.model_copy(update=as_given), fields)
        return dumped | as_given

    def _converts(self, fields: dict[str, Any], name: str, result: Any) -> bool:
        """Whether the model changes its own result again. What only tidies a value does not."""
        again = fields | {name: result}
        try:
            return bool(self._dumped(self._parse_by_name(encode_json(again)), again)[name] != result)
        except Exception:  # a number that has left its range was scaled; other values were only reworded
            return isinstance(result, int | float)

    def without(self, document: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
        """A reply's JSON less these fields, under whichever of their names."""
        fields = self._model.model_fields
        gone = {
            each for name in names if name in fields for each in spellings(self._model, name, fields[name])
        }
        return {name: value for name, value in document.items() if name not in gone}

    def _dumped(self, answer: Any, document: Any) -> Any:
        if self._defaults.exist:
            self._defaults.settle(answer, document)
        # The columns check each value's type, and are not as strict as pydantic's warnings.
        return self._dump(answer, mode="json", by_alias=False, warnings=False)

    def _parse_respelt(self, document: Any, error: ValidationError) -> Any:
        for _ in range(MAX_RESPELLINGS):
            if not respell_choices(document, error, self._choices):
                break
            try:
                return self._parse(encode_json(document))
            except ValidationError as next_error:
                error = next_error
        raise error

    def _with_decimals_quoted(self, value: Any, is_decimal: bool) -> Any:
        """Pydantic reads a JSON number as a float first, which keeps 17 digits at most."""
        if isinstance(value, dict):
            return {
                name: self._with_decimals_quoted(item, is_decimal or name in self.decimal_names)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._with_decimals_quoted(item, is_decimal) for item in value]
        return str(value) if is_decimal and isinstance(value, Decimal) else value
