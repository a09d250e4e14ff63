"""A builder of thread form: 32-bit arithmetic where it is enough, and who shares which value.

Indices are 64 bits, and a GPU has no 64-bit lanes. So sums and products are built wide, and
whatever reads one (a comparison, a division, an address) asks for its low word if the facts show
that nothing more is there. The wide ops then die. These facts include the author's promises.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle.gpu.ops import GROUP, ITEM, WAVE
from treadle.ir.core import Op, Region, Type, Value
from treadle.ir.table import OpKind
from treadle.loom.build import Builder, Operand, Scope, Values
from treadle.loom.integers import Facts
from treadle.loom.types import I32, I64, Scalar

# The low word of the result depends only on the low words of the operands.
_MODULAR = {"addi", "subi", "muli", "andi", "ori", "xori", "shli"}
_UNSIGNED = {"divui", "remui", "ceildivui", "shrui", "minui", "maxui", "uitofp"}
_SIGNED = {"minsi", "maxsi", "shrsi", "sitofp", "divsi", "remsi"}
_DEPTH = 48  # How far back a low word is traced.


def is_word(facts: Facts) -> bool:
    """Whether an unsigned 32 bits hold the value."""
    return facts.low >= 0 and facts.high < 1 << 32


class ThreadBuilder(Builder):
    """`levels` has the level of each value, and of each scope's being reached, unless `GROUP`."""

    def __init__(self, args: Values = ()) -> None:
        super().__init__(args)
        self.levels: dict[Value | Scope, int] = {}

    def recall(self, *key: Any) -> Any:
        """What this scope or one around it has noted in `shared`."""
        return next((scope.shared[key] for scope in self.scope.chain if key in scope.shared), None)

    # Levels

    def level(self, *values: Value | Scope) -> int:
        return max((self.levels.get(value, GROUP) for value in values), default=GROUP)

    @property
    def divergence(self) -> int:
        """The widest set of threads that all get here if one does."""
        return self.level(*self.scope.chain)

    def emit(
        self,
        name: str | OpKind,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        /,
        **fields: Any,
    ) -> Op:
        op = super().emit(name, types, regions, **fields)
        yielded = [value for region in regions for value in region.entry.ops[-1].operands]
        self.levels.update(dict.fromkeys(op.results, self.level(*op.uses(), *yielded)))
        return op

    def pure(self, name: str | OpKind, type: Type, operands: Values = (), **attrs: Any) -> Value:
        result = super().pure(name, type, operands, **attrs)
        self.levels.setdefault(result, self.level(*operands))
        return result

    def nested(self, *types: Type) -> Scope:
        scope = super().nested(*types)
        self.levels.update(dict.fromkeys(scope.block.args, ITEM))
        return scope

    def learn(self, condition: Value, truth: bool = True) -> None:
        self.levels[self.scope] = self.level(self.scope, condition)
        super().learn(condition, truth)
        if wide := self.recall("wide", condition):
            super().learn(wide, truth)

    def loop(
        self,
        lower: Value | int,
        upper: Value | int,
        step: Value | int,
        body: Callable[..., Values | None],
        inits: Values = (),
        **attrs: Any,
    ) -> list[Value]:
        bounds = [x if isinstance(x, Value) else self.constant(x) for x in (lower, upper, step)]
        first, last, stride = map(self.facts, bounds)
        if all(facts.fits(32) for facts in (first, last, stride, last.plus(stride))):
            bounds = [self.low(bound) for bound in bounds]
        outer = self.scope

        def trip(counter: Value, *carried: Value) -> Values | None:
            if self.scope is not outer:
                self.levels[self.scope] = self.level(*bounds)
                self.levels[counter] = self.level(*bounds[::2])
            return body(self.resize(counter, I64, self.facts(counter).low < 0), *carried)

        return super().loop(bounds[0], bounds[1], bounds[2], trip, inits, **attrs)

    def repeat(
        self,
        inits: Values,
        before: Callable[..., tuple[Value, Values]],
        after: Callable[..., Values],
    ) -> list[Value]:
        def diverging(body: Callable[..., Any]) -> Callable[..., Any]:
            def trip(*carried: Value) -> Any:
                self.levels[self.scope] = ITEM
                return body(*carried)

            return trip

        return super().repeat(inits, diverging(before), diverging(after))

    # Words

    def apply(
        self, function: str, *operands: Operand, to: Scalar | None = None, **attrs: Any
    ) -> Value:
        result = super().apply(function, *operands, to=to, **attrs)
        op = result.op
        if op is None or op.kind.lanewise != function or op.operands[0].type is not I64:
            return result
        if function == "trunci":
            return self.resize(self.low(op.operands[0]), result.type)
        if function != "cmpi" and function not in _SIGNED and function not in _UNSIGNED:
            return result
        facts = [self.facts(value) for value in op.operands]
        signed, attrs = all(each.fits(32) for each in facts), dict(op.attrs)
        if function == "cmpi" and not signed and attrs["predicate"][0] == "s":
            attrs["predicate"] = "u" + attrs["predicate"][1:]
        fits = (function not in _SIGNED and all(map(is_word, facts))) or (
            function not in _UNSIGNED and signed
        )
        if not fits and function == "cmpi":
            tight = [
                self.tight(x) if is_word(f) else x for x, f in zip(op.operands, facts, strict=True)
            ]
            narrow = super().apply(function, *tight, to=to, **op.attrs)
            if narrow is not result:
                self.scope.shared["wide", narrow] = result
            return narrow
        if not fits or (function[:3] == "shr" and not 0 <= facts[1].low <= facts[1].high < 32):
            return result
        if function == "divsi" and facts[0].low == -(1 << 31):
            return result
        words = [self.low(value) for value in op.operands]
        narrow = super().apply(function, *words, to=None if result.type is I64 else to, **attrs)
        if function == "cmpi":
            self.scope.shared["wide", narrow] = result
        if result.type is I64:
            narrow = self.resize(narrow, I64, signed=function in _SIGNED)
            self.bound(narrow, self.facts(result))
        return narrow

    def low(self, value: Value, depth: int = _DEPTH) -> Value:
        """The low 32 bits of an `i64`."""
        facts = self.facts(value)
        if facts.constant is not None:
            return self.constant(facts.constant, I32)
        found: Value = self.recall("low", value) or self._low(value, depth)
        self.scope.shared["low", value] = found
        self.bound(found, facts.wrapped(32))
        return found

    def _low(self, value: Value, depth: int) -> Value:
        op = value.op
        function = op.kind.lanewise if op and depth else None
        if op and function == "shli":
            amount = self.facts(op.operands[1])
            function = function if 0 <= amount.low <= amount.high < 32 else None
        if op and function in _MODULAR:
            return self.apply(function, *(self.low(x, depth - 1) for x in op.operands))
        if op and depth and op.name == "scf.select":
            return self.select(op.operands[0], *(self.low(x, depth - 1) for x in op.operands[1:]))
        return super().apply("trunci", value, to=I32)

    def tight(self, value: Value, depth: int = _DEPTH) -> Value:
        """The same `i64`, with 32-bit arithmetic for each part of it that fits."""
        facts, op = self.facts(value), value.op
        if is_word(facts) or facts.fits(32):
            return self.resize(self.low(value), I64, signed=facts.low < 0)
        if op is None or depth == 0 or op.kind.lanewise not in _MODULAR:
            return value
        found: Value = self.recall("tight", value) or self.apply(
            op.kind.lanewise, *(self.tight(x, depth - 1) for x in op.operands)
        )
        self.scope.shared["tight", value] = found
        return found

    def apart(self, value: Value, depth: int = 8) -> tuple[Value, Value]:
        """An `i64` as the sum of a part that a whole wave shares, and the rest."""
        op, zero = value.op, self.constant(0)
        if self.level(value) <= WAVE:
            return value, zero
        function = op.kind.lanewise if op and depth else None
        if op and function in ("addi", "subi"):
            left, right = (self.apart(x, depth - 1) for x in op.operands)
            return self.apply(function, left[0], right[0]), self.apply(function, left[1], right[1])
        if op and function == "muli":
            factor, other = sorted(op.operands, key=self.level)
            if self.level(factor) <= WAVE:
                shared, own = self.apart(other, depth - 1)
                return self.mul(shared, factor), self.mul(own, factor)
        return zero, value
