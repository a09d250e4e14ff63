"""Loops over a statement's box, with one axis, or a square of two, across the vector lanes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from treadle.cpu.chunk import Shapes
from treadle.cpu.flow import WISHES
from treadle.cpu.lanes import Shape
from treadle.intent.analysis.affine import affine
from treadle.intent.analysis.reuse import own_cost
from treadle.intent.cpu.footprints import defined_in, touches, touches_in
from treadle.intent.cpu.storage import Storage
from treadle.ir.core import Block, Op, Value
from treadle.ir.rewrite import captures
from treadle.loom.build import size_of
from treadle.loom.integers import Facts
from treadle.loom.lowering.items import CHECK
from treadle.loom.types import I1, I64, Scalar

Point = Mapping[int, Shape]
Visit = Callable[[Point], object]
Values = Sequence[Value]

SIDE = 8  # Of the squares that are transposed in registers.


class Axis(NamedTuple):
    start: Value
    extent: Value


Box = Mapping[int, Axis]


class Loops(Storage):
    @property
    def native(self) -> int:
        return self.unit.target.vector_bits // 32

    def box(self, op: Op) -> dict[int, Axis]:
        found = dict(enumerate(map(Axis, self.scalars(op["starts"]), self.scalars(op["extents"]))))
        for start, extent in found.values():
            self.bound_extent(start)
            self.bound_extent(extent)
        return found

    def width_for(self, *blocks: Block, carried: int = 0) -> int:
        """Four registers a value hide latency, even if they spill. Long code takes fewer."""
        ops = [inner for block in blocks for op in block.ops for inner in op.walk()]
        cost = sum(own_cost(op) for op in ops if op.kind.lanewise and op.result.type is not I64)
        registers = 4 if cost <= 150 and carried <= 2 else 2 if cost <= 400 and carried <= 6 else 1
        sizes = [
            size_of(x.type)
            for op in ops
            for x in op.results
            if isinstance(x.type, Scalar) and x.type not in (I1, I64)
        ]
        return min(registers * self.native * 4 // max(sizes, default=4), 64)

    def staged(
        self, block: Block, point: Point, inner: Sequence[int], rank: int
    ) -> Callable[..., list[Shape]]:
        """Builds what the `inner` axes do not change. The function builds the rest at a point."""
        late, now, later = {*block.args[rank:], *(block.args[axis] for axis in inner)}, [], []
        written = [touch for touch in touches_in(block) if touch.writes]
        guarded = False  # A load may owe its safety to a check before it.
        for op in block.ops[:-1]:
            effects = {inner.kind for inner in op.walk() if inner.kind.effect == "write"}
            read = touches(op)
            stays = effects - {CHECK} or (read and guarded) or self.views.clashes(read, written)
            if stays or not late.isdisjoint(captures(op)):
                guarded |= CHECK in effects
                late.update(op.results)
                later.append(op)
            else:
                now.append(op)
        self.shapes.update({block.args[axis]: shape for axis, shape in point.items()})
        wishes, self.wishes = self.wishes, 0
        self._ops([*now, Op(block.ops[-1].kind)])
        early, self.wishes = {x: self.shapes[x] for op in now for x in op.results}, wishes

        def rest(at: Point, *values: Shape) -> list[Shape]:
            self.shapes.update(early)
            self.shapes.update({block.args[axis]: shape for axis, shape in {**point, **at}.items()})
            self.shapes.update(zip(block.args[rank:], values, strict=True))
            self.wishes = WISHES
            found, self.wishes = self._ops([*later, block.ops[-1]]), 0
            return found

        return rest

    def unless_empty(
        self, box: Box, body: Callable[[], Values | None], otherwise: Values = ()
    ) -> list[Value]:
        some = self.b.constant(1, I1)
        for axis in box.values():
            some = self.b.both(some, self.b.compare("sgt", axis.extent, 0))
        return self.b.branch(some, body, lambda: otherwise)

    def each(
        self,
        box: Box,
        body: Callable[..., Values | None],
        inits: Values = (),
        point: Point | None = None,
    ) -> list[Value]:
        """Scalar loops over a box. `body` takes the point and the carried values."""
        if not box:
            return list(body(point or {}, *inits) or ())
        (axis, (start, extent)), *rest = box.items()

        def trip(done: Value, *values: Value) -> list[Value]:
            return self.each(
                dict(rest), body, values, {**(point or {}), axis: self.b.add(start, done)}
            )

        short = self.b.facts(extent).high <= 5
        return self.b.loop(0, extent, 1, trip, inits, unroll=None if short else 0)

    def lanes_from(self, base: Value, step: int = 1) -> Shape:
        return self.linear(base, range(0, step * self.width, step)) or base

    def whole(
        self, axis: Axis, width: int, body: Callable[..., Values | None], inits: Values = ()
    ) -> tuple[Axis, list[Value]]:
        """Runs `body` on each whole chunk of an axis, and gives the rest of the axis."""
        b, self.width = self.b, width
        covered = b.apply("andi", axis.extent, -width)

        def trip(done: Value, *values: Value) -> Values | None:
            return body(self.lanes_from(b.add(axis.start, done)), *values)

        found, self.width = b.loop(0, covered, width, trip, inits, unroll=0), 1
        return Axis(b.add(axis.start, covered), b.apply("andi", axis.extent, width - 1)), found

    def partial(
        self, axis: Axis, width: int, body: Callable[..., Values | None], inits: Values = ()
    ) -> list[Value]:
        """Runs `body` on an axis in chunks whose lanes past its end are masked off."""
        b, self.width = self.b, width

        def trip(done: Value, *values: Value) -> Values | None:
            left = b.apply("minui", b.sub(axis.extent, done), width)
            b.bound(left, Facts(1, width))
            inside = self.settled(
                self._function("cmpi", [self.lanes_from(b.constant(0)), left], I1, predicate="slt")
            )
            everyone = width == 1 or b.facts(axis.extent).multiple % width == 0
            self.leading, self.leading_count = None if everyone else self.wide(inside), left
            with self.masked(self.leading):
                return body(self.lanes_from(b.add(axis.start, done)), *values)

        found, self.width = b.loop(0, axis.extent, width, trip, inits, unroll=0), 1
        return found

    def sweep(self, axis: Axis, width: int, body: Callable[[Shape], object]) -> None:
        def visit(position: Shape) -> None:
            body(position)

        self.partial(self.whole(axis, width, visit)[0], min(width, self.native), visit)

    def traverse(
        self,
        box: Box,
        lanes: int | None,
        across: int | None,
        width: int,
        prepare: Callable[[Point, Sequence[int]], Visit],
    ) -> None:
        """Visits a box that is not empty. `prepare` takes the outer point and the inner axes."""
        inner = [axis for axis in (across if width > 1 else None, lanes) if axis is not None]

        def plane(point: Point) -> None:
            visit = prepare(point, inner)
            if not inner:
                visit({})
            elif len(inner) == 1:
                self.sweep(box[inner[0]], width, lambda position: visit({inner[0]: position}))
            else:
                self._squares(
                    box[inner[0]],
                    box[inner[1]],
                    lambda *at: visit(dict(zip(inner, at, strict=True))),
                )

        self.each({axis: box[axis] for axis in box if axis not in inner}, plane)

    def _squares(self, rows: Axis, columns: Axis, visit: Callable[[Shape, Shape], object]) -> None:
        b, lanes = self.b, range(SIDE * SIDE)
        height, length = (b.apply("andi", axis.extent, -SIDE) for axis in (rows, columns))

        def square(row: Value, column: Value) -> None:
            self.width = SIDE * SIDE
            down = self.linear(b.add(rows.start, row), [lane // SIDE for lane in lanes])
            along = self.linear(b.add(columns.start, column), [lane % SIDE for lane in lanes])
            visit(down or row, along or column)
            self.width = 1

        def edge(row: Value) -> None:
            first = b.select(b.compare("slt", row, height), length, 0)
            rest = Axis(b.add(columns.start, first), b.sub(columns.extent, first))
            self.partial(rest, 1, lambda column: (visit(b.add(rows.start, row), column), None)[1])

        b.loop(
            0,
            height,
            SIDE,
            lambda row: b.loop(0, length, SIDE, lambda at: square(row, at), unroll=0),
            unroll=0,
        )
        b.loop(
            b.select(b.compare("eq", length, columns.extent), height, 0),
            rows.extent,
            1,
            edge,
            unroll=0,
        )

    def stride(self, access: Op, axis: Value) -> Value:
        """The bytes by which a step along an axis moves an access that is linear in it."""
        b, strides = self.b, self.places[access["view"]].strides
        steps = [affine(index).terms.get(axis, 0) for index in access["indices"]]
        return reduce(b.add, map(b.mul, strides, steps), b.constant(0))

    def _flatten(self, op: Op, box: dict[int, Axis]) -> None:
        """Where each row of every array ends just as the next begins, the rows make one run."""
        b, block, lanes = self.b, op.regions[0].entry, op.get("lanes")
        accesses = [touch.op for touch in touches_in(block)]
        linear = {x for each in accesses for index in each["indices"] for x in affine(index).terms}
        sums = [
            x for x in block.ops if x.kind.lanewise in ("addi", "subi") and x.result.type is I64
        ]
        moving = inputs = set(block.args)
        for each in block.ops:
            if each in sums and not moving.isdisjoint(each.operands):
                moving = moving | {each.result}
            elif not moving.isdisjoint(each.operands if each in accesses else captures(each)):
                return  # A coordinate is used as a number, or in some other way than as an index.
        if lanes is None or not (linear & defined_in(op)) <= inputs:
            return
        for axis in [at for at in reversed(box) if at != lanes and op["roles"][at] == "parallel"]:
            (start, length), joins = box[lanes], b.constant(1, I1)
            for access in accesses:
                row, step = (self.stride(access, block.args[at]) for at in (axis, lanes))
                joins = b.both(joins, b.compare("eq", row, b.mul(step, length)))
            box[lanes] = Axis(start, b.select(joins, b.mul(length, box[axis].extent), length))
            box[axis] = box[axis]._replace(extent=b.select(joins, 1, box[axis].extent))
            self.bound_extent(box[lanes].extent)

    def map(self, op: Op) -> Shapes:
        block, box = op.regions[0].entry, self.box(op)
        if "across" not in op.attrs:
            self._flatten(op, box)
        widest = self.native if op.get("minor") else self.width_for(block)

        def build(width: int) -> None:
            self.traverse(
                box,
                op.get("lanes"),
                op.get("across"),
                width,
                lambda at, inner: self.staged(block, at, inner, len(box)),
            )

        self.unless_empty(box, lambda: self.best(block, widest, build, 64))
        return []
