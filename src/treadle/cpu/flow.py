"""Widens branches and loops.

A branch that lanes may disagree on runs both arms under masks, skipping an arm that no lane takes.
Where a scalar test can show that all lanes agree, as at the guard of an array's tail, a copy of the
code without masks runs instead. Masked code is never copied again, which bounds the growth.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd

from treadle.cpu.chunk import Shapes, Unit
from treadle.cpu.lanes import Linear, Shape, Test, Wide
from treadle.cpu.straight import Straight
from treadle.cpu.widths import reconsider
from treadle.ir.core import Block, Op, Value
from treadle.loom.build import Builder
from treadle.loom.integers import DIVISIONS
from treadle.loom.types import I1, I32, I64

WISHES = 2
_SPECULATED_OPS = 16  # An arm of up to this many pure ops runs without asking if any lane needs it.


class Flow(Straight):
    def __init__(self, b: Builder, unit: Unit) -> None:
        super().__init__(b, unit)
        self.handlers |= {"scf.if": self._if, "scf.for": self._for, "scf.while": self._while}

    def best(
        self, body: Block, width: int, build: Callable[[int], object], widest: int = 0
    ) -> None:
        """Builds a loop over `body` with `width` lanes, or with as many as turn out to suit it."""
        b = self.b
        with b.inside(trial := b.nested()):
            build(width)
        better = reconsider(body, self.usual, width, widest, self.unit.target)
        if better != width:
            with b.inside(trial := b.nested()):
                build(better)
        b.adopt(trial)
        self.width, self.wishes = 1, 0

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
        start, end, origin = self.line(first), self.line(last), first
        if start and end and not start.terms and not end.terms and isinstance(step, Value):
            span = max(start.steps)
            grid = gcd(*(b.facts(value).multiple for value in (start.base, end.base, step)))
            if isinstance(last, Value) and span < max(grid & -grid, 1):
                return self._counted(op, [start.base, last, step], start.steps, values)[1:]
            if self.mask is None:
                limit = b.sub(b.apply("maxsi", end.base, -(2**63) + span), span)
                base, *values = self._counted(op, [start.base, limit, step], start.steps, values)
                first = self._function("addi", [base, Linear(b.constant(0), start.steps)], I64)
        return self._ragged(op, origin, first, last, step, values)

    def _ragged(
        self, op: Op, origin: Shape, first: Shape, last: Shape, step: Shape, inits: Shapes
    ) -> list[Shape]:
        """A `for` whose lanes finish at different times. A counter below `origin` has wrapped."""
        b, types = self.b, [result.type for result in op.results]
        varying = [not isinstance(step, Value), *(True for _ in inits)]

        def counter(values: Sequence[Value]) -> Shape:
            return self._function("addi", [first, self.unpack(values, varying)[0]], I64)

        def before(going: Value, *values: Value) -> tuple[Value, list[Value]]:
            more = self._function("cmpi", [counter(values), last], I1, predicate="slt")
            if sum(b.facts(self.wide(x)).high for x in (last, step)) >= 2**63:
                onward = self._function("cmpi", [counter(values), origin], I1, predicate="sge")
                going = self._staying(going, onward)
            going = self._staying(going, more)
            return b.any(self._mask(going)), [going, *values]

        def after(going: Value, *values: Value) -> list[Value]:
            mask, (gone, *olds) = self._mask(going), self.unpack(values, varying)
            with self.masked(mask):
                news = self.block(op.regions[0].entry, [counter(values), *olds])
            kept = [self.select(Wide(mask), *row) for row in zip(news, olds, types, strict=True)]
            return [going, *self.pack([self._function("addi", [gone, step], I64), *kept], varying)]

        starts = [self._every(), *self.pack([b.constant(0), *inits], varying)]
        return self.unpack(b.repeat(starts, before, after)[1:], varying)[1:]

    def _every(self) -> Value:
        """The active lanes as a loop carries them.

        Without mask registers that is a word for each lane, since LLVM would pack a vector of `i1`
        into bytes and unpack it again on every iteration.
        """
        mask = self.mask or self.wide(self.b.constant(1, I1))
        return mask if "avx512f" in self.unit.target.features else self.b.resize(mask, I32)

    def _mask(self, going: Value) -> Value:
        return going if going.type.element is I1 else self.b.compare("slt", going, 0)

    def _staying(self, going: Value, more: Shape) -> Value:
        b, mask = self.b, self.wide(more)
        if mask.op and mask.op.name == "scf.select" and b.known(mask.op.operands[2]) == 0:
            flag, mask, _ = mask.op.operands  # Keeps a uniform condition out of the vector units.
            return b.select(flag, self._staying(going, Wide(mask)), 0)
        return b.both(going, b.resize(mask, going.type.element))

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
                state, mask = (
                    list(values[:extra]),
                    self._mask(values[0]) if divergent else self.mask,
                )
                with self.masked(mask):
                    more, *forwarded = self.block(test, self.unpack(values[extra:], assumed))
                onward[:] = [not isinstance(shape, Value) for shape in forwarded]
                varying[-1] |= not isinstance(more, Value)
                if divergent and mask:
                    for place, at in enumerate(kept, 1):
                        old, type = Wide(state[place]), op.results[at].type
                        state[place] = self.wide(self.select(Wide(mask), forwarded[at], old, type))
                    state[0] = self._staying(state[0], more)
                    more = b.any(self._mask(state[0]))
                return self.pack([more], [False])[0], [*state, *self.pack(forwarded, onward)]

            def after(*values: Value) -> list[Value]:
                if varying[-1] != divergent:
                    return []
                with self.masked(self._mask(values[0]) if divergent else self.mask):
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
