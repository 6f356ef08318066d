"""A digest of a prompt function and of what it reads, the same in every process and wherever its code stands.

It only tells that a definition has changed. What is bought follows the rendered prompts.
"""

import ast
import dataclasses
import datetime as dt
import functools
import hashlib
import inspect
import re
import string
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel, PydanticUserError

from perf_dagster.inputs import source_code

_PLAIN = (str, bytes, int, float, Decimal, dt.date, dt.time, dt.timedelta, range, type(None))
_INSTALLED = re.compile(r"\b(site|dist)-packages\b")
_MAX_DEPTH = 30


def function_digest(function: Callable[..., Any]) -> str:
    """One hash of everything, so that no constant, which may be a secret, can be read from it."""
    walk = _Walk(function)
    while True:  # a helper found late can use or change a name that was met early
        known = len(walk.used), len(walk.changed)
        description = walk.from_start()
        if known == (len(walk.used), len(walk.changed)):
            return hashlib.sha256(ascii(description).encode()).hexdigest()[:32]


class _Walk:
    """Follows the user's own code and data. A library's functions and objects count by name alone."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.used = {"__call__", "__str__", "__format__"}  # the names that the code so far mentions
        self.changed: set[str] = set()
        self._function = function
        self._package = _package_of(getattr(function, "func", function))
        self._seen: dict[int, tuple[int, Any]] = {}

    def from_start(self) -> Any:
        self._seen = {}
        return self._describe(self._function, 0)

    def _describe(self, value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            return [value.name, self._describe(value.value, depth + 1)]
        if isinstance(value, dt.datetime):
            return "a moment"  # most often the process's start
        if isinstance(value, _PLAIN):
            # As its base type, since a subclass may refuse to be shown, as Dagster's EnvVar does.
            base: Any = next(kind for kind in _PLAIN if isinstance(value, kind))
            return base.__repr__(value)
        if depth > _MAX_DEPTH:
            return None
        if not isinstance(value, tuple | frozenset | CodeType):
            if id(value) in self._seen:
                return ["as before", self._seen[id(value)][0]]
            self._seen[id(value)] = len(self._seen), value  # kept, so that its id is not used again
        return self._contents(value, functools.partial(self._describe, depth=depth + 1))

    def _contents(self, value: Any, inner: Callable[[Any], Any]) -> Any:
        if isinstance(value, list | tuple):
            return list(map(inner, value))
        if isinstance(value, Set):
            return sorted(ascii(each) if type(each) in _PLAIN else type(each).__name__ for each in value)
        if isinstance(value, defaultdict):  # it gains an empty entry whenever it is read
            value = {name: item for name, item in value.items() if item}
        if isinstance(value, dict | MappingProxyType):
            return [[inner(name), inner(value[name])] for name in sorted(value, key=_order)]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, inner(value.co_consts)]
        if isinstance(value, functools.partial):
            return [inner(value.func), inner(value.args), inner(value.keywords)]
        if inspect.isfunction(value):
            return self._of_function(value, inner)
        if inspect.ismethod(value) or inspect.isbuiltin(value):
            return [inner(getattr(value, "__func__", value.__name__)), inner(value.__self__)]
        if isinstance(value, ModuleType):
            names = sorted(self.used & vars(value).keys()) if self._is_users(vars(value)) else []
            return [self._of_global(name, vars(value), inner) for name in names]
        return self._of_object(value, inner)

    def _of_function(self, function: FunctionType, inner: Callable[[Any], Any]) -> Any:
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that is assigned only later
                cells[name] = cell.cell_contents
        if not self._is_users(function.__globals__):
            return [code.co_name, [inner(each) for each in cells.values() if callable(each)]]  # a decorator's
        self.used.update(source_code.names_in(code))
        if node := source_code.definition(code):
            self.changed.update(source_code.changed_names(node))
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
        held = self._unchanging({**defaults, **(function.__kwdefaults__ or {}), **cells})
        read = [
            self._of_global(name, function.__globals__, inner)
            for name in sorted(source_code.globals_in(code))
        ]
        return [source_code.body_text(node) if node else inner(code), inner(held), read]

    def _of_global(self, name: str, namespace: dict[str, Any], inner: Callable[[Any], Any]) -> Any:
        """By its value, unless that is not yet set or would differ in another process: then by its code."""
        value = namespace.get(name)
        if name.startswith("__"):
            return None
        if inspect.isfunction(value) or isinstance(value, type | ModuleType):
            return inner(value)
        statements = source_code.origin(name, namespace)
        code = list(map(ast.unparse, statements))
        if name not in namespace or name in self.changed or source_code.is_volatile(statements, value):
            return code
        return inner(value) if type(value) in _PLAIN else [code[:1], inner(value)]

    def _of_object(self, value: Any, inner: Callable[[Any], Any]) -> Any:
        kind = value if isinstance(value, type) else type(value)
        if isinstance(value, PurePath):
            return value.name  # its folder depends on the machine
        if isinstance(value, re.Pattern | string.Template):
            return value.pattern if isinstance(value, re.Pattern) else value.template
        if isinstance(value, property | functools.cached_property):
            return inner(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, classmethod | staticmethod):
            return inner(value.__func__)
        own = [base for base in reversed(kind.__mro__) if self._is_users(_namespace_of(base))]
        state = getattr(value, "__dict__", {}) if value is not kind else {}
        if not own and not isinstance(value, SimpleNamespace) and not dataclasses.is_dataclass(value):
            # A library's object may still hold the user's code: a cached function, or a Jinja template.
            compiled = getattr(state.get("root_render_func"), "__code__", None)
            return [kind.__name__, inner(state.get("__wrapped__")), inner(compiled)]
        members = {name: item for base in own for name, item in vars(base).items()}
        lazy = {name for name, item in members.items() if isinstance(item, functools.cached_property)}
        members |= {name: item for name, item in state.items() if name not in lazy}
        members |= {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
        used = {name: item for name, item in members.items() if name in self.used}
        return [kind.__name__, inner(self._unchanging(used | _fields(value)))]

    def _unchanging(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in variables.items() if name not in self.changed}

    def _is_users(self, module: Mapping[str, Any]) -> bool:
        """Installed code is the user's too if the prompt function is in the same package."""
        package = module.get("__name__", "").partition(".")[0]
        if package in sys.stdlib_module_names or package == "perf_dagster":
            return False
        return package == self._package or not _INSTALLED.search(module.get("__file__") or "")


def _namespace_of(kind: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def _fields(value: Any) -> dict[str, Any]:
    """What a prompt shows of a record or a set of choices that it is given whole."""
    if isinstance(value, type):
        if issubclass(value, BaseModel):
            with suppress(PydanticUserError):
                return {"schema": value.model_json_schema()}
        return dict(value.__members__) if issubclass(value, Enum) else {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return dict(value) if isinstance(value, BaseModel) else {}


def _order(name: Any) -> str:
    return ascii(name) if isinstance(name, (*_PLAIN, tuple, Enum)) else type(name).__name__


def _package_of(function: Any) -> str:
    return (getattr(function, "__module__", None) or "").partition(".")[0]
