"""`Escalate`, as a user writes it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any

from perf_dagster.engine.declaring import NAME, SHARE, Rule, check_options, option, whole
from perf_dagster.records import BatchError
from perf_dagster.results.choices import choices_in
from perf_dagster.results.outputs import ModelOutput, Output

_RULE = Rule(
    "a function of the answer, or a mapping from a field to its values",
    lambda value: callable(value) or isinstance(value, Mapping),
)
_PROVIDER = Rule("a provider, such as AnthropicProvider()", lambda value: hasattr(value, "settings"))


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value


@dataclass(frozen=True)
class Escalate:
    """Ask a second model about the rows that a rule picks, and about those whose reply is unusable."""

    model: str = field(metadata={"description": "The second model.", "rule": NAME})
    _: KW_ONLY
    when: Callable[[Any], object] | Mapping[str, Any] | None = option(
        None, "Picks a row by its first answer: any of these fields has one of these values.", _RULE
    )
    below_confidence: float | None = option(
        None, "Picks a row whose label was less probable than this.", SHARE
    )
    llm: Any = option(None, "The second model's provider. Without it, the batch's.", _PROVIDER)
    provider_key: str | None = option(None, "In place of llm, that provider's resource key.", NAME)
    params: Mapping[str, Any] | None = option(None, "In place of the batch's.", verbatim=True)
    max_output_tokens: int | None = option(None, "In place of the batch's.", whole(1))

    def __post_init__(self) -> None:
        check_options(self)
        if self.llm is not None and self.provider_key is not None:
            raise BatchError("Give Escalate llm or provider_key, not both.")

    @property
    def values_that_pick(self) -> dict[str, list[Any]]:
        rule = self.when if isinstance(self.when, Mapping) else {}
        listed = {
            name: each if isinstance(each, list | tuple | set) else [each] for name, each in rule.items()
        }
        return {name: sorted(map(_plain, values), key=repr) for name, values in listed.items()}

    def check(self, output: Output) -> None:
        fields = [each.name for each in output.fields]
        for name, values in self.values_that_pick.items():
            if name not in fields:
                raise BatchError(f"Escalate's `when` names {name!r}, but the fields are {', '.join(fields)}.")
            choices = set(choices_in(output.column_schema))
            unknown = [value for value in values if isinstance(value, str) and value not in choices]
            if name in output.labels and unknown:
                raise BatchError(
                    f"Escalate's `when` waits for {name} to be {unknown[0]!r}, which it never is."
                )
        if self.below_confidence is not None and isinstance(output, ModelOutput) and not output.labels:
            raise BatchError(
                "below_confidence reads a label's probability, and the output has no Literal, Enum or bool "
                "field. Add one, or pick rows with `when`."
            )
