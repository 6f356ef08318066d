"""What the source code of a prompt function, and of its module, says about it."""

import ast
import dis
import functools
import importlib.util
import inspect
import linecache
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

_MUTATORS = {
    "append",
    "appendleft",
    "add",
    "extend",
    "insert",
    "update",
    "setdefault",
    "pop",
    "popleft",
    "remove",
    "discard",
    "clear",
}
_VOLATILE_CALLS = {
    *("now", "utcnow", "today", "time", "time_ns", "monotonic", "perf_counter", "ctime"),
    *(
        "uuid1",
        "uuid4",
        "uuid7",
        "urandom",
        "token_hex",
        "token_urlsafe",
        "random",
        "randint",
        "choice",
        "choices",
        "sample",
    ),
    *("getpid", "gethostname", "getcwd", "cwd", "mkdtemp", "TemporaryDirectory", "id", "hash"),
}
_SECRET_VARIABLE = re.compile(r"\b(environ|getenv)\b\W*(get\W*)?\w*(KEY|TOKEN|SECRET|PASSWORD)'")


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.Module([], [])


def definition(code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    """None if the function's source is not to be had."""
    try:
        tree = _parsed("".join(inspect.findsource(code)[0]))
    except OSError:
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _defines(node, code)
    ]
    return found[-1] if found else None  # of nested lambdas, the innermost that holds all the code


def body_text(node: ast.FunctionDef | ast.Lambda) -> str:
    """The function's own code, without its name, comments, layout or the line around a lambda."""
    body = [node.body] if isinstance(node, ast.Lambda) else node.body
    return "\n".join(ast.unparse(part) for part in [node.args, *body])


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code uses, in its comprehensions and inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def globals_in(code: CodeType) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return own.union(*(globals_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def changed_names(function: ast.AST) -> Iterator[str]:
    """The variables and attributes that the function changes as it runs, such as a cache or a counter."""
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield _last_name(node)
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr in _MUTATORS
        ):
            yield _last_name(node.func.value)


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return _last_name(node.value)
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def origin(name: str, namespace: dict[str, Any]) -> list[ast.stmt]:
    """The module-level statements that make this global and whatever they use, through imports too."""
    statements: list[ast.stmt] = []
    pending, seen = [(name, namespace)], set()
    while pending:
        name, namespace = pending.pop()
        if (name, id(namespace)) in seen:
            continue
        seen.add((name, id(namespace)))
        source = "".join(linecache.getlines(namespace.get("__file__") or ""))
        for node in _bindings(source).get(name, []):
            if not isinstance(node, ast.ImportFrom):
                statements.append(node)
                used = (each for each in ast.walk(node) if isinstance(each, ast.Name))
                pending += [(each.id, namespace) for each in used if isinstance(each.ctx, ast.Load)]
            elif not callable(namespace.get(name)) and (module := _imported(node, namespace)):
                pending += [(a.name, vars(module)) for a in node.names if (a.asname or a.name) == name]
    return statements


def is_volatile(statements: list[ast.stmt], value: object) -> bool:
    """Whether a clock, chance, a secret or a set's order may give another process another value."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    calls = {_last_name(node.func) for node in nodes if isinstance(node, ast.Call)}
    if calls & _VOLATILE_CALLS or any(_SECRET_VARIABLE.search(ast.unparse(each)) for each in statements):
        return True
    has_set = calls & {"set", "frozenset"} or any(isinstance(node, ast.Set | ast.SetComp) for node in nodes)
    return bool(has_set) and "sorted" not in calls and not isinstance(value, set | frozenset)


def _imported(node: ast.ImportFrom, namespace: dict[str, Any]) -> Any:
    try:
        name = importlib.util.resolve_name(
            "." * node.level + (node.module or ""), namespace.get("__package__")
        )
    except ImportError:
        return None
    return sys.modules.get(name)


@functools.lru_cache(maxsize=32)
def _bindings(source: str) -> dict[str, list[ast.stmt]]:
    bindings = defaultdict(list)
    for node in _parsed(source).body:
        if isinstance(node, ast.ImportFrom):
            names = [alias.asname or alias.name for alias in node.names]
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            stored = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            names = [each.id for each in stored if isinstance(each.ctx, ast.Store)]
        else:
            names = [node.name] if isinstance(node, ast.FunctionDef) else []
        for name in names:
            bindings[name].append(node)
    return dict(bindings)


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
