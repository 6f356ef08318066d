"""The checks that the policy's arguments share."""

from numbers import Real
from typing import TypeGuard

from perf_dagster.records import BatchError


def whole_number(name: str, value: object, *, minimum: int) -> int:
    """Return `value` as an int. 2.0 counts as whole; True, NaN and infinity do not."""
    if _is_number(value) and value >= minimum and value % 1 == 0:
        return int(value)
    raise BatchError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_proportion(name: str, value: object) -> None:
    if not (_is_number(value) and 0 <= value <= 1):
        raise BatchError(f"{name} must be a number from 0 to 1 (0.02 is 2%), not {value!r}.")


def check_positive(name: str, value: object) -> None:
    if not (_is_number(value) and value > 0):
        raise BatchError(f"{name} must be a number above 0, not {value!r}.")


def _is_number(value: object) -> TypeGuard[float]:
    # Asking the abstract class, which admits NumPy's numbers, is slow: try the usual type first.
    return type(value) is int or (isinstance(value, Real) and not isinstance(value, bool))
