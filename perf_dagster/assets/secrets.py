"""Resources whose secrets stay in the code that defines them.

Dagster copies a resource's values into the job's snapshot, the Launchpad and each run's config. It is
given masks in their place, and a step, which loads the same code, puts the values back.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import dagster as dg
from pydantic import ConfigDict, PrivateAttr, model_validator

from perf_dagster.records import BatchError
from perf_dagster.wire.urls import MASK

type Masker = Callable[[str], str]


def mask_all(secret: str) -> str:
    return MASK


class ResourceWithSecrets(dg.ConfigurableResource[Any]):
    model_config = ConfigDict(hide_input_in_errors=True)

    secret_fields: ClassVar[Mapping[str, Masker]] = {}  # each with what Dagster may see of it

    _validated: dict[str, Any] = PrivateAttr(default_factory=dict)

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)  # validates them, masks them, and takes Dagster's copy
        self._unmask(self.__dict__, self._validated)

    @model_validator(mode="after")
    def _mask(self) -> Self:
        if not self._validated:  # pydantic also calls this when the whole resource is another's field
            self._validated = dict(self)
            for name, masker in self.secret_fields.items():
                self.__dict__[name] = _masked(self.__dict__[name], masker)
        return self

    def with_replaced_resource_context(self, resource_context: dg.InitResourceContext) -> Any:
        """Dagster calls this just before it lays a run's config over our values."""
        self._unmask(resource_context.resource_config or {}, dict(self))
        return super().with_replaced_resource_context(resource_context)

    @classmethod
    def configure_at_launch(cls, **values: Any) -> Any:
        """Dagster's own would record what it is given, so literal secrets are bound to a subclass."""
        shown = {
            name: _masked(value, cls.secret_fields[name]) if name in cls.secret_fields else value
            for name, value in values.items()
        }
        if shown == values:
            return super().configure_at_launch(**values)

        def with_secrets(self: ResourceWithSecrets, **config: Any) -> None:
            self._unmask(config, values)
            cls.__init__(self, **config)

        bound: Any = type(cls.__name__, (cls,), {"__init__": with_secrets, "__module__": cls.__module__})
        return bound.configure_at_launch(**shown)

    def resolved(self) -> Self:
        """A copy with each `dg.EnvVar` read, as Dagster does for a step."""
        values = {name: _read(name, getattr(self, name)) for name in type(self).model_fields}
        for name in self.secret_fields:
            if MASK in repr(values[name]):
                raise BatchError(
                    f"{name} has {MASK} in it, which stands for the value in your code only while it is "
                    f"left as it was. Remove this resource from the run's config, or give {name} in full."
                )
        return self.model_copy(update=values)

    @classmethod
    def _unmask(cls, shown: dict[str, Any], real: Mapping[str, Any]) -> None:
        for name in cls.secret_fields.keys() & shown.keys() & real.keys():
            shown[name] = _unmasked(shown[name], real[name], cls.secret_fields[name])


def _masked(value: Any, masker: Masker) -> Any:
    if isinstance(value, dict):
        return {name: _masked(each, masker) for name, each in value.items()}
    return masker(value) if type(value) is str else value  # a dg.EnvVar is only a name


def _unmasked(shown: Any, real: Any, masker: Masker) -> Any:
    if isinstance(shown, dict) and isinstance(real, dict):
        return {name: _unmasked(each, real.get(name, each), masker) for name, each in shown.items()}
    return real if type(shown) is str and shown in (MASK, _masked(real, masker)) else shown


def _read(option: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _read(option, each) for name, each in value.items()}
    if not hasattr(value, "env_var_name"):  # dg.EnvVar.int gives a class that has no public name
        return value
    if (found := value.get_value()) is None:
        raise BatchError(f"{option} names the environment variable {value.env_var_name}, which is not set.")
    return found
