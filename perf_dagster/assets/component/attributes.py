"""Gives options their YAML spelling, from the dataclasses that declare them for Python."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, fields
from datetime import timedelta
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin

import dagster as dg
from pydantic import Field, create_model

from perf_dagster.inputs import is_path, resolve_path


class Attributes(dg.Model, dg.Resolvable):
    """A mapping in YAML that stands for an object in Python."""

    builds: ClassVar[Any]

    def build(self) -> Any:
        return self.builds(**given(self))


class DurationAttributes(Attributes):
    builds: ClassVar[Any] = timedelta

    days: float = 0
    hours: float = 0
    minutes: float = 0
    seconds: float = 0


def located(context: dg.ResolutionContext, written: str | None) -> Any:
    path = written and str(context.resolve_value(written))
    if not path:
        return None
    return (
        resolve_path(path) if is_path(path) or path[0] == "~" else context.resolve_source_relative_path(path)
    )


def given(model: Any, leave_out: Collection[str] = ()) -> dict[str, Any]:
    """The attributes that are set, as Python takes them."""
    values = {name: getattr(model, name) for name in type(model).model_fields if name not in leave_out}
    return {name: _built(value) for name, value in values.items() if value is not None}


def _built(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_built, value))
    return value.build() if isinstance(value, Attributes) else value


def attribute_fields(*groups: Any, leave_out: Collection[str] = ()) -> dict[str, Any]:
    """Pydantic fields for the dataclasses' own. One that is left unset takes its default in Python."""
    attributes = {}
    for each in (
        each for group in groups for each in fields(group) if each.init and each.name not in leave_out
    ):
        is_required = each.default is MISSING and each.default_factory is MISSING
        kind = _yaml_type(each.type) if is_required else _yaml_type(each.type) | None
        if each.metadata.get("verbatim"):
            kind = Annotated[kind, dg.Resolver.passthrough()]
        attributes[each.name] = (
            kind,
            Field(... if is_required else None, description=each.metadata.get("description")),
        )
    return attributes


@cache
def attributes_of(group: Any) -> type[Attributes]:
    model = create_model(
        group.__name__, __base__=Attributes, __doc__=group.__doc__, **attribute_fields(group)
    )
    model.builds = group
    return model


def _yaml_type(kind: Any) -> Any:
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return reduce(or_, map(_yaml_type, get_args(kind)))
    if origin in (Sequence, Mapping):
        return (list if origin is Sequence else dict).__class_getitem__(
            tuple(map(_yaml_type, get_args(kind)))
        )
    if kind is timedelta:
        return DurationAttributes
    return attributes_of(kind) if hasattr(kind, "__dataclass_fields__") else kind
