"""Contractions, as blocks that are packed for the caches and multiplied a register tile at a time.

A block of the right operand is packed once and stays in the second-level cache. The left operand
goes past it a few rows at a time. `finish` takes each strip of results while it is still in the
first-level cache. An operand or a result that is a plain array with adjacent elements is used where
it lies.
"""

from __future__ import annotations

from collections.abc import Callable

from treadle.intent.cpu.loops import Axis, Loops, Point
from treadle.intent.cpu.matrices import COLUMN, LINE, ROW, K, Matrix
from treadle.intent.cpu.microprograms import Tile, has_tiny
from treadle.intent.cpu.packing import BAND, BLOCK, COLUMNS, Packer
from treadle.intent.cpu.sizes import ROWS, ceiling, evenly
from treadle.intent.cpu.storage import Place
from treadle.ir.core import Op, Value
from treadle.loom.types import I1

_HEIGHT = 256 * ROWS  # Rows whose partial sums wait in scratch.


class Product(Packer):
    def __init__(self, loops: Loops, op: Op) -> None:
        super().__init__(loops, op)
        self.sums = loops.allocate([*map(self.b.constant, (_HEIGHT, COLUMNS))], self.element)

    def build(self) -> None:
        b, loops, sizes = self.b, self.loops, self.sizes
        batch = {at: axis for at, axis in self.box.items() if self.op["roles"][at] == "parallel"}
        depth = evenly(b, sizes[K], ceiling(b, sizes[K], self.deepest * self.per_word), 8)
        room = b.apply(
            "divui",
            b.constant(BLOCK * self.per_word // self.element.bytes),
            b.apply("maxsi", depth, 1),
        )
        room = b.apply(
            "maxsi", b.apply("andi", b.apply("minsi", room, COLUMNS), -self.panel), self.panel
        )
        width = evenly(b, sizes[COLUMN], ceiling(b, sizes[COLUMN], room), self.panel)
        if self.axes[LINE]:  # Lines leave the last panel part empty, so it should be one of many.
            room = b.apply("maxsi", room, b.apply("minsi", b.mul(room, 2), 6 * self.panel))
        lines = b.apply("maxsi", b.apply("divui", room, b.apply("maxsi", sizes[COLUMN], 1)), 1)
        steps = {ROW: b.constant(_HEIGHT), LINE: lines, COLUMN: width, K: depth}

        def nest(point: Point, block: dict[int, Axis]) -> None:
            if len(block) == len(steps):
                self._block(point, block)
                return
            axis = len(block)
            total = b.apply("maxsi", sizes[axis], 1) if axis == K else sizes[axis]

            def trip(start: Value) -> None:
                extent = b.apply("minsi", b.sub(sizes[axis], start), steps[axis])
                loops.bound_extent(extent)
                nest(point, {**block, axis: Axis(start, extent)})

            b.loop(0, total, steps[axis], trip, unroll=0)

        loops.each(batch, lambda point: nest(point, {}))

    def _either(self, condition: Value, one: Matrix, other: Matrix) -> Matrix:
        return Matrix(*(self.b.select(condition, x, y) for x, y in zip(one, other, strict=True)))

    def _block(self, point: Point, block: dict[int, Axis]) -> None:
        b, loops, size = self.b, self.loops, self.element.bytes
        rows, lines, columns, k = (block[name] for name in (ROW, LINE, COLUMN, K))
        count, words = b.mul(lines.extent, columns.extent), ceiling(b, k.extent, self.per_word)
        full, panels = b.apply("divui", count, self.panel), ceiling(b, count, self.panel)
        never, nothing = b.constant(0, I1), Matrix(self.sums.buffer, b.constant(0), b.constant(0))
        plain, packs = self.per_word == 1, (nothing, never)
        left, left_lies = (plain and self.in_place(self.lhs, point, ROW, K)) or packs
        right, right_lies = (plain and self.in_place(self.rhs, point, K, COLUMN)) or packs
        out, out_lies = self.in_place(self.finish, point, ROW, COLUMN) or packs
        # Packing pays unless few rows use the block, or its rows are near each other anyway.
        near = b.either(
            b.compare("sle", rows.extent, 2 * ROWS), b.compare("ule", right.stride, 256)
        )
        right_lies, right = b.both(right_lies, near), self.moved(right, k.start, columns.start)
        packed, step = self.pack_right(
            point, block, b.select(right_lies, b.mul(full, self.panel), 0)
        )
        tiny = never
        if self.microprogram == "bfloat_pairs":
            tiny = has_tiny(b, loops.unit.target, *packed[:2], step, panels, step)
        last = b.compare("sge", b.add(k.start, k.extent), self.sizes[K])
        adds = b.compare("ne", k.start, 0)
        sums = Matrix(self.sums.buffer, self.sums.offset, self.sums.strides[0])
        unfinished = b.select(out_lies, b.mul(full, self.panel), 0)

        def strip(band: Axis, source: Matrix, done: Value) -> None:
            first, height = (
                b.add(band.start, done),
                b.apply("minsi", b.sub(band.extent, done), ROWS),
            )
            waits = b.either(adds, b.negate(last))
            own = self.moved(sums, b.select(waits, b.sub(first, rows.start), 0), 0)

            def multiply(edge: Value) -> None:
                whole = b.compare("eq", edge, 0)
                skip, some = b.select(whole, 0, full), b.select(whole, full, b.sub(panels, full))
                lies = b.both(whole, right_lies)
                factor = self._either(
                    lies, right, packed._replace(offset=b.add(packed.offset, b.mul(skip, step)))
                )
                target = self._either(
                    b.both(whole, out_lies),
                    self.moved(out, first, columns.start),
                    self.moved(own, 0, b.mul(skip, self.panel)),
                )

                def call(width: int, apart: Value, count: Value) -> None:
                    tile = Tile(self.element, self.microprogram, width)
                    matrices = *self.moved(source, done, 0), *factor, *target
                    loops.call(tile, *matrices, apart, height, count, words, adds, tiny)

                # A last panel that is half empty goes a vector at a time.
                rest = b.sub(count, b.mul(full, self.panel))
                b.branch(
                    b.either(whole, b.compare("sgt", rest, self.panel // 2)),
                    lambda: call(self.panel, b.select(lies, self.panel * size, step), some),
                    lambda: call(
                        self.lanes, b.constant(self.lanes * size), ceiling(b, rest, self.lanes)
                    ),
                )

            def finish(region: Callable[..., object], at: Point) -> None:
                place = Place(
                    own.buffer,
                    own.offset,
                    (own.stride, b.mul(columns.extent, size), b.constant(size)),
                )
                region(at, loops.read(self.element, place, [at[ROW], at[LINE], at[COLUMN]]))

            b.loop(0, b.select(b.compare("eq", full, panels), 1, 2), 1, multiply, unroll=0)
            box = {ROW: Axis(first, height), LINE: lines, COLUMN: columns}
            b.branch(last, lambda: self.visit(self.finish, point, box, finish, unfinished))

        def band(done: Value) -> None:
            some = Axis(b.add(rows.start, done), b.apply("minsi", b.sub(rows.extent, done), BAND))
            b.branch(left_lies, tuple, lambda: self.pack_band(point, ROW, some, k))
            own = Matrix(self.band.buffer, self.band.offset, self.band.strides[0])
            source = self._either(left_lies, self.moved(left, some.start, k.start), own)
            b.loop(0, some.extent, ROWS, lambda at: strip(some, source, at), unroll=0)

        b.loop(0, rows.extent, BAND, band, unroll=0)
