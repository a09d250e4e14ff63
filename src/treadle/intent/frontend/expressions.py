"""Evaluates a kernel's expressions: at compile time where it can, and otherwise into KIR."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from treadle import language
from treadle.intent.frontend import (
    access,
    arithmetic,
    hints,
    products,
    python,
    reductions,
    regions,
    shapes,
)
from treadle.intent.frontend.branches import Join
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.definition import Function, Helper, plain
from treadle.intent.frontend.mistakes import ARGUMENT, NAME, SYNTAX, TYPE, mistake, place
from treadle.intent.frontend.tensors import exactly
from treadle.intent.frontend.values import (
    RUN_TIME,
    Callback,
    Domain,
    Memory,
    Ragged,
    Record,
    Typed,
    Unset,
    describe,
    each,
    is_literal,
    is_static,
    static,
    unrolled,
)
from treadle.ir.core import Value
from treadle.ir.lexer import suggestion
from treadle.language import dtypes
from treadle.language.intrinsics import NAMES
from treadle.language.refused import Refused
from treadle.support.errors import SourceError, Unsupported

INTRINSICS = {
    name: build
    for module in (access, arithmetic, products, reductions, regions, shapes)
    for name, build in module.INTRINSICS.items()
}
_CALLBACKS = ("summarize", "combine", "apply", "emit")
_signature = cache(inspect.signature)


@dataclass(frozen=True, slots=True)
class Lambda:
    node: ast.Lambda
    frame: Expressions


class Expressions:
    """One call of a function. `names` holds its variables."""

    def __init__(self, b: Builder, function: Function, names: dict[str, Any]) -> None:
        self.b = b
        self.function = function
        self.names = names
        self._surroundings = function.surroundings()

    def inline(self, helper: Helper, names: dict[str, Any]) -> Any:
        """The result of a helper's body."""
        raise NotImplementedError

    def assign(self, target: ast.expr, item: Any) -> None:
        raise NotImplementedError

    def visit(self, node: Any, *more: Any) -> Any:
        """Evaluates a node. The ops and the errors that come of it get its span."""
        outer, span = self.b.span, self.function.span(node)
        self.b.span = span
        try:
            method = getattr(self, f"_{type(node).__name__}", None)
            if method is None:
                word = ast.unparse(node).split()[0].rstrip(":")
                what = f"'{word}'" if isinstance(node, ast.stmt) else "this kind of expression"
                raise mistake(SYNTAX, f"a kernel cannot use {what}")
            return method(node, *more)
        except SourceError as error:
            place(error, span)
            raise
        finally:
            self.b.span = outer

    def condition(self, item: Any) -> bool | Value:
        """The truth of an item: a bool if it is known, or else an `i1` or a tensor of them."""
        item = static(item)
        if is_static(item):
            return bool(python.attempt(bool, item))
        if isinstance(item, Typed) and item.dtype is not dtypes.bool:
            raise mistake(TYPE, f"a condition wants bool, got {describe(item)}; compare it with 0")
        return exactly(self.b, item, dtypes.bool, "a condition").value

    # Names and parts

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        name = node.id
        if name in self.names:
            item = self.names[name]
            if isinstance(item, Unset):
                notes = [("because of this", item.span)] if item.span else []
                raise SourceError(NAME, f"'{name}' {item.reason}", None, notes)
            return item
        code = self.function.function.__code__
        if name in code.co_varnames or name in code.co_cellvars:
            raise mistake(NAME, f"'{name}' is used before it is set")
        for names in self._surroundings:
            if name in names:
                return _supported(plain(names[name]))
        hint = suggestion(name, [*self.names, *self._surroundings[1]])
        if name in getattr(self.function, "dimensions", ()):
            hint = "; a name in an annotation is no variable, so read it from a view's .shape"
        raise mistake(NAME, f"'{name}' is not defined{hint}")

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.visit(node.value), node.attr
        parts: dict[str, Any] = {}
        if isinstance(owner, Record):
            parts = owner.fields
        elif isinstance(owner, Ragged):
            parts = {"outer": owner.outer, "members": owner.members}
        elif isinstance(owner, Typed | Memory):
            shape = tuple(Typed(self.b.index(extent), dtypes.index) for extent in owner.shape)
            parts = {"shape": shape, "dtype": owner.dtype, "ndim": len(shape)}
        elif not isinstance(owner, RUN_TIME):
            if hasattr(owner, name):
                return _supported(plain(getattr(owner, name)))
            known = language.__all__ if owner is language else dir(owner)
            hint = suggestion(name, known)
            if any(owner is space for space in (language, language.reduce, language.arg_reduce)):
                hint = hints.spelling("arg" * (owner is language.arg_reduce) + name, hint)
            raise mistake(NAME, f"'{ast.unparse(node.value)}' has no '{name}'{hint}")
        if name not in parts:
            has = f"; it has {', '.join(parts)}" if parts else ""
            has = hints.spelling(name, has) if isinstance(owner, Typed | Memory) else has
            raise mistake(NAME, f"{describe(owner)} has no '{name}'{has}")
        return parts[name]

    def _Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return self._items(node.elts)

    _List = _Tuple

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.unrolled(self.visit(node.value))
            else:
                items.append(self.visit(node))
        return tuple(items)

    def unrolled(self, item: Any) -> tuple[Any, ...]:
        """The items of a tuple, or the coordinates of a domain that is known at compile time."""
        item = unrolled(item)
        if not isinstance(item, tuple | range):
            raise mistake(TYPE, f"wanted a tuple or a compile-time range, got {describe(item)}")
        return tuple(item)

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp, depth: int = 0) -> tuple[Any, ...]:
        if depth == len(node.generators):
            return (self.visit(node.elt),)
        clause, outer, results = node.generators[depth], self.names, list[Any]()
        for item in self.unrolled(self.visit(clause.iter)):
            self.names = dict(outer)
            self.assign(clause.target, item)
            tests = [self.condition(self.visit(test)) for test in clause.ifs]
            if not all(isinstance(test, bool) for test in tests):
                raise mistake(TYPE, "a comprehension's condition must be known at compile time")
            if all(tests):
                results += self._ListComp(node, depth + 1)
        self.names = outer
        return tuple(results)

    _GeneratorExp = _ListComp

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def _Subscript(self, node: ast.Subscript) -> Any:
        return self.subscript(self.visit(node.value), self.visit(node.slice))

    def subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, Domain):
            return shapes.subregion(self.b, owner, index)
        if isinstance(owner, Ragged):
            return access.group(self.b, owner, index)
        if isinstance(owner, RUN_TIME) or is_literal(owner):
            return access.load(self.b, owner, index)
        parts = static(
            (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
        )
        if not is_static(parts):
            hint = "; a loop is unrolled only over a tuple, such as tuple(range(3))"
            message = f"{describe(owner)} wants a compile-time index, got {describe(index)}{hint}"
            raise mistake(TYPE, message)
        return python.attempt(lambda: owner[slice(*parts) if len(parts) > 1 else parts[0]])

    # Operators

    def _BinOp(self, node: ast.BinOp) -> Any:
        return python.operate(self.b, node.op, self.visit(node.left), self.visit(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        return python.operate(self.b, node.op, self.visit(node.operand))

    def _Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, at: int) -> Any:
            right = self.visit(node.comparators[at])
            result = python.operate(self.b, node.ops[at], left, right)
            last = at + 1 == len(node.ops)
            return result if last else self._logic(True, result, lambda: chain(right, at + 1))

        return chain(self.visit(node.left), 0)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        result = self.visit(node.values[0])
        for value in node.values[1:]:
            result = self._logic(isinstance(node.op, ast.And), result, partial(self.visit, value))
        return result

    def _logic(self, conjunction: bool, left: Any, right: Callable[[], Any]) -> Any:
        """`and` or `or`. After a scalar, the right side runs only if it is needed."""
        test = self.condition(left)
        if isinstance(test, bool):
            return right() if test == conjunction else left

        def rest() -> Typed:
            return exactly(self.b, right(), dtypes.bool, "'and'" if conjunction else "'or'")

        if left.shape:
            return arithmetic.binary(self.b, left, rest(), "&" if conjunction else "|")
        return self._choose(test, *((rest, lambda: False) if conjunction else (lambda: True, rest)))

    def _IfExp(self, node: ast.IfExp) -> Any:
        item = self.visit(node.test)
        test = self.condition(item)
        if isinstance(test, bool):
            return self.visit(node.body if test else node.orelse)
        if item.shape:
            return arithmetic.select(self.b, item, self.visit(node.body), self.visit(node.orelse))
        return self._choose(test, partial(self.visit, node.body), partial(self.visit, node.orelse))

    def _choose(self, test: Value, *options: Callable[[], Any]) -> Any:
        arms, items = [], []
        for option in options:
            with self.b.inside() as arm:
                arms.append(arm)
                items.append(option())
        join = Join(self.b, test, arms)
        try:
            merged = join.merge(*items)
        except SourceError as error:
            raise mistake(TYPE, f"this {error.message}") from None
        join.finish()
        return join.result(merged)

    # Calls

    def _Lambda(self, node: ast.Lambda) -> Lambda:
        if any(field for name, field in ast.iter_fields(node.args) if name != "args"):
            raise mistake(SYNTAX, "a lambda in a kernel takes only plain positional parameters")
        return Lambda(node, self)

    def _Call(self, node: ast.Call) -> Any:
        callee, items = self.visit(node.func), self._items(node.args)
        named = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise mistake(SYNTAX, "a kernel cannot pass arguments with '**'")
            named[keyword.arg] = self.visit(keyword.value)
        return self.call(callee, ast.unparse(node.func), *items, **named)

    def call(self, callee: Any, spelling: str, /, *items: Any, **named: Any) -> Any:
        if isinstance(callee, Helper):
            given = _bind(callee.signature, f"'{callee.name}'", items, named)
            return self.inline(callee, {name: plain(item) for name, item in given.items()})
        if isinstance(callee, Lambda):
            return callee.frame._enter(callee.node, items, named)
        if name := _intrinsic_name(callee):
            given = _bind(_signature(callee), f"I.{name}", items, named)
            for role in given.keys() & _CALLBACKS:
                given[role] = self._callback(role, given[role])
            return INTRINSICS[name](self.b, **given)
        if python.is_allowed(callee):
            return python.call(self.b, callee, items, named)
        hint = "; it may call intrinsics of I, and functions marked @treadle.fn"
        if isinstance(callee, dtypes.DType):
            hint = f"; write I.cast(value, I.{callee})"
        elif "." in spelling and not isinstance(callee, type):  # Such as `np.exp`.
            hint = hints.spelling(spelling.rpartition(".")[2], hint)
        raise mistake(TYPE, f"a kernel cannot call '{spelling}'{hint}")

    def _callback(self, role: str, callee: Any) -> Callback:
        most = None
        if isinstance(callee, Lambda):
            most = len(callee.node.args.args)
        elif isinstance(callee, Helper):
            most = None if callee.node.args.vararg else len(callee.signature.parameters)
        elif not (_intrinsic_name(callee) or python.is_allowed(callee)):
            wanted = "a @treadle.fn, a lambda or an intrinsic such as I.add"
            raise mistake(ARGUMENT, f"'{role}' wants {wanted}, got {describe(callee)}")
        elif role == "combine":  # On tuples and records, it works leaf by leaf.
            return Callback(role, partial(each, partial(self.call, callee, role)), most)
        return Callback(role, partial(self.call, callee, role), most)

    def _enter(self, node: ast.Lambda, items: Sequence[Any], named: dict[str, Any]) -> Any:
        names = [argument.arg for argument in node.args.args]
        if named or len(names) != len(items):
            message = f"the lambda takes {len(names)} positional arguments, got {len(items)}"
            raise mistake(ARGUMENT, message)
        outer, self.names = self.names, self.names | dict(zip(names, items, strict=True))
        try:
            return self.visit(node.body)
        finally:
            self.names = outer


def _supported(item: Any) -> Any:
    if isinstance(item, Refused):
        raise Unsupported(item.message, None)
    return item


def _intrinsic_name(callee: Any) -> str | None:
    function = callee if inspect.isfunction(callee) else vars(type(callee)).get("__call__")
    return NAMES.get(function)


def _bind(
    signature: inspect.Signature, title: str, items: Sequence[Any], named: dict[str, Any]
) -> dict[str, Any]:
    try:
        bound = signature.bind(*items, **named)
    except TypeError as error:
        wanted = ", ".join(signature.parameters)
        hint = hints.keywords(name for name in named if name not in signature.parameters)
        raise mistake(ARGUMENT, f"{title}: {error}; it takes ({wanted}){hint}") from None
    bound.apply_defaults()
    return dict(bound.arguments)
