"""Builds scalar and rank-1 vector IR, folding and sharing ops as they are made.

Integers are `i1` to `i64`, never `index`, and a vector of one element is a scalar. The builder
keeps `Facts` for integers, which hold for every element. They come from the ops themselves and
from conditions passed to `learn`, never from an author's `assume`, so checks may rest on them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from treadle.ir.core import Block, Op, Region, Type, Value
from treadle.ir.table import OpKind
from treadle.loom import folds
from treadle.loom.dialects import OPS
from treadle.loom.integers import Facts, transfer, wrap
from treadle.loom.types import (
    BUFFER,
    I1,
    I64,
    INTEGERS,
    Scalar,
    Shaped,
    element_of,
    length_of,
    vector,
    with_element,
)
from treadle.support.source import Span

Operand = Value | int | float
Values = Sequence[Value]

_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}
_TESTS = {"cmpi", "cmpf", "isnanf", "isinff", "isfinitef"}


def shaped(length: int, element: Scalar) -> Scalar | Shaped:
    return element if length == 1 else vector(length, element)


def size_of(type: Type) -> int:
    """The bytes that a value takes in memory."""
    return 8 if type == BUFFER else length_of(type) * element_of(type).bytes


class Scope:
    """A block under construction, with the ops that it shares and the facts that hold in it."""

    __slots__ = ("block", "chain", "facts", "shared")

    def __init__(self, parent: Scope | None, args: Values = ()) -> None:
        self.block = Block(args)
        self.shared: dict[Any, Value] = {}
        self.facts: dict[Value, Facts] = {}
        self.chain: tuple[Scope, ...] = (self, *parent.chain) if parent else (self,)


class Builder:
    """Appends to the block of `scope`. New ops get `span`."""

    def __init__(self, args: Values = ()) -> None:
        self.root = self.scope = Scope(None, args)
        self.span: Span | None = None
        self._constants: dict[Any, Value] = {}
        self._integers: dict[Any, Value] = {}  # The same, by the Python integer that was given.

    # Ops and scopes

    def emit(
        self,
        name: str | OpKind,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        /,
        **fields: Any,
    ) -> Op:
        row = OPS[name] if isinstance(name, str) else name
        op = row.create(types, regions, self.span, **fields)
        self.scope.block.ops.append(op)
        return op

    def pure(self, name: str | OpKind, type: Type, operands: Values = (), **attrs: Any) -> Value:
        """The result of a pure op, which is built unless an equal one is in scope."""
        key = (name, type, *operands, *attrs.items())
        for scope in self.scope.chain:
            if key in scope.shared:
                return scope.shared[key]
        row = OPS[name] if isinstance(name, str) else name
        op = Op(row, operands, (type,), attrs, (), self.span)
        self.scope.block.ops.append(op)
        self.scope.shared[key] = op.result
        return op.result

    def nested(self, *types: Type) -> Scope:
        """A scope for a region of an op that the current block will get."""
        return Scope(self.scope, [Value(type) for type in types])

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[list[Value]]:
        outer, self.scope = self.scope, scope
        try:
            yield scope.block.args
        finally:
            self.scope = outer

    def adopt(self, trial: Scope) -> None:
        """Takes over the ops of a nested scope that was built to see how it would turn out."""
        self.scope.block.ops += trial.block.ops
        self.scope.shared.update(trial.shared)
        self.scope.facts.update(trial.facts)

    def function(self, symbol: str, results: Values = (), **attrs: Any) -> Op:
        """Finishes the root block as a `func.def`."""
        self.emit("func.return", operands=results)
        types = tuple(value.type for value in results)
        return OPS["func.def"].create(
            (), [Region(self.root.block)], None, symbol=symbol, result_types=types, **attrs
        )

    # Constants and facts

    def constant(self, value: float | Sequence[float], type: Type = I64) -> Value:
        """A constant from one number for all elements, or from one for each."""
        if value.__class__ is int and (found := self._integers.get((type, value))):
            return found
        element = element_of(type)
        items = tuple(value) if isinstance(value, Sequence) else (value,)
        if element.family == "float":
            items = tuple(map(float, items))
            key: tuple[Any, ...] = tuple(map(repr, items))  # Tells -0.0 from 0.0.
        else:
            items = key = tuple(wrap(int(item), element.bits) for item in items)
        if len(set(key)) == 1:
            items, key = items[:1], key[:1]
        found = self._constants.get((type, key))
        if found is None:
            if len(items) > 1:
                op = Op(OPS["wave.constant"], (), (type,), {"values": items})
            else:
                name = "vector.constant" if isinstance(type, Shaped) else "scalar.constant"
                op = Op(OPS[name], (), (type,), {"value": items[0]})
            self.root.block.ops.insert(0, op)
            found = self._constants[type, key] = op.result
            if element.family != "float":
                self.root.facts[found] = reduce(Facts.join, map(Facts.exactly, set(key)))
        if value.__class__ is int:
            self._integers[type, value] = found
        return found

    def facts(self, value: Value) -> Facts:
        for scope in self.scope.chain:
            if value in scope.facts:
                return scope.facts[value]
        return Facts.unknown(element_of(value.type).bits)

    def known(self, value: Value) -> int | None:
        """The integer that every element of `value` is, if there is one."""
        return self.facts(value).constant

    def bound(self, value: Value, facts: Facts) -> None:
        """Records more facts that hold from here to the end of the current scope."""
        if (old := self.facts(value)) == facts:
            return
        multiple = max(old.multiple, facts.multiple, 1)
        low, high = max(old.low, facts.low), min(old.high, facts.high)
        low, high = -(-low // multiple) * multiple, high // multiple * multiple
        if low == high:
            self.scope.facts[value] = Facts.exactly(low)
        elif low < high:  # Otherwise this code never runs.
            self.scope.facts[value] = Facts(low, high, multiple)

    def learn(self, condition: Value, truth: bool = True) -> None:
        """Records what follows, in the current scope, from the value of a scalar condition."""
        self.bound(condition, Facts.exactly(int(truth)))
        op = condition.op
        function = op.kind.lanewise if op else None
        if op and function == ("andi" if truth else "ori"):
            for operand in op.operands:
                self.learn(operand, truth)
        elif op and function == "cmpi" and op.operands[0].type is not I1:
            relation = op["predicate"][-2:] if truth else _NEGATED[op["predicate"][-2:]]
            low, high = op.operands[::-1] if relation[0] == "g" else op.operands
            a, b = self.facts(low), self.facts(high)
            unsigned, gap = op["predicate"][0] == "u", int(relation[1] == "t")
            if relation == "eq":
                self._limit(low, b.low, b.high)
            elif relation != "ne" and (not unsigned or b.low >= 0):
                self._limit(low, 0 if unsigned else a.low, b.high - gap)
                self._limit(high, self.facts(low).low + gap, b.high)

    def _limit(self, value: Value, low: int, high: int) -> None:
        self.bound(value, Facts(low, high))
        if value.op and value.op.kind.lanewise in ("maxsi", "maxui") and low >= 0:
            for operand in value.op.operands:
                floor = 0 if value.op.kind.lanewise == "maxui" else self.facts(operand).low
                self._limit(operand, floor, high)
        base, added = folds.split(value)
        if base is not value and self.facts(base).plus(Facts.exactly(added)).fits(base.type.bits):
            self.bound(base, Facts(low - added, high - added))

    # Element-by-element functions

    def apply(
        self, function: str, *operands: Operand, to: Scalar | None = None, **attrs: Any
    ) -> Value:
        """A lanewise function. Numbers take the type of the other operands; `to` converts."""
        type = next(item.type for item in operands if isinstance(item, Value))
        values = [x if isinstance(x, Value) else self.constant(x, type) for x in operands]
        source = element_of(type)
        result = I1 if function in _TESTS else to or source
        facts = None
        if source.family != "float" and result.family != "float":
            facts = transfer(function, [self.facts(x) for x in values], source, result, attrs)
            if facts.low == facts.high:
                return self.constant(facts.low, with_element(type, result))
        found = folds.simplify(self, function, values, result, attrs, facts)
        if found is None:
            dialect = "vector" if isinstance(type, Shaped) else "scalar"
            name = function if function.startswith("wave.") else f"{dialect}.{function}"
            found = self.pure(name, with_element(type, result), values, **attrs)
        if facts is not None:
            self.bound(found, facts)
        return found

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply("addi", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.apply("subi", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.apply("muli", a, b)

    def compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        return self.apply("cmpi", a, b, predicate=predicate)

    def both(self, a: Value, b: Value) -> Value:
        return self.apply("andi", a, b)

    def either(self, a: Value, b: Value) -> Value:
        return self.apply("ori", a, b)

    def negate(self, condition: Value) -> Value:
        return self.apply("xori", condition, 1)

    def resize(self, value: Value, element: Scalar, signed: bool = True) -> Value:
        """An integer extended or truncated to another width."""
        bits = element_of(value.type).bits
        if bits == element.bits:
            return value
        function = "trunci" if bits > element.bits else "extsi" if signed else "extui"
        return self.apply(function, value, to=element)

    def select(self, condition: Value, true: Operand, false: Operand) -> Value:
        """A choice by a scalar condition, or element by element by a vector of them."""
        type = true.type if isinstance(true, Value) else getattr(false, "type", I64)
        a, b = (x if isinstance(x, Value) else self.constant(x, type) for x in (true, false))
        truth = self.known(condition)
        if truth is not None or a is b:
            return a if truth else b
        if isinstance(condition.type, Shaped):
            condition = folds.splatted(condition) or condition
        name = "vector.select" if isinstance(condition.type, Shaped) else "scf.select"
        result = self.pure(name, type, (condition, a, b))
        self.merge(result, [(self.scope, a), (self.scope, b)])
        return result

    def merge(self, result: Value, sources: Sequence[tuple[Scope, Value]]) -> None:
        """Gives `result` the facts that hold of each value that it may be, in its own scope."""
        if element_of(result.type) in INTEGERS.values():
            found = []
            for scope, value in sources:
                with self.inside(scope):
                    found.append(self.facts(value))
            self.bound(result, reduce(Facts.join, found))

    # Moving elements

    def permute(self, inputs: Values, indices: Sequence[int]) -> Value:
        """The elements at `indices` of the inputs laid end to end."""
        element = element_of(inputs[0].type)
        inputs, indices = folds.trace(inputs, indices)
        type = shaped(len(indices), element)
        if len(inputs) == 1 and indices == tuple(range(length_of(inputs[0].type))):
            return inputs[0]
        tables = [folds.elements(value) for value in inputs]
        if all(tables):
            flat = [item for table in tables for item in table or ()]
            return self.constant([flat[index] for index in indices], type)
        result = self.pure("wave.permute", type, inputs, indices=indices)
        self.merge(result, [(self.scope, value) for value in inputs])
        return result

    def concat(self, parts: Values) -> Value:
        return self.permute(parts, range(sum(length_of(part.type) for part in parts)))

    def slice(self, value: Value, start: int, length: int = 1, step: int = 1) -> Value:
        return self.permute([value], range(start, start + length * step, step))

    def tile(self, value: Value, count: int) -> Value:
        """`count` copies of a value, end to end."""
        return self.permute([value], tuple(range(length_of(value.type))) * count)

    def stretch(self, value: Value, count: int) -> Value:
        """Each element `count` times over."""
        return self.permute([value], [i // count for i in range(length_of(value.type) * count)])

    def bitcast(self, value: Value, element: Scalar) -> Value:
        """The same bits as elements of another type, low bits first."""
        if value.op is not None and value.op.name.endswith(".bitcast"):
            value = value.op.operands[0]
        source = element_of(value.type)
        if source is element:
            return value
        type = shaped(length_of(value.type) * source.bits // element.bits, element)
        scalars = isinstance(type, Scalar) and isinstance(value.type, Scalar)
        return self.pure("scalar.bitcast" if scalars else "vector.bitcast", type, [value])

    def bits(self, mask: Value) -> Value:
        """Up to 64 conditions as the low bits of an `i64`."""
        if not isinstance(mask.type, Shaped):
            return self.resize(mask, I64, signed=False)
        table = folds.elements(mask)
        if table:
            return self.constant(sum(int(bit) << at for at, bit in enumerate(table)))
        return self.pure("wave.bits", I64, [mask])

    def any(self, mask: Value) -> Value:
        length = length_of(mask.type)
        if length > 64:
            half = (length + 1) // 2
            return self.any(self.either(*(self.slice(mask, at, half) for at in (0, length - half))))
        return mask if length == 1 else self.compare("ne", self.bits(mask), 0)

    def all(self, mask: Value) -> Value:
        return self.negate(self.any(self.negate(mask)))

    # Memory and control flow

    def allocate(self, size: int, align: int = 64, zeroed: bool = False) -> Value:
        """Scratch that lives as long as the function's call."""
        with self.inside(self.root):
            return self.emit(
                "buffer.alloca",
                [BUFFER],
                byte_length=self.constant(size),
                memory_space="private",
                base_alignment=align,
                zeroed=zeroed or None,
            ).result

    def address(self, buffer: Value) -> Value:
        if buffer.op is not None and buffer.op.name == "wave.pointer":
            return buffer.op.operands[0]
        return self.pure("wave.address", I64, [buffer])

    def pointer(self, address: Value) -> Value:
        if address.op is not None and address.op.name == "wave.address":
            return address.op.operands[0]
        return self.pure("wave.pointer", BUFFER, [address])

    def load(self, type: Type, buffer: Value, offset: Value | int = 0, **attrs: Any) -> Value:
        at = offset if isinstance(offset, Value) else self.constant(offset)
        return self.emit("wave.load", [type], buffer=buffer, offset=at, **attrs).result

    def store(self, value: Value, buffer: Value, offset: Value | int = 0, **attrs: Any) -> None:
        at = offset if isinstance(offset, Value) else self.constant(offset)
        self.emit("wave.store", value=value, buffer=buffer, offset=at, **attrs)

    def branch(
        self,
        condition: Value,
        then: Callable[[], Values | None],
        otherwise: Callable[[], Values | None] = tuple,
        **attrs: Any,
    ) -> list[Value]:
        """An `scf.if` whose arms the callbacks build; only one of them if the outcome is known."""
        truth = self.known(condition)
        if truth is not None:
            return list((then if truth else otherwise)() or ())
        arms = []
        for body in (then, otherwise):
            with self.inside(self.nested()):
                self.learn(condition, body is then)
                arms.append((self.scope, list(body() or ())))
        return self.join(condition, arms, **attrs)

    def join(
        self, condition: Value, arms: Sequence[tuple[Scope, Values]], **attrs: Any
    ) -> list[Value]:
        """An `scf.if` from two finished arms and what each yields."""
        regions = [self.close(scope, values) for scope, values in arms]
        types = [value.type for value in arms[0][1]]
        results = self.emit("scf.if", types, regions, condition=condition, **attrs).results
        for at, result in enumerate(results):
            self.merge(result, [(scope, values[at]) for scope, values in arms])
        return results

    def close(self, scope: Scope, values: Values = (), condition: Value | None = None) -> Region:
        """Ends a scope's block with `scf.yield`, or with `scf.condition` if there is one."""
        with self.inside(scope):
            if condition is None:
                self.emit("scf.yield", values=values)
            else:
                self.emit("scf.condition", condition=condition, forwarded=values)
        return Region(scope.block)

    def loop(
        self,
        lower: Value | int,
        upper: Value | int,
        step: Value | int,
        body: Callable[..., Values | None],
        inits: Values = (),
        **attrs: Any,
    ) -> list[Value]:
        """An `scf.for` with a positive step; `body` takes the counter and the carried values."""
        bounds = [x if isinstance(x, Value) else self.constant(x) for x in (lower, upper, step)]
        first, last, stride = map(self.facts, bounds)
        if first.low >= last.high:
            return list(inits)
        if first.high < last.low and first.low + stride.low >= last.high:
            return list(body(bounds[0], *inits) or ())
        scope = self.nested(bounds[0].type, *(value.type for value in inits))
        with self.inside(scope) as args:
            self.bound(args[0], Facts(first.low, last.high - 1, first.join(stride).multiple))
            region = self.close(scope, body(*args) or ())
        return self.emit(
            "scf.for",
            [value.type for value in inits],
            [region],
            **dict(zip(("lower_bound", "upper_bound", "step"), bounds, strict=True)),
            inits=inits,
            bounded=last.plus(stride).fits(bounds[0].type.bits) or None,
            **attrs,
        ).results

    def repeat(
        self,
        inits: Values,
        before: Callable[..., tuple[Value, Values]],
        after: Callable[..., Values],
    ) -> list[Value]:
        """An `scf.while`. `before` gives the condition and what `after` or the results get."""
        with self.inside(self.nested(*(value.type for value in inits))) as args:
            condition, forwarded = before(*args)
            test = self.close(self.scope, forwarded, condition)
        types = [value.type for value in forwarded]
        with self.inside(self.nested(*types)) as args:
            body = self.close(self.scope, after(*args))
        return self.emit("scf.while", types, [test, body], inits=inits).results
