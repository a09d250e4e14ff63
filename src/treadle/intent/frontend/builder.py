"""Builds KIR's scalar ops, folding and sharing them so that equal extents are one value.

Sums and products of `index` values are kept as polynomials and always built in one order. An
integer op that cannot fail goes to the outermost block that has its operands, so the same
expression in two branches is the same value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from treadle.intent.frontend.mistakes import mistake
from treadle.intent.frontend.values import Extent, known
from treadle.intent.kir.ops import CHECK
from treadle.ir.core import Block, Op, Region, Type, Value
from treadle.ir.table import OpKind
from treadle.loom.dialects import OPS
from treadle.loom.integers import DIVISIONS, evaluate, wrap
from treadle.loom.types import I1, INDEX, Scalar
from treadle.support.source import Span

Operand = Value | int | float
Polynomial = dict[tuple[Value, ...], int]  # From a term's factors to its coefficient.
Affine = tuple[Value, dict[int, Value]]  # An element at position 0, and the step along each axis.

_INDEX_OPS = {
    "addi": "add", "subi": "sub", "muli": "mul", "minsi": "min", "maxsi": "max", "cmpi": "cmp",
    "andi": "andi", "ori": "ori", "xori": "xori", "shli": "shli", "shrsi": "shrsi",
}  # fmt: skip
_COMMUTATIVE = {"addi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui"}
_NEUTRAL = {"addi": 0, "subi": 0, "ori": 0, "xori": 0, "muli": 1, "andi": -1, "floordivsi": 1}
_MOST_TERMS, _MOST_FACTORS = 8, 4
_SMALL = 1 << 31


def cannot_fail(function: str | None, operands: Sequence[Value]) -> bool:
    """Whether a scalar function is defined for whatever its operands turn out to be."""
    if function in DIVISIONS:
        return (known(operands[1]) or 0) > 0
    if function in ("shli", "shrsi", "shrui"):
        return known(operands[1]) in range(operands[1].type.bits)
    return function not in (None, "fptosi", "fptoui")


class Scope:
    """A block under construction, and the pure ops in it."""

    __slots__ = ("block", "chain", "shared")

    def __init__(self, parent: Scope | None) -> None:
        self.block = Block()
        self.shared: dict[Any, Value] = {}
        self.chain: tuple[Scope, ...] = (self, *parent.chain) if parent else (self,)


class Builder:
    """Appends to the block of `scope`. New ops get `span`.

    `sizes` are `index` values that are no larger than an array is, and `naturals` any others that
    are not negative. `affine` has the `index` tensors that are linear in their positions.
    """

    def __init__(self) -> None:
        self.root = self.scope = Scope(None)
        self.span: Span | None = None
        self.inlined = 0  # Calls of helpers.
        self.dimensions: dict[str, Value] = {}
        self.inputs: dict[Value, list[Value]] = {}  # Each `I.In` view, and the bounds read from it.
        self.sizes: set[Value] = set()
        self.naturals: set[Value] = set()
        self.affine: dict[Value, Affine] = {}
        self._homes: dict[Value, Scope] = {}
        self._ages: dict[Value, int] = {}
        self._polynomials: dict[Value, Polynomial] = {}

    # Ops and scopes

    def emit(
        self,
        kind: str | OpKind,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        /,
        **fields: Any,
    ) -> Op:
        row = OPS[kind] if isinstance(kind, str) else kind
        op = row.create(types, regions, self.span, **fields)
        self.scope.block.ops.append(op)
        self._define(op.results, self.scope)
        return op

    def pure(
        self,
        kind: str | OpKind,
        type: Type,
        operands: Sequence[Value] = (),
        hoist: bool = False,
        **attrs: Any,
    ) -> Value:
        """The result of a pure op, which is built unless an equal one is in scope."""
        key = (kind, type, *operands, repr(attrs))
        for scope in self.scope.chain:
            if key in scope.shared:
                return scope.shared[key]
        scope = self.scope
        if hoist:
            homes = [self._homes[operand] for operand in operands]
            scope = max(homes, key=lambda home: len(home.chain), default=self.root)
        row = OPS[kind] if isinstance(kind, str) else kind
        op = Op(row, operands, (type,), attrs, (), self.span)
        scope.block.ops.append(op)
        scope.shared[key] = op.result
        self._define(op.results, scope)
        return op.result

    def _define(self, values: Sequence[Value], scope: Scope) -> None:
        for value in values:
            self._homes[value] = scope
            self._ages.setdefault(value, len(self._ages))

    @contextmanager
    def inside(self, scope: Scope | None = None) -> Iterator[Scope]:
        """Builds in a scope; by default a new one, for a region of an op that comes next."""
        outer, span = self.scope, self.span
        self.scope = scope or Scope(outer)
        try:
            yield self.scope
        finally:
            self.scope, self.span = outer, span

    def argument(self, type: Type, name: str | None = None) -> Value:
        """A new argument of the current block."""
        value = Value(type, name)
        self.scope.block.args.append(value)
        self._define([value], self.scope)
        return value

    def close(self, values: Sequence[Value] = ()) -> Region:
        self.emit("scf.yield", values=values)
        return Region(self.scope.block)

    def adopt(self, inner: Scope) -> None:
        """Takes over the ops of a nested scope."""
        self.scope.block.ops += inner.block.ops
        self.scope.shared = inner.shared | self.scope.shared
        for op in inner.block.ops:
            self._define(op.results, self.scope)

    def visible(self, value: Extent) -> bool:
        return isinstance(value, int) or self._homes[value] in self.scope.chain

    def check(self, condition: Value, code: str, message: str, *details: Extent) -> None:
        """A run-time condition. One that is sure to be reached and to fail is an error now."""
        values = [self.index(detail) for detail in details]
        if known(condition) == 0 and self.scope is self.root:
            shown = [known(v) if known(v) is not None else v.name or "?" for v in values]
            raise mistake(code, message.format(*shown))
        if not known(condition):
            self.emit(CHECK, condition=condition, details=values, code=code, message=message)

    # Scalars

    def constant(self, number: float, type: Scalar) -> Value:
        number = float(number) if type.family == "float" else wrap(int(number), type.bits)
        name = "index.constant" if type is INDEX else "scalar.constant"
        return self.pure(name, type, hoist=True, value=number)

    def index(self, extent: Extent) -> Value:
        return extent if isinstance(extent, Value) else self.constant(extent, INDEX)

    def apply(
        self, function: str, *operands: Operand, to: Scalar | None = None, **attrs: Any
    ) -> Value:
        """A lanewise function. Numbers take the other operands' type, or else `index`."""
        source = next((item.type for item in operands if isinstance(item, Value)), INDEX)
        values = [x if isinstance(x, Value) else self.constant(x, source) for x in operands]
        result = I1 if function in ("cmpi", "cmpf") else to or source
        if source.family == "float" or result.family == "float":
            if function in ("addf", "subf", "mulf"):
                attrs = {"flags": ("contract",)}
            return self.pure(f"scalar.{function}", result, values, **attrs)
        numbers = [known(value) for value in values]
        if None not in numbers:
            number = evaluate(function, numbers, source, result, attrs)
            if number is not None:
                return self.constant(number, result)
        if function in _COMMUTATIVE:
            values.sort(key=lambda value: (known(value) is not None, self._ages[value]))
        if function in _NEUTRAL and known(values[1]) == wrap(_NEUTRAL[function], source.bits):
            return values[0]
        if source is INDEX and (found := self._simplify(function, values)) is not None:
            return found
        return self._integer(function, result, values, **attrs)

    def _integer(self, function: str, type: Scalar, values: Sequence[Value], **attrs: Any) -> Value:
        name = f"scalar.{function}"
        if function == "index_cast":
            name = "index.cast"
        elif values[0].type is INDEX and function in _INDEX_OPS:
            name = f"index.{_INDEX_OPS[function]}"
        return self.pure(name, type, values, cannot_fail(function, values), **attrs)

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply("addi", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.apply("subi", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.apply("muli", a, b)

    def both(self, a: Value, b: Value) -> Value:
        return self.apply("andi", a, b)

    def either(self, a: Value, b: Value) -> Value:
        return self.apply("ori", a, b)

    def negate(self, condition: Value) -> Value:
        return self.apply("xori", condition, 1)

    def compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        floats = any(isinstance(x, Value) and x.type.family == "float" for x in (a, b))
        return self.apply("cmpf" if floats else "cmpi", a, b, predicate=predicate)

    def select(self, condition: Value, true: Operand, false: Operand) -> Value:
        type = true.type if isinstance(true, Value) else getattr(false, "type", INDEX)
        a, b = (x if isinstance(x, Value) else self.constant(x, type) for x in (true, false))
        if known(condition) is not None or a is b:
            return a if known(condition) else b
        if type is I1 and known(b) == 0:
            return self.both(condition, a)
        if type is I1 and known(a) == 1:
            return self.either(condition, b)
        return self.pure("scf.select", type, (condition, a, b))

    # Extents

    def extent(self, value: Value) -> Extent:
        """An `index` clamped at 0."""
        clamped = self.apply("maxsi", value, 0)
        number: int | None = known(clamped)
        return clamped if number is None else number

    def at_most(self, a: Value, b: Value) -> Value:
        return self.constant(1, I1) if self._ordered(a, b) else self.compare("sle", a, b)

    def product(self, extents: Sequence[Extent]) -> Value:
        return reduce(self.mul, extents, self.index(1))

    def quotient(self, a: Value, b: Value) -> Value | None:
        """`a / b`, if `b` is one term that divides every term of `a`."""
        divisor = self.polynomial(b)
        if len(divisor) != 1:
            return None
        [(common, scale)] = divisor.items()
        terms = {}
        for factors, coefficient in self.polynomial(a).items():
            if coefficient % scale or any(factors.count(x) < common.count(x) for x in common):
                return None
            rest = list(factors)
            for factor in common:
                rest.remove(factor)
            terms[tuple(rest)] = coefficient // scale
        return self._build(terms)

    def polynomial(self, value: Value) -> Polynomial:
        if (number := known(value)) is not None:
            return {(): number} if number else {}
        return self._polynomials.get(value) or {(value,): 1}

    def moderate(self, value: Value) -> bool:
        """Whether an `index` is made of sizes and small numbers, and so is far from wrapping."""
        terms = self.polynomial(value).items()
        return all(abs(scale) < _SMALL and self.sizes.issuperset(xs) for xs, scale in terms)

    def natural(self, value: Value) -> bool:
        if value in self.naturals or (known(value) or 0) > 0:
            return True
        return self.moderate(value) and all(n > 0 for n in self.polynomial(value).values())

    def _ordered(self, a: Value, b: Value) -> bool:
        """Whether `a` is surely at most `b`."""
        if a is b or known(a) == 0:
            return a is b or self.natural(b)
        difference = _sum(self.polynomial(b), self.polynomial(a), -1)
        return self.moderate(a) and self.moderate(b) and all(n > 0 for n in difference.values())

    def _simplify(self, function: str, values: Sequence[Value]) -> Value | None:
        """Another way to make a function of `index` values, if there is one."""
        a, b = values[0], values[-1]
        if function in ("addi", "subi", "muli"):
            left, right = self.polynomial(a), self.polynomial(b)
            if function == "muli":
                terms = self._times(left, right)
            else:
                terms = _sum(left, right, 1 if function == "addi" else -1)
            small = len(terms) <= _MOST_TERMS and all(len(xs) <= _MOST_FACTORS for xs in terms)
            return self._build(terms) if small else None
        if function in ("minsi", "maxsi"):
            for low, high in ((a, b), (b, a)):
                if self._ordered(low, high):
                    return low if function == "minsi" else high
            natural = (all if function == "minsi" else any)(map(self.natural, values))
            result = self._integer(function, INDEX, values)
        elif function in ("floordivsi", "remsi") and (known(b) or 0) > 0 and self.natural(a):
            if self.moderate(a) and (exact := self.quotient(a, b)) is not None:
                return exact if function == "floordivsi" else self.index(0)
            natural = True
            name = "index.rem" if function == "remsi" else "index.div"
            result = self.pure(name, INDEX, values, hoist=True)
        else:
            return None
        if natural:
            (self.sizes if all(map(self.moderate, values)) else self.naturals).add(result)
        return result

    def _times(self, left: Polynomial, right: Polynomial) -> Polynomial:
        terms: Polynomial = {}
        for xs, scale in left.items():
            row = {tuple(sorted(xs + ys, key=self._ages.__getitem__)): n for ys, n in right.items()}
            terms = _sum(terms, row, scale)
        return terms

    def _build(self, terms: Polynomial) -> Value:
        def order(factors: tuple[Value, ...]) -> tuple[bool, bool, list[int]]:
            return not factors, terms[factors] < 0, [self._ages[x] for x in reversed(factors)]

        def times(a: Value, b: Value) -> Value:
            return self._integer("muli", INDEX, (a, b))

        total = None
        for factors in sorted(terms, key=order):
            subtract = bool(total and factors and terms[factors] < 0)
            scale = -terms[factors] if subtract else terms[factors]
            term = reduce(
                times, factors if factors and scale == 1 else (*factors, self.index(scale))
            )
            function = "subi" if subtract else "addi"
            total = self._integer(function, INDEX, (total, term)) if total else term
        if total is None:
            return self.index(0)
        self._polynomials[total] = terms
        return total


def _sum(left: Polynomial, right: Polynomial, scale: int) -> Polynomial:
    """`left + scale * right`."""
    terms = dict(left)
    for factors, coefficient in right.items():
        terms[factors] = wrap(terms.get(factors, 0) + scale * coefficient, 64)
    return {factors: coefficient for factors, coefficient in terms.items() if coefficient}
