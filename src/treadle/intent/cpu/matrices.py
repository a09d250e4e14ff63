"""A contraction seen as a product of matrices, whatever its axes and whatever is fused into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from treadle.cpu.lanes import Shape
from treadle.intent.analysis.affine import affine
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import defined_in, is_total
from treadle.intent.cpu.loops import Axis, Loops, Point, Visit
from treadle.intent.cpu.microprograms import panel_width
from treadle.intent.cpu.sizes import ceiling
from treadle.intent.cpu.vectorize import crossing
from treadle.ir.core import Block, Op, Value
from treadle.loom.types import I1, I64

ROW, LINE, COLUMN, K = range(4)  # The axes of a block, after flattening.


class Matrix(NamedTuple):
    """Rows that are `stride` bytes apart, from `offset` bytes into `buffer`."""

    buffer: Value
    offset: Value
    stride: Value


class Matrices:
    """The m axes flatten into rows, the reduce axes into k, and all but the last n into lines."""

    def __init__(self, loops: Loops, op: Op) -> None:
        self.loops, self.b, self.op, self.box = loops, loops.b, op, loops.box(op)
        self.lhs, self.rhs, self.finish = (region.entry for region in op.regions)
        m, n, k = (
            [at for at in self.box if op["roles"][at] == role] for role in ("m", "n", "reduce")
        )
        self.axes = {ROW: m, LINE: n[:-1], COLUMN: n[-1:], K: k}
        one = self.b.constant(1)
        self.sizes = {
            at: reduce(self.b.mul, (self.box[x].extent for x in axes), one)
            for at, axes in self.axes.items()
        }
        for size in self.sizes.values():
            loops.bound_extent(size)
        self.element = self.finish.args[-1].type
        self.panel = panel_width(self.element, loops.unit.target)

    def _spread(self, flat: Point) -> dict[int, Shape]:
        """The statement's coordinates from flattened ones."""
        loops, point = self.loops, dict[int, Shape]()
        for name, position in flat.items():
            for at, axis in reversed(list(enumerate(self.axes[name]))):
                start, extent = self.box[axis]
                rest, divisor = position, self.b.apply("maxui", extent, 1)
                if at:
                    rest, position = (
                        loops.compute(f, I64, position, divisor, natural=True)
                        for f in ("remui", "divui")
                    )
                point[axis] = loops.compute("addi", I64, start, rest)
        return point

    def visit(
        self,
        block: Block,
        point: Point,
        box: dict[int, Axis],
        act: Callable[[Callable[..., list[Shape]], Point], None],
        skipped: Value | None = None,
        unit: int = 1,
    ) -> None:
        """Calls `act` at each position in a box, whose last axis has the lanes and `skipped` ones.

        `act` also gets the region, as a function of a position. A step in k is `unit` values.
        """
        b, loops, rank, lanes = self.b, self.loops, len(self.box), list(box)[-1]
        singles = {self.axes[name][0]: name for name in box if len(self.axes[name]) == 1}
        found = crossing(block, self.axes[lanes][-1], list(singles), loops.views)
        across = singles[found] if found is not None and lanes in singles.values() else None
        positions = {name: Axis(b.constant(0), extent) for name, (_, extent) in box.items()}
        if skipped is not None:
            positions[lanes] = Axis(skipped, b.sub(box[lanes].extent, skipped))
            loops.bound_extent(positions[lanes].extent)

        def coordinates(at: Point) -> dict[int, Shape]:
            return self._spread({x: loops.compute("addi", I64, box[x].start, at[x]) for x in at})

        def prepare(outer: Point, inner: Sequence[int]) -> Visit:
            late = {*inner, *[K] * (unit > 1)}
            known = {**point, **coordinates({x: outer[x] for x in outer if x not in late})}
            rest = loops.staged(block, known, [at for at in self.box if at not in known], rank)

            def region(at: Point, *values: Shape) -> list[Shape]:
                return rest(coordinates({name: at[name] for name in late}), *values)

            return lambda at: act(region, {**outer, **at})

        if unit > 1:
            positions[K] = Axis(b.constant(0), ceiling(b, box[K].extent, unit))
        width = min(loops.width_for(block), self.panel)
        loops.unless_empty(
            positions, lambda: loops.traverse(positions, lanes, across, width, prepare)
        )

    def in_place(
        self, block: Block, point: Point, rows: int, columns: int
    ) -> tuple[Matrix, Value] | None:
        """The array that a region only loads or stores to, and whether its strides allow that."""
        b, loops = self.b, self.loops
        acts = [op for op in block.ops[:-1] if not is_total(op)]
        if len(acts) != 1 or acts[0].kind not in (cpu.LOAD, cpu.STORE):
            return None
        (op,), hidden = acts, set().union(*map(defined_in, block.ops))
        plain = (
            op.results == block.ops[-1].operands if op.results else op["value"] is block.args[-1]
        )
        forms, place = [affine(index) for index in op["indices"]], loops.places[op["view"]]
        if (
            not plain
            or any(not hidden.isdisjoint(form.terms) for form in forms)
            or (self.axes[LINE] and columns == COLUMN)
        ):
            return None

        def stride(axis: int) -> Value:
            return loops.stride(op, block.args[axis])

        if b.known(stride(self.axes[columns][-1])) != self.element.bytes:
            return None
        flat = b.constant(1, I1)
        for axes in (self.axes[rows], self.axes[columns]):
            for outer, inner in pairwise(axes):
                flat = b.both(
                    flat,
                    b.compare("eq", stride(outer), b.mul(stride(inner), self.box[inner].extent)),
                )
        corner = {
            arg: point.get(at, self.box[at].start)
            for at, arg in enumerate(block.args[: len(self.box)])
        }
        indices = []
        for form in forms:
            values = loops.pack(
                [corner.get(x) or loops.shapes[x] for x in form.terms], [False] * len(form.terms)
            )
            indices.append(
                reduce(b.add, map(b.mul, values, form.terms.values()), b.constant(form.constant))
            )
        (offset,) = loops.pack([loops.offset(place, indices)], [False])
        return Matrix(place.buffer, offset, stride(self.axes[rows][-1])), flat

    def moved(self, matrix: Matrix, row: Value | int, column: Value | int) -> Matrix:
        b = self.b
        offset = b.add(matrix.offset, b.mul(matrix.stride, row))
        return matrix._replace(offset=b.add(offset, b.mul(b.constant(self.element.bytes), column)))
