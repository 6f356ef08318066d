"""What a batch takes from each row of its source."""

import codecs
import copy
import inspect
from annotationlib import Format
from collections.abc import Sequence
from string import templatelib
from typing import Any

from perf_dagster.inputs.fields import BRACES_HINT, mentioned
from perf_dagster.inputs.function import PromptFunction
from perf_dagster.inputs.identity import function_digest
from perf_dagster.inputs.names import ColumnNames
from perf_dagster.inputs.tables import ReadOptions
from perf_dagster.inputs.template import Template
from perf_dagster.records import BatchError

MADE_KEY = "_key"
# Every result has its own, so keep=True leaves an earlier batch's behind.
USAGE_COLUMNS = ("_model", "_input_tokens", "_output_tokens", "_cost_usd")


class RowSpec:
    """A batch's key, prompt and kept columns, checked as far as they can be without the source."""

    def __init__(
        self,
        *,
        key: str | Sequence[str] | None,
        prompt: str | PromptFunction,
        keep: Sequence[str] | str | bool = (),
        encoding: str | None = None,
        system: str | None = None,
    ) -> None:
        self.encoding = None if encoding is None else _checked_encoding(encoding)
        self._system_fields = mentioned(system) if isinstance(system, str) else {}
        self.source_key = () if key is None else _column_names("key", key)
        if key is not None and not self.source_key:
            raise BatchError("`key` is empty. Name a column, or leave `key` out to have keys made.")
        self.key_columns = self.source_key or (MADE_KEY,)

        self.keep: tuple[str, ...] | bool = True
        if keep is not True:
            names = () if keep is False else _column_names("keep", keep)
            self.keep = tuple(name for name in names if name not in self.source_key)

        self.prompt = Template(prompt) if isinstance(prompt, str) else _checked(prompt)
        self.identity: dict[str, Any] = {
            "key": list(self.source_key),
            "keep": True if self.keep is True else list(self.keep or ()),
            "prompt": prompt if isinstance(prompt, str) else {"function": function_digest(prompt)},
        }
        if self.encoding:
            self.identity["encoding"] = self.encoding

    @property
    def prompt_columns(self) -> tuple[str, ...] | None:
        """None for a function, which may read any."""
        return self.prompt.columns if isinstance(self.prompt, Template) else None

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns that the source is known to need."""
        kept = self.keep if isinstance(self.keep, tuple) else ()
        return tuple(dict.fromkeys([*self.source_key, *(self.prompt_columns or ()), *kept]))

    @property
    def read_options(self) -> ReadOptions:
        keep = self.keep if isinstance(self.keep, tuple) else None
        may_read = None
        if keep is not None and isinstance(self.prompt, Template):
            may_read = [*self.named_columns, *mentioned(self.prompt.text), *self._system_fields]
        return ReadOptions(self.named_columns, self.source_key, keep, may_read, self.encoding)

    def for_source(self, names: ColumnNames) -> RowSpec:
        """The spec with its template read against the source's columns, after the checks that need them."""
        for column, field in self._system_fields.items():
            if column in names:
                raise BatchError(
                    f"`system` holds {field}, and {column!r} is a column, but `system` is no template: "
                    f"the braces would be sent as they stand. Move {field} into `prompt`, or return a "
                    "system message from a prompt function. To speak of the column, leave the braces out."
                )
        spec = copy.copy(self)
        if isinstance(self.prompt, Template):
            spec.prompt = Template(self.prompt.text, names)
            for column in spec.prompt.columns:
                if column not in names:
                    hint = f" {BRACES_HINT}" if set(column) & set(":!,\"'") else ""
                    raise BatchError(names.missing(column) + hint)
        return spec


def _checked_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except LookupError, TypeError:
        raise BatchError(
            f'`encoding` must name a text encoding, such as "cp1252" or "gbk", not {encoding!r}.'
        ) from None


def _column_names(option: str, given: object) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) and name.strip() for name in names):
        raise BatchError(f"`{option}` must be a column's name or a list of names, not {given!r}.")
    for name in names:
        if names.count(name) > 1:
            raise BatchError(f"`{option}` names {name!r} twice. Name each column once.")
    return tuple(names)


def _checked(function: PromptFunction) -> PromptFunction:
    if isinstance(function, templatelib.Template):
        raise BatchError('`prompt` is a t-string. Leave out the t, and write "Classify: {text}".')
    if not callable(function):
        raise BatchError(f"`prompt` must be a template or a function, not {type(function).__name__}.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise BatchError("The prompt function must return its prompt: it cannot be async or a generator.")
    try:
        inspect.signature(function, annotation_format=Format.FORWARDREF).bind({})
    except TypeError as error:
        raise BatchError(f"The prompt function must take one argument, the row: {error}.") from None
    except ValueError:
        pass  # some built-in callables, such as "...".format_map, do not state their signature
    return function
