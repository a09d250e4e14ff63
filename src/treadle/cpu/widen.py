"""Turns item form without cuts into wave form: each `group.items` runs a chunk of lanes at a time.

A branch that lanes may disagree on runs both arms under masks, skipping an arm that no lane takes.
Where a scalar test can show that all lanes agree, as at the guard of an array's tail, a copy of the
code without masks runs instead. Masked code is never copied again, which bounds the growth.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any

from treadle.cpu.access import Access
from treadle.cpu.atomics import atomic
from treadle.cpu.chunk import Chunk, Shapes, Unit
from treadle.cpu.group import GROUP, ITEM, ITEMS, LOCATE, Geometry, Slot
from treadle.cpu.lanes import Linear, Shape, Test, Wide
from treadle.cpu.routines import CALL
from treadle.cpu.widths import choose_width
from treadle.ir.core import Block, Op, Value
from treadle.loom import folds
from treadle.loom.build import Builder
from treadle.loom.integers import DIVISIONS
from treadle.loom.lowering.items import ATOMIC, CHECK, DIVISION, LOAD, STORE
from treadle.loom.types import BUFFER, I1, I64, element_of, length_of

_WISHES = 4  # The most times that the rest of a piece is copied to keep an address linear.
_SPECULATED_OPS = 16  # An arm of up to this many pure ops runs without asking if any lane needs it.


class Widener(Chunk):
    """Builds at the builder's position. `shapes` has what each value of the source became."""

    def __init__(self, b: Builder, unit: Unit, geometry: Geometry) -> None:
        super().__init__(b, unit)
        self.geometry = geometry
        self.shapes: dict[Value, Shape] = {}
        self.used: set[Value] = set()
        self.wishes = 0
        self._slots: dict[Slot, Value] = {}
        self._handlers: dict[str, Callable[[Op], Any]] = {
            "scf.if": self._if,
            "scf.for": self._for,
            "scf.while": self._while,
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
            ITEMS.name: self._items,
            LOCATE.name: self._locate,
            CALL.name: lambda op: self.call(op["routine"], *self._scalars(op.operands)),
        }

    def function(self, block: Block, args: Sequence[Value]) -> list[Value]:
        """Builds a top-level block, and gives what its terminator takes."""
        self.used.update(value for op in block.ops for inner in op.walk() for value in inner.uses())
        self.block(block, args)
        return self._scalars(block.ops[-1].operands)

    def block(self, block: Block, args: Shapes = ()) -> list[Shape]:
        self.shapes.update(zip(block.args, args, strict=True))
        return self._ops(block.ops)

    def _ops(self, ops: Sequence[Op]) -> list[Shape]:
        b, outer = self.b, self.b.span
        for at, op in enumerate(ops[:-1]):
            b.span = op.span or outer
            if self.wishes and self.mask is None and (wish := self._wish(op)):
                return self._speculate(wish, ops[at:])
            if op.name.endswith(".constant"):
                found: Any = b.constant(folds.elements(op.result) or (), op.result.type)
            else:
                found = self._handlers.get(op.name, self._lanewise)(op)
            self.shapes.update(
                zip(op.results, found if isinstance(found, list) else [found], strict=True)
            )
        b.span = outer
        return self._all(ops[-1].operands)

    def _all(self, values: Sequence[Value]) -> list[Shape]:
        return [self.settled(self.shapes[value]) for value in values]

    def _scalars(self, values: Sequence[Value]) -> list[Value]:
        return self.pack(self._all(values), [False] * len(values))

    def _wish(self, op: Op) -> Value | None:
        function = "select" if op.name == "scf.select" else op.kind.lanewise
        if function not in ("select", "minsi", "maxsi", "divui", "remui"):
            return None
        shapes = self._all(op.operands)
        wish = self.wish(function, shapes)
        if wish is None or self.b.known(wish) is not None:
            return None
        if function != "select" and not isinstance(
            self.apply(function, shapes, I64, op.attrs), Wide
        ):
            return None
        return wish

    def _speculate(self, wish: Value, ops: Sequence[Op]) -> list[Shape]:
        left = self.wishes

        def rest(wishes: int) -> list[Shape]:
            self.wishes = wishes
            return self._ops(ops)

        found = self.branch(wish, lambda: rest(left - 1), lambda: rest(0), likely=True)
        self.wishes = left - 1
        return found

    # Plain ops

    def _copy(self, op: Op) -> list[Value]:
        return self.b.emit(op.kind, [result.type for result in op.results], **op.attrs).results

    def _alloca(self, op: Op) -> Value:
        size = self.b.known(self._scalars(op.operands)[0]) or 1
        return self.b.allocate(size, op["base_alignment"], zeroed=True)

    def _lanewise(self, op: Op) -> Shape:
        function, shapes = op.kind.lanewise or op.name, self._all(op.operands)
        if function in DIVISIONS:
            shapes[1] = self._divisor(shapes[1], op)
        return self._function(function, shapes, element_of(op.result.type), **op.attrs)

    def _function(self, function: str, shapes: Shapes, result: Any, **attrs: Any) -> Shape:
        uniform = [shape for shape in shapes if isinstance(shape, Value)]
        if len(uniform) == len(shapes):
            return self.b.apply(function, *uniform, to=result, **attrs)
        return self.settled(self.apply(function, shapes, result, attrs))

    def _divisor(self, shape: Shape, op: Op) -> Shape:
        """Fails if an active lane's is zero, and makes an idle lane's harmless."""
        b = self.b
        value = shape if isinstance(shape, Value) else self.wide(shape)
        zero = b.compare("eq", value, 0)
        if b.known(zero) == 0:
            return shape
        wrong = zero
        if self.mask and value is not shape:
            wrong = b.both(zero, b.stretch(self.mask, length_of(op.result.type)))
        b.branch(b.any(wrong), lambda: self.fail(DIVISION, "integer division by zero"))
        unsigned = (op.kind.lanewise or "").endswith("ui")
        safe = b.apply("maxui", value, 1) if unsigned else b.select(zero, 1, value)
        return safe if value is shape else Wide(safe)

    def _select(self, op: Op) -> Shape:
        shapes = self._all(op.operands)
        if all(isinstance(shape, Value) for shape in shapes):
            return self.b.select(*self._scalars(op.operands))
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
        return Access(self, op, self._all(op.operands), self._optional(op, "mask")).run()

    def _atomic(self, op: Op) -> Shape:
        expected = self._optional(op, "expected")
        return atomic(self, op, self._all(op.operands), expected, op.result in self.used)

    def _check(self, op: Op) -> list[Shape]:
        condition, *details = self._all(op.operands)
        self.require(condition, op["code"], op["message"], details)
        return []

    # Items

    def _items(self, op: Op) -> list[Shape]:
        b, body, (first,) = self.b, op.regions[0].entry, self._scalars(op.operands)
        self.width = width = choose_width(body, op["count"], self.unit.target)

        def chunk(done: Value) -> None:
            self.wishes = _WISHES
            self.block(body, [self.linear(b.add(first, done), range(width)) or done])

        b.loop(0, op["count"], width, chunk, unroll=0)
        self.width, self.wishes = 1, 0
        return []

    def _locate(self, op: Op) -> list[Shape]:
        slot, (item,), lanes = op["slot"], self._all(op.operands), self.geometry.lanes
        cells, cell = 1, self.b.constant(0)
        index: Shape = cell
        if slot.level == ITEM and slot.shared:
            cells, index = self.geometry.items, item
        elif slot.level == ITEM:
            cells, index = lanes, self._function("andi", [item, self.b.constant(lanes - 1)], I64)
        elif slot.level != GROUP and slot.shared:
            cells = self.geometry.items // lanes
            index = self._function("divui", [item, self.b.constant(lanes)], I64)
        if slot not in self._slots:
            self._slots[slot] = self.b.allocate(cells * slot.size, zeroed=True)
        return [self._slots[slot], self._function("muli", [index, self.b.constant(slot.size)], I64)]

    # Control flow

    def _if(self, op: Op) -> list[Shape]:
        b, (condition,) = self.b, self._all(op.operands)
        blocks = [region.entry for region in op.regions]
        then, otherwise = (lambda block=block: self.block(block) for block in blocks)
        if isinstance(condition, Value):
            return self.branch(condition, then, otherwise)

        def divided() -> list[Shape]:
            truth = self.wide(condition)
            true, false = map(self._arm, blocks, (truth, b.negate(truth)))
            types = [result.type for result in op.results]
            return [self.select(Wide(truth), *row) for row in zip(true, false, types, strict=True)]

        if not isinstance(condition, Test) or all(map(_is_cheap, blocks)):
            return divided()

        def not_all() -> list[Shape]:
            if self.mask is None or _is_cheap(blocks[1]):
                return self.branch(condition.none, otherwise, divided)
            return divided()

        return self.branch(condition.all, then, not_all) if self.mask is None else not_all()

    def _arm(self, block: Block, taken: Value) -> list[Shape]:
        mask = self.active(taken)

        def run() -> list[Shape]:
            with self.masked(mask):
                return self.block(block)

        if _is_cheap(block):
            return run()
        zeros = [self.zero(value.type) for value in block.ops[-1].operands]
        return self.branch(self.b.any(mask), run, lambda: zeros)

    def _settle(self, inits: Shapes, build: Callable[[list[bool]], list[Shape]]) -> list[Shape]:
        """Builds a loop with the fewest wide carried values; `build` marks those to widen."""
        b, varying = self.b, [not isinstance(shape, Value) for shape in inits]
        while True:
            before = list(varying)
            with b.inside(trial := b.nested()):
                results = build(varying)
            if varying == before:
                b.adopt(trial)
                return results

    def _carry(self, shapes: Shapes, varying: list[bool], assumed: Sequence[bool]) -> list[Value]:
        """The next iteration's values. If one proves to vary, this attempt is only thrown away."""
        for at, shape in enumerate(shapes):
            varying[at] |= not isinstance(shape, Value)
        return self.pack(shapes, assumed)

    def _counted(self, op: Op, bounds: Shapes, steps: Sequence[int], inits: Shapes) -> list[Shape]:
        """A loop whose lanes go round together. Gives the counter's last base, then the results."""
        first, last, step = self.pack(bounds, [False] * 3)

        def build(varying: list[bool]) -> list[Shape]:
            assumed = list(varying)

            def iteration(counter: Value, _: Value, *args: Value) -> list[Value]:
                position = self.linear(counter, steps) or counter
                found = self.block(op.regions[0].entry, [position, *self.unpack(args, assumed)])
                return [self.b.add(counter, step), *self._carry(found, varying, assumed)]

            starts = [first, *self.pack(inits, assumed)]
            results = self.b.loop(first, last, step, iteration, starts, unroll=op.get("unroll"))
            return self.unpack(results, [False, *assumed])

        return self._settle(inits, build)

    def _for(self, op: Op) -> list[Shape]:
        b, (first, last, step, *values) = self.b, self._all(op.operands)
        start, end = self.line(first), self.line(last)
        if start and end and not start.terms and not end.terms and isinstance(step, Value):
            span = max(start.steps)
            grid = gcd(*(b.facts(value).multiple for value in (start.base, end.base, step)))
            if isinstance(last, Value) and span < max(grid & -grid, 1):
                return self._counted(op, [start.base, last, step], start.steps, values)[1:]
            if self.mask is None:
                limit = b.sub(b.apply("maxsi", end.base, -(2**63) + span), span)
                base, *values = self._counted(op, [start.base, limit, step], start.steps, values)
                first = self._function("addi", [base, Linear(b.constant(0), start.steps)], I64)
        return self._ragged(op, first, last, step, values)

    def _ragged(self, op: Op, first: Shape, last: Shape, step: Shape, inits: Shapes) -> list[Shape]:
        """A `for` whose lanes finish at different times."""
        b, types = self.b, [result.type for result in op.results]
        varying = [not isinstance(step, Value), *(True for _ in inits)]

        def counter(values: Sequence[Value]) -> Shape:
            return self._function("addi", [first, self.unpack(values, varying)[0]], I64)

        def before(mask: Value, *values: Value) -> tuple[Value, list[Value]]:
            more = self._function("cmpi", [counter(values), last], I1, predicate="slt")
            mask = b.both(mask, self.wide(more))
            return b.any(mask), [mask, *values]

        def after(mask: Value, *values: Value) -> list[Value]:
            gone, *olds = self.unpack(values, varying)
            with self.masked(mask):
                news = self.block(op.regions[0].entry, [counter(values), *olds])
            kept = [self.select(Wide(mask), *row) for row in zip(news, olds, types, strict=True)]
            return [mask, *self.pack([self._function("addi", [gone, step], I64), *kept], varying)]

        starts = [self._every(), *self.pack([b.constant(0), *inits], varying)]
        return self.unpack(b.repeat(starts, before, after)[1:], varying)[1:]

    def _every(self) -> Value:
        return self.mask or self.wide(self.b.constant(1, I1))

    def _while(self, op: Op) -> list[Shape]:
        """One more flag than there are carried values says whether lanes leave at different times.

        If they do, the loop also carries the mask, and each result as it was when its lane left.
        """
        b, inits = self.b, self._all(op.operands)
        test, body = (region.entry for region in op.regions)
        kept = [at for at, result in enumerate(op.results) if result in self.used]

        def build(varying: list[bool]) -> list[Shape]:
            *assumed, divergent = varying
            onward: list[bool] = []
            extra = (1 + len(kept)) * divergent

            def before(*values: Value) -> tuple[Value, list[Value]]:
                state = list(values[:extra])
                with self.masked(state[0] if divergent else self.mask):
                    more, *forwarded = self.block(test, self.unpack(values[extra:], assumed))
                onward[:] = [not isinstance(shape, Value) for shape in forwarded]
                varying[-1] |= not isinstance(more, Value)
                if divergent:
                    state[1:] = [
                        self.wide(
                            self.select(
                                Wide(state[0]), forwarded[at], Wide(old), op.results[at].type
                            )
                        )
                        for at, old in zip(kept, state[1:], strict=True)
                    ]
                    state[0] = b.both(state[0], self.wide(more))
                    more = b.any(state[0])
                return self.pack([more], [False])[0], [*state, *self.pack(forwarded, onward)]

            def after(*values: Value) -> list[Value]:
                if varying[-1] != divergent:
                    return []
                with self.masked(values[0] if divergent else self.mask):
                    found = self.block(body, self.unpack(values[extra:], onward))
                return [*values[:extra], *self._carry(found, varying, assumed)]

            state = [self._every(), *(self.wide(self.zero(op.results[at].type)) for at in kept)]
            values = b.repeat([*state[:extra], *self.pack(inits, assumed)], before, after)
            results = self.unpack(values[extra:], onward)
            for at, value in zip(kept * divergent, values[1:extra], strict=True):
                results[at] = Wide(value)
            return results

        return self._settle([*inits, b.constant(0)], build)


def _is_cheap(block: Block) -> bool:
    return len(block.ops) <= _SPECULATED_OPS and all(
        op.kind.effect == "pure" and not op.regions and op.kind.lanewise not in DIVISIONS
        for op in block.ops[:-1]
    )
