"""Evaluates one Jinja expression, away from Python's own objects and with a bound on its work."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jinja2
import jinja2.meta
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from runpack.base.errors import RunpackError, suggest
from runpack.base.regex import Regex
from runpack.recipe.placeholders import Nothing, Placeholder
from runpack.recipe.values import MAX_LENGTH

MAX_EXPRESSION = 2_000

_FILTERS = (
    "abs default first float format int join last length list lower map max min reject replace round select "
    "selectattr sort string sum trim unique upper"
).split()
_METHODS = {"split", "rsplit", "startswith", "endswith", "strip", "lower", "upper", "get", "keys", "values"}
_WIDE_FORMAT = Regex(r"%(\(\w*\))?[-+ #0]*(\d{4}|\*|\d*\.(\d{4}|\*))")


def value_of(expression: str, names: Mapping[str, Any]) -> Any:
    function, used = _compile(expression)
    try:
        if unknown := sorted(used - names.keys()):
            raise RunpackError(f'"{unknown[0]}" is not defined', suggest(unknown[0], names))
        values = {name: names[name] for name in used}
        if reason := next((value for value in values.values() if isinstance(value, RunpackError)), None):
            raise reason
        return _within_limit(_settled(function(values)))
    except RunpackError as error:
        raise RunpackError(f"${{{{{expression}}}}}: {error.message}", error.hint) from None
    except (jinja2.TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise RunpackError(f"${{{{{expression}}}}}: {error}") from None


def names_in(expression: str) -> frozenset[str]:
    return _compile(expression)[1]


def uses_in(expression: str, is_test: bool) -> Iterator[tuple[str, bool]]:
    """Each name in an expression, and whether only its truth counts there. `is_test` says that of the whole."""

    def visit(node: nodes.Node, is_test: bool) -> Iterator[tuple[str, bool]]:
        if isinstance(node, nodes.Name):
            yield node.name, is_test
        elif isinstance(node, nodes.CondExpr):
            for child in node.iter_child_nodes():
                yield from visit(child, is_test or child is node.test)
        elif isinstance(node, nodes.And | nodes.Or):
            yield from visit(node.left, is_test or isinstance(node, nodes.And))
            yield from visit(node.right, is_test)
        else:
            passes_on = isinstance(node, nodes.Template | nodes.Output) or (
                isinstance(node, nodes.Filter) and node.name in ("default", "lower", "upper", "trim")
            )
            for child in node.iter_child_nodes():
                yield from visit(child, isinstance(node, nodes.Not) or (is_test and passes_on))

    _compile(expression)
    return visit(_sandbox().parse("{{ (" + expression + ") }}"), is_test)


def _within_limit(value: Any) -> Any:
    """Params can build on one another, so a few lines could double a value for ever."""
    if _size(value) > MAX_LENGTH:
        raise RunpackError(f"a value comes out larger than {MAX_LENGTH:,} characters or items")
    return value


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(10 + _size(item) for item in (value.values() if isinstance(value, dict) else value))
    if isinstance(value, int) and value.bit_length() > 1024:
        return MAX_LENGTH + 1
    return len(value) if isinstance(value, str) else 1


def _settled(value: Any) -> Any:
    """The value in the types that a recipe could have held."""
    if isinstance(value, Placeholder):
        return str(value)
    if isinstance(value, jinja2.Undefined):
        return Nothing(value)  # raises, unless it comes from an `if` with no `else`
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): _settled(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    if callable(value):
        raise TypeError("this is a function: call it with ( )")
    return [_settled(item) for item in value]


@functools.cache
def _compile(expression: str) -> tuple[Callable[..., Any], frozenset[str]]:
    sandbox = _sandbox()
    try:
        if len(expression) > MAX_EXPRESSION:
            raise jinja2.TemplateError(f"an expression can hold {MAX_EXPRESSION:,} characters")
        function = sandbox.compile_expression(expression, undefined_to_none=False)
        used = jinja2.meta.find_undeclared_variables(sandbox.parse("{{ (" + expression + ") }}"))
    except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
        raise RunpackError(
            f"${{{{{expression[:200]}}}}}: {error}", "See docs/recipes.md for what it can hold."
        ) from None
    return function, frozenset(used)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox keeps an expression away from Python. This one also bounds its work."""

    intercepted_binops = frozenset({"*", "**", "/", "%"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "*" and not all(isinstance(side, int | float | Placeholder) for side in (left, right)):
            raise TypeError("only numbers can be multiplied; `| int` turns a text into one")
        if operator == "**" and (abs(float(right)) > 1024 or abs(float(left)) > 1e100):
            raise ValueError("the power is too large")
        if operator == "%" and isinstance(left, str):
            _check_format(left)
        if operator == "/" and isinstance(left, int) and isinstance(right, int) and left % right == 0:
            return left // right  # a batch size of 16.0 is never what was meant
        return super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr in _METHODS

    def wrap_str_format(self, value: Any) -> None:
        return None  # leaves str.format to is_safe_attribute, which refuses it


def _check_format(pattern: str) -> None:
    if _WIDE_FORMAT.search(pattern):
        raise ValueError("the format is too wide")


def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        given = [list(a) if isinstance(a, Iterator) else a for a in arguments]
        sizes = sorted(len(a) for a in (*given, *options.values()) if isinstance(a, str | list))
        if name == "format":
            _check_format(str(given[0]))
        if name in ("join", "replace") and len(sizes) > 1 and sizes[-1] * sizes[-2] > MAX_LENGTH:
            raise ValueError(f"the result could be longer than {MAX_LENGTH:,}")
        return function(*given, **options)

    return call


@functools.cache
def _sandbox() -> _Sandbox:
    sandbox = _Sandbox(undefined=jinja2.StrictUndefined, optimized=False)
    sandbox.globals.clear()
    sandbox.filters = {name: _bounded(name, sandbox.filters[name]) for name in _FILTERS}
    # Jinja's own int and float turn what they cannot read into 0.
    sandbox.filters.update(int=lambda value: int(float(value)), float=float)
    # As the programs of these names, they pass over a slash at the end.
    sandbox.filters["dirname"] = lambda path: posixpath.dirname(path.rstrip("/") or path)
    sandbox.filters["basename"] = lambda path: posixpath.basename(path.rstrip("/"))
    return sandbox
