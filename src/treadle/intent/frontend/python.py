"""The Python that a kernel may use: its operators and a few functions, at compile time."""

from __future__ import annotations

import ast
import enum
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from treadle.intent.frontend import arithmetic, hints, shapes
from treadle.intent.frontend.bounds import coordinate
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.definition import plain
from treadle.intent.frontend.mistakes import ARGUMENT, SYNTAX, TYPE, mistake
from treadle.intent.frontend.tensors import exactly
from treadle.intent.frontend.values import (
    Domain,
    Enumerated,
    Memory,
    Reversed,
    Typed,
    describe,
    is_static,
    static,
    unrolled,
)
from treadle.language import dtypes
from treadle.support.errors import Error

OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.MatMult: ("@", operator.matmul),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.Is: ("is", operator.is_),
    ast.IsNot: ("is not", operator.is_not),
    ast.In: ("in", lambda item, items: item in items),
    ast.NotIn: ("not in", lambda item, items: item not in items),
    ast.UAdd: ("+", operator.pos),
    ast.USub: ("-", operator.neg),
    ast.Invert: ("~", lambda x: not x if isinstance(x, bool) else ~x),
    ast.Not: ("not", operator.not_),
}
_PURE = (abs, all, any, bool, divmod, float, int, max, min, pow, round, sum, dtypes.dtype)
_ON_TUPLES = (len, tuple, list, reversed, zip, enumerate)


def attempt(function: Callable[..., Any], *items: Any, **named: Any) -> Any:
    """Runs Python now. Its failure is the author's mistake."""
    try:
        return plain(function(*items, **named))
    except (ArithmeticError, LookupError, TypeError, ValueError, Error) as error:
        raise mistake(ARGUMENT, f"at compile time: {error}") from None


def operate(b: Builder, node: ast.AST, *items: Any) -> Any:
    """An operator on one item or two."""
    symbol, function = OPERATORS[type(node)]
    kinds = {type(item) for item in items}
    if len(kinds) > 1 and symbol in ("==", "!=") and any(issubclass(k, enum.Enum) for k in kinds):
        raise mistake(TYPE, f"cannot compare {describe(items[0])} with {describe(items[1])}")
    if symbol.startswith("is") or (tuple in kinds and symbol in ("+", "*") and Typed not in kinds):
        return attempt(function, *items)
    if tuple in kinds or symbol.endswith("in"):
        items = static(items)
        if symbol in ("==", "!=") and items[0] == items[1]:  # Such as two equal shapes.
            return symbol == "=="
    if is_static(items):
        return attempt(function, *items)
    if symbol == "@":
        raise mistake(SYNTAX, "write I.matmul, I.matvec or I.dot in place of '@'")
    if symbol.endswith("in"):
        raise mistake(TYPE, f"'{symbol}' wants compile-time values, got {describe(items)}")
    if len(items) == 1:
        return arithmetic.unary(b, items[0], symbol)
    return arithmetic.binary(b, items[0], items[1], symbol)


def is_allowed(callee: Any) -> bool:
    listed = any(callee is function for function in (*_PURE, *_ON_TUPLES, range, slice))
    return listed or getattr(callee, "__self__", None) is math


def call(b: Builder, callee: Any, items: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """A call of a function that `is_allowed`."""
    first = items[0] if items else None
    if callee is slice:
        return attempt(slice, *items, **named)
    if callee is range:
        if named or not 1 <= len(items) <= 3:
            raise mistake(ARGUMENT, "range takes one to three positional arguments")
        return shapes.domain(b, *((0, first) if len(items) == 1 else items))
    if callee is enumerate and isinstance(first, Domain):
        start = items[1] if len(items) > 1 else named.get("start", 0)
        return Enumerated(first, coordinate(b, start, "'start'"))
    if callee is reversed and isinstance(first, Domain) and len(items) == 1 and not named:
        return Reversed(first)
    if callee is len and isinstance(first, Domain):
        return Typed(b.index(first.extent), dtypes.index)
    if callee is len and isinstance(first, Typed | Memory) and first.shape:
        return Typed(b.index(first.shape[0]), dtypes.index)
    items = tuple(map(unrolled, items))
    first = items[0] if items else None
    if callee in _ON_TUPLES and type(first) is tuple:
        if other := next((item for item in items if isinstance(item, Domain | Memory)), None):
            raise mistake(TYPE, f"'{callee.__name__}' wants tuples, got {describe(other)}")
        result = attempt(callee, *items, **named)
        return result if callee is len else attempt(tuple, result)
    if not is_static(items) and not named:
        several = first if len(items) == 1 and type(first) is tuple else items
        if callee is abs and len(items) == 1:
            return arithmetic.unary(b, first, "I.abs")
        if callee is pow and len(items) == 2:
            return operate(b, ast.Pow(), *items)
        if callee is divmod and len(items) == 2:
            return operate(b, ast.FloorDiv(), *items), operate(b, ast.Mod(), *items)
        if callee is sum and type(first) is tuple and len(items) <= 2:
            return reduce(partial(operate, b, ast.Add()), (*items[1:], *first))
        if callee in (any, all) and several is first:
            tests = (exactly(b, x, dtypes.bool, f"'{callee.__name__}'") for x in several)
            return reduce(
                partial(operate, b, ast.BitOr() if callee is any else ast.BitAnd()), tests
            )
        if callee in (min, max) and len(several) > 1:
            symbol = "I.minimum" if callee is min else "I.maximum"
            return reduce(lambda x, y: arithmetic.binary(b, x, y, symbol), several)
    items = static(items)
    if not is_static((*items, *named.values())):
        found = ", ".join(map(describe, (*items, *named.values())))
        message = f"'{callee.__name__}' wants compile-time values, got {found}"
        raise mistake(TYPE, message + hints.spelling(callee.__name__))
    return attempt(callee, *items, **named)
