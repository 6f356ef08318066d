"""Lets a field take its default only where the reply left it out, and makes the default fit its column."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import AliasChoices, AliasPath, BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, PydanticUndefined

from perf_dagster.records import BatchError


class Defaults:
    """Of an output model and the models inside it."""

    def __init__(self, models: list[type[BaseModel]]) -> None:
        self._models = {model: _Fields(model) for model in models}
        self.exist = any(not f.is_required() for model in models for f in model.model_fields.values())

    def settle(self, answer: Any, given: Any) -> None:
        """`answer` was validated from `given`. Raises ValueError if a default hides what the reply said."""
        if isinstance(given, list) and isinstance(answer, (list, tuple)):
            for pair in zip(answer, given, strict=False):
                self.settle(*pair)
        elif isinstance(given, dict) and (fields := self._models.get(type(answer))):
            if not given.keys() <= fields.by_spelling.keys():
                fields.check_unknown_names(answer, given)
            for name, default in fields.typed_defaults:
                if name not in answer.model_fields_set:
                    answer.__dict__[name] = default
            for spelling, name in fields.nested:
                self.settle(answer.__dict__.get(name), given.get(spelling))


class _Fields:
    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model
        fields = model.model_fields
        self.by_spelling = {s: name for name in fields for s in spellings(model, name, fields[name])}
        self._by_letters = {
            _letters(s): name for s, name in (*zip(fields, fields, strict=True), *self.by_spelling.items())
        }
        self.nested = [pair for pair in self.by_spelling.items() if _holds_model(fields[pair[1]].annotation)]
        self.typed_defaults = list(_typed_defaults(model))

    def check_unknown_names(self, answer: BaseModel, given: dict[str, Any]) -> None:
        unset = self._model.model_fields.keys() - answer.model_fields_set
        for spelling in given:
            if (
                spelling not in self.by_spelling
                and (name := self._by_letters.get(_letters(spelling))) in unset
            ):
                raise ValueError(f"the reply has {spelling!r} where the field {name!r} should be")
        # A validator may have made the fields out of other names.
        if given.keys().isdisjoint(self.by_spelling) and (
            len(unset) == len(self._model.model_fields) or self._is_blank(answer)
        ):
            names = ", ".join(map(repr, given))
            raise ValueError(f"the reply has none of the fields of {self._model.__name__}, only {names}")

    def _is_blank(self, answer: BaseModel) -> bool:
        try:
            return answer == self._model.model_validate({})
        except Exception:  # the user's validators may raise anything
            return False


def spellings(model: type[BaseModel], name: str, field: FieldInfo) -> Iterator[str]:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
    yield from (str(choice.path[0]) if isinstance(choice, AliasPath) else choice for choice in choices)
    if not isinstance(alias, str) or model.model_config.get("validate_by_name"):
        yield name


def _holds_model(kind: Any) -> bool:
    is_type_alias = hasattr(kind, "__value__")
    return is_type_alias or hasattr(kind, "model_fields") or any(map(_holds_model, get_args(kind)))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _typed_defaults(model: type[BaseModel]) -> Iterator[tuple[str, Any]]:
    """Pydantic does not validate defaults, so `price: Decimal = 0` would give a column two types."""
    for name, field in model.model_fields.items():
        is_validated = field.validate_default or model.model_config.get("validate_default")
        if field.default is None or field.default is PydanticUndefined or field.exclude or is_validated:
            continue
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(field.annotation or Any)
            adapter.dump_python(field.default, mode="json", warnings="error")
        except PydanticUserError:
            continue  # a type that only the model's own settings allow
        except PydanticSerializationError:
            try:
                yield name, adapter.validate_python(field.default)
            except ValidationError:
                raise BatchError(
                    f"The default of {model.__name__}.{name}, {field.default!r}, is not of the field's type, "
                    "so its column cannot hold it. Change the default or the type."
                ) from None
