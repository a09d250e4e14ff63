"""Widens straight-line item form: each op is applied to the shapes of its operands.

A clamped index, or a quotient and remainder by a run-time width, is linear for almost every chunk.
So the rest of its block is built twice: once for when such wishes all come true, once in general.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from treadle.cpu.access import Access
from treadle.cpu.atomics import atomic
from treadle.cpu.chunk import Chunk, Shapes, Unit
from treadle.cpu.lanes import Shape, Wide
from treadle.cpu.routines import CALL
from treadle.ir.core import Block, Op, Value
from treadle.loom import folds
from treadle.loom.build import Builder
from treadle.loom.failures import DIVISION
from treadle.loom.integers import DIVISIONS
from treadle.loom.lowering.items import ATOMIC, CHECK, LOAD, STORE
from treadle.loom.types import BUFFER, I64, element_of, length_of

_WISHFUL = ("select", "minsi", "maxsi", "divui", "remui")


class Straight(Chunk):
    """Builds at the builder's position.

    `shapes` has what each source value became, and `usual` what it became the first time, which is
    in the likeliest version of its code. `wishes` is how many more times code may be built twice.
    """

    def __init__(self, b: Builder, unit: Unit) -> None:
        super().__init__(b, unit)
        self.shapes: dict[Value, Shape] = {}
        self.usual: dict[Value, Shape] = {}
        self.used: set[Value] = set()
        self.wishes = 0
        self.handlers: dict[str, Callable[[Op], Any]] = {
            "scf.select": self._select,
            "vector.select": self._select,
            "scalar.bitcast": self._bitcast,
            "vector.bitcast": self._bitcast,
            "wave.permute": self._permute,
            "wave.bits": self._bits,
            "wave.address": self._pointer,
            "wave.pointer": self._pointer,
            "buffer.alloca": self._alloca,
            "buffer.fence": self._copy,
            "wave.data": self._copy,
            LOAD.name: self._access,
            STORE.name: self._access,
            ATOMIC.name: self._atomic,
            CHECK.name: self._check,
            CALL.name: lambda op: self.call(op["routine"], *self.scalars(op.operands)),
        }

    def function(self, block: Block, args: Sequence[Value]) -> list[Value]:
        """Builds a top-level block, and gives what its terminator takes."""
        self.used.update(value for op in block.ops for inner in op.walk() for value in inner.uses())
        self.block(block, args)
        return self.scalars(block.ops[-1].operands)

    def block(self, block: Block, args: Shapes = ()) -> list[Shape]:
        self.shapes.update(zip(block.args, args, strict=True))
        return self._ops(block.ops)

    def _ops(self, ops: Sequence[Op]) -> list[Shape]:
        b, outer = self.b, self.b.span
        for at, op in enumerate(ops[:-1]):
            b.span = op.span or outer
            if self.wishes and self.mask is None and self._wish(op):
                return self._speculate(ops[at:])
            found = self._op(op)
            self.shapes.update(zip(op.results, found, strict=True))
            for result, shape in zip(op.results, found, strict=True):
                self.usual.setdefault(result, shape)
        b.span = outer
        return self._all(ops[-1].operands)

    def _op(self, op: Op) -> list[Shape]:
        if op.name.endswith(".constant"):
            return [self.b.constant(folds.elements(op.result) or (), op.result.type)]
        found = self.handlers.get(op.name, self._lanewise)(op)
        return found if isinstance(found, list) else [found] * len(op.results)

    def _all(self, values: Sequence[Value]) -> list[Shape]:
        return [self.settled(self.shapes[value]) for value in values]

    def scalars(self, values: Sequence[Value]) -> list[Value]:
        return self.pack(self._all(values), [False] * len(values))

    def _wish(self, op: Op) -> Value | None:
        function = "select" if op.name == "scf.select" else op.kind.lanewise
        if function not in _WISHFUL:
            return None
        shapes = self._all(op.operands)
        wish = self.wish(function, shapes)
        if wish is None or self.holds(wish) or self.b.known(wish) == 0:
            return None
        general = function == "select" or isinstance(
            self.apply(function, shapes, I64, op.attrs), Wide
        )
        return wish if general else None

    def _speculate(self, ops: Sequence[Op]) -> list[Shape]:
        """Looks ahead through the block's index arithmetic, so that one test serves every wish."""
        unknown = {result for op in ops for result in op.results}
        for op in ops[:-1]:
            if (op.kind.lanewise or op.name == "scf.select") and unknown.isdisjoint(op.operands):
                wish = self._wish(op)
                self.granted += [wish] if wish else []
                shapes = self._all(op.operands)
                if op.kind.lanewise not in DIVISIONS:
                    self.shapes[op.result] = self._op(op)[0]
                elif isinstance(shapes[0], Value):
                    continue  # It may fail, and must not before its turn.
                else:
                    divisor = self._nonzero(shapes[1], op)
                    self.shapes[op.result] = self._applied(op, [shapes[0], divisor])
                unknown.remove(op.result)
        wishes, self.granted = reduce(self.b.both, self.granted), []
        left = self.wishes - 1

        def rest(more: int) -> list[Shape]:
            self.wishes = more
            return self._ops(ops)

        found = self.branch(wishes, lambda: rest(left), lambda: rest(0), likely=True)
        self.wishes = left
        return found

    def _copy(self, op: Op) -> list[Value]:
        return self.b.emit(op.kind, [result.type for result in op.results], **op.attrs).results

    def _alloca(self, op: Op) -> Value:
        size = self.b.known(self.scalars(op.operands)[0]) or 1
        return self.b.allocate(size, op["base_alignment"], zeroed=True)

    def _lanewise(self, op: Op) -> Shape:
        b, shapes = self.b, self._all(op.operands)
        if op.kind.lanewise in DIVISIONS and not op.get("safe"):
            divisor = shapes[1]
            zero = b.compare("eq", divisor if isinstance(divisor, Value) else self.wide(divisor), 0)
            if self.mask and not isinstance(divisor, Value):
                zero = b.both(zero, b.stretch(self.mask, length_of(op.result.type)))
            shapes[1] = self._nonzero(divisor, op)
            b.branch(b.any(zero), lambda: self.fail(DIVISION, "integer division by zero"))
        return self._applied(op, shapes)

    def _applied(self, op: Op, shapes: Shapes) -> Shape:
        function = op.kind.lanewise or op.name
        return self._function(function, shapes, element_of(op.result.type), **op.attrs)

    def _function(self, function: str, shapes: Shapes, result: Any, **attrs: Any) -> Shape:
        uniform = [shape for shape in shapes if isinstance(shape, Value)]
        if len(uniform) == len(shapes):
            return self.b.apply(function, *uniform, to=result, **attrs)
        return self.settled(self.apply(function, shapes, result, attrs))

    def _nonzero(self, divisor: Shape, op: Op) -> Shape:
        """A divisor that cannot trap, even in an idle lane."""
        b = self.b
        value = divisor if isinstance(divisor, Value) else self.wide(divisor)
        zero = b.compare("eq", value, 0)
        if b.known(zero) == 0:
            return divisor
        unsigned = (op.kind.lanewise or "").endswith("ui")
        safe = b.apply("maxui", value, 1) if unsigned else b.select(zero, 1, value)
        return safe if value is divisor else Wide(safe)

    def _select(self, op: Op) -> Shape:
        shapes = self._all(op.operands)
        if all(isinstance(shape, Value) for shape in shapes):
            return self.b.select(*self.scalars(op.operands))
        return self.select(shapes[0], shapes[1], shapes[2], op.result.type)

    def _bitcast(self, op: Op) -> Shape:
        (shape,), element = self._all(op.operands), element_of(op.result.type)
        if isinstance(shape, Value):
            return self.b.bitcast(shape, element)
        return Wide(self.b.bitcast(self.wide(shape), element))

    def _permute(self, op: Op) -> Shape:
        shapes, indices = self._all(op.operands), op["indices"]
        varying = [not isinstance(shape, Value) for shape in shapes]
        inputs, sources, done = self.pack(shapes, varying), [], 0
        if not any(varying):
            return self.b.permute(inputs, indices)
        for operand, vector, wide in zip(op.operands, inputs, varying, strict=True):
            length = length_of(operand.type)
            sources += [(done + at, length * wide) for at in range(length)]
            done += length_of(vector.type)
        picks = [sources[index] for index in indices]
        lanes = range(self.width)
        return Wide(self.b.permute(inputs, [at + lane * by for lane in lanes for at, by in picks]))

    def _bits(self, op: Op) -> Shape:
        b, (shape,), length = self.b, self._all(op.operands), length_of(op.operands[0].type)
        if isinstance(shape, Value):
            return b.bits(shape)
        total = self.wide(b.constant(0))
        for at in range(length):
            bit = b.slice(self.wide(shape), at, self.width, length)
            total = b.either(total, b.apply("shli", b.resize(bit, I64, signed=False), at))
        return Wide(total)

    def _pointer(self, op: Op) -> Shape:
        """A buffer that differs by lane stays a vector of addresses."""
        (shape,) = self._all(op.operands)
        if not isinstance(shape, Value):
            return shape
        return self.b.pointer(shape) if op.result.type == BUFFER else self.b.address(shape)

    def _optional(self, op: Op, field: str) -> Shape | None:
        return self._all([op[field]])[0] if field in op.attrs else None

    def _access(self, op: Op) -> list[Shape]:
        type, flags = (op.results or op.operands)[0].type, self._optional(op, "mask")
        return Access(self, type, self._all(op.operands), flags, op.get("problem")).run()

    def _atomic(self, op: Op) -> Shape:
        expected = self._optional(op, "expected")
        return atomic(self, op, self._all(op.operands), expected, op.result in self.used)

    def _check(self, op: Op) -> list[Shape]:
        condition, *details = self._all(op.operands)
        self.require(condition, op["code"], op["message"], details)
        return []
