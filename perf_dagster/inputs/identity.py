"""A description of a prompt function that is the same in every process and wherever its code stands.

It only tells Dagster that a definition has changed. What is bought follows the rendered prompts.
"""

import ast
import functools
import inspect
from contextlib import suppress
from types import CodeType
from typing import Any

_MAX_DEPTH = 6


def describe(value: Any, depth: int = 0) -> Any:
    """JSON-able. Of what a function holds, constants and functions count; anything else, only by type."""
    if value is None or type(value) in (bool, int):
        return value
    if type(value) in (str, bytes, float):
        return ascii(value)
    if depth > _MAX_DEPTH:
        return type(value).__name__
    inner = functools.partial(describe, depth=depth + 1)
    if isinstance(value, tuple):
        return list(map(inner, value))
    if isinstance(value, frozenset):
        return sorted(map(inner, value), key=repr)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), list(value.co_names), describe(value.co_consts, depth)]
    if isinstance(value, functools.partial):
        return [inner(value.func), inner(value.args), inner(tuple(sorted(value.keywords.items())))]
    if inspect.isfunction(value):
        defaults = (value.__defaults__, tuple((value.__kwdefaults__ or {}).items()))
        return [_source(value.__code__) or inner(value.__code__), inner(defaults), inner(_captured(value))]
    if inspect.ismethod(value):
        return [inner(value.__func__), inner(_attributes(value.__self__))]
    if inspect.isbuiltin(value):
        return [value.__name__, inner(value.__self__)]
    if inspect.isclass(value):
        return value.__name__
    if callable(value):
        return [inner(type(value).__call__), inner(_attributes(value))]
    return type(value).__name__


def _attributes(instance: object) -> tuple[Any, ...]:
    return tuple(sorted(getattr(instance, "__dict__", {}).items()))


def _captured(function: Any) -> tuple[Any, ...]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is assigned only later
            values.append(cell.cell_contents)
    return tuple(values)


def _source(code: CodeType) -> str | None:
    """The function's own code, without its name, comments, layout or the line around a lambda."""
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError):
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _defines(node, code)
    ]
    if not found:
        return None
    node = found[-1]  # of nested lambdas, the innermost that holds all the code
    body = [node.body] if isinstance(node, ast.Lambda) else node.body
    return "\n".join(ast.unparse(part) for part in [node.args, *body])


def _defines(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # Several lambdas can share a line.
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        (line, column or 0) for line, _, column, end_column in code.co_positions() if line and end_column
    ]
    return any(start <= span < end for span in spans) and all(span < end for span in spans)
