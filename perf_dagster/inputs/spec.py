"""What a batch takes from each row of its source."""

import inspect
from collections.abc import Sequence
from typing import Any

from perf_dagster.inputs.function import PromptFunction
from perf_dagster.inputs.identity import describe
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
    ) -> None:
        self.source_key = () if key is None else _column_names("key", key)
        if key is not None and not self.source_key:
            raise BatchError("`key` is empty. Name a column, or leave `key` out to have keys made.")
        self.key_columns = self.source_key or (MADE_KEY,)

        self.keep: tuple[str, ...] | bool = True
        if keep is not True:
            names = () if keep is False else _column_names("keep", keep)
            self.keep = tuple(name for name in names if name not in self.source_key)

        self.prompt = Template(prompt) if isinstance(prompt, str) else _checked(prompt)
        self.prompt_columns = self.prompt.columns if isinstance(self.prompt, Template) else None
        self.identity: dict[str, Any] = {
            "key": list(self.source_key),
            "keep": True if self.keep is True else list(self.keep or ()),
            "prompt": prompt if isinstance(prompt, str) else {"function": describe(prompt)},
        }

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns that the source is known to need."""
        kept = self.keep if isinstance(self.keep, tuple) else ()
        return tuple(dict.fromkeys([*self.source_key, *(self.prompt_columns or ()), *kept]))


def _column_names(option: str, given: object) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) and name.strip() for name in names):
        raise BatchError(f"`{option}` must be a column's name or a list of names, not {given!r}.")
    for name in names:
        if names.count(name) > 1:
            raise BatchError(f"`{option}` names {name!r} twice. Name each column once.")
    return tuple(names)


def _checked(function: PromptFunction) -> PromptFunction:
    if not callable(function):
        raise BatchError(f"`prompt` must be a template or a function, not {type(function).__name__}.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise BatchError("The prompt function must return its prompt: it cannot be async or a generator.")
    try:
        inspect.signature(function).bind({})
    except TypeError as error:
        raise BatchError(f"The prompt function must take one argument, the row: {error}.") from None
    except ValueError:
        pass  # some built-in callables, such as "...".format_map, do not state their signature
    return function
