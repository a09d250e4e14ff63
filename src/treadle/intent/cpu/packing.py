"""Copies blocks of a product's operands into the order in which its microprogram reads them.

Whatever was fused into an operand is computed on the way.
"""

from __future__ import annotations

from collections.abc import Callable

from treadle.cpu.lanes import Shape
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.loops import SIDE, Axis, Loops, Point
from treadle.intent.cpu.matrices import COLUMN, LINE, ROW, K, Matrices, Matrix
from treadle.intent.cpu.microprograms import TOP_BITS, lanes_of
from treadle.intent.cpu.sizes import ROWS, ceiling
from treadle.intent.cpu.storage import Place
from treadle.intent.cpu.vectorize import crossing
from treadle.ir.core import Op, Value
from treadle.loom.types import I1, I8, I16, I32, I64

_DEPTH = 512  # The most values of k in a block, for 32-bit elements.
BLOCK = 1 << 18  # Bytes that a packed block of the right operand aims at.
COLUMNS = 512
BAND = 8 * ROWS  # Rows of the left operand that are packed together.
_STAGE = 16  # Rows of the right operand that are gathered before they are cut into panels.


class Packer(Matrices):
    def __init__(self, loops: Loops, op: Op) -> None:
        super().__init__(loops, op)
        self.microprogram = op["microprogram"]
        self.lanes = lanes_of(self.element, loops.unit.target)
        self.per_word = cpu.MICROPROGRAMS[self.microprogram].per_word
        self.word = self.element if self.per_word == 1 else I32
        self.deepest = _DEPTH * 4 // self.element.bytes
        constants = self.b.constant
        self.band = loops.allocate([constants(BAND), constants(self.deepest + 16)], self.element)
        self.packed = loops.allocate([constants(3 * BLOCK // self.element.bytes)], self.element)
        self.stage = loops.allocate([constants(_STAGE), constants(COLUMNS + 64)], self.element)

    def pack_band(self, point: Point, name: int, rows: Axis, k: Axis) -> None:
        """Some rows of the left operand, or columns of the right one, each as a run along k."""
        b, loops = self.b, self.loops
        type = {1: self.element, 2: I16, 4: I8}[self.per_word]
        place = self.band._replace(strides=(self.band.strides[0], b.constant(type.bytes)))

        def put(region: Callable[..., list[Shape]], at: Point) -> None:
            (value,) = region(at)
            if self.per_word > 1:
                value = loops.compute("trunci", type, self._field(value))
            loops.write(value, type, place, [at[name], at[K]])

        self.visit(self.lhs if name == ROW else self.rhs, point, {name: rows, K: k}, put)
        if self.per_word > 1:
            zeros = b.tile(b.constant(0, I32), self.lanes)
            ends = Matrix(
                place.buffer, b.add(place.offset, b.mul(k.extent, type.bytes)), place.strides[0]
            )
            b.loop(
                0,
                rows.extent,
                1,
                lambda row: b.store(zeros, *self.moved(ends, row, 0)[:2]),
                unroll=0,
            )

    def pack_right(
        self, point: Point, block: dict[int, Axis], skipped: Value
    ) -> tuple[Matrix, Value]:
        """The block in panels, but for `skipped` columns, and the bytes between its panels.

        Lines do not end where panels do, so a few rows of them at a time are staged.
        """
        b, loops, size = self.b, self.loops, self.b.constant(self.element.bytes)
        lines, columns, k = (block[name] for name in (LINE, COLUMN, K))
        count, words = b.mul(lines.extent, columns.extent), ceiling(b, k.extent, self.per_word)
        buffer, base, stride = self.packed.buffer, self.packed.offset, b.mul(size, self.panel)
        step, pitch = b.mul(words, stride), self.stage.strides[0]
        panels = Place(buffer, base, (stride, step, size))
        stage = self.stage._replace(strides=(pitch, b.mul(columns.extent, size), size))
        nothing = b.tile(b.constant(0, self.element), self.panel)

        def fill(part: Axis) -> None:
            def put(region: Callable[..., list[Shape]], at: Point) -> None:
                value = self._word(region, at, part)
                if self.axes[LINE]:
                    loops.write(value, self.word, stage, [at[K], at[LINE], at[COLUMN]])
                    return
                split = [
                    loops.compute(f, I64, at[COLUMN], self.panel, natural=True)
                    for f in ("divui", "remui")
                ]
                loops.write(value, self.word, panels, [at[K], *split])

            box = {K: part, LINE: lines, COLUMN: columns}
            self.visit(self.rhs, point, box, put, skipped, self.per_word)

        def staged(first: Value) -> None:
            done = b.mul(first, self.per_word)
            extent = b.apply("minsi", b.sub(k.extent, done), _STAGE * self.per_word)
            loops.bound_extent(extent)
            fill(Axis(b.add(k.start, done), extent))

            def move(at: Point) -> None:
                word, panel = loops.pack(list(at.values()), [False, False])[::-1]
                source = b.add(b.add(stage.offset, b.mul(word, pitch)), b.mul(panel, stride))
                target = b.add(b.add(base, b.mul(b.add(first, word), stride)), b.mul(panel, step))
                b.store(b.load(nothing.type, stage.buffer, source), buffer, target)

            extents = ceiling(b, count, self.panel), ceiling(b, extent, self.per_word)
            loops.each({at: Axis(b.constant(0), n) for at, n in enumerate(extents)}, move)

        # Spare columns reach no result, but must not hold denormals, which are slow.
        ragged = b.compare("ne", b.apply("remui", count, self.panel), 0)
        spare = Matrix(
            buffer, b.add(base, b.mul(b.apply("divui", count, self.panel), step)), stride
        )
        if self.axes[LINE]:
            spare = Matrix(stage.buffer, b.add(stage.offset, b.mul(count, size)), pitch)
        height = b.select(ragged, b.constant(_STAGE) if self.axes[LINE] else words, 0)
        b.loop(0, height, 1, lambda row: b.store(nothing, *self.moved(spare, row, 0)[:2]), unroll=0)
        if self.axes[LINE]:
            b.loop(0, words, _STAGE, staged, unroll=0)
        elif self.per_word > 1 and self._lies_along_k():
            self._turn(point, columns, k, panels)
        else:
            fill(k)
        return Matrix(buffer, base, stride), step

    def _lies_along_k(self) -> bool:
        k = self.axes[K][-1]
        return crossing(self.rhs, self.axes[COLUMN][-1], [k], self.loops.views) == k

    def _turn(self, point: Point, columns: Axis, k: Axis, panels: Place) -> None:
        """Makes words along k, for a few columns at a time, and then transposes whole words."""
        b, loops, zero = self.b, self.loops, self.b.constant(0)
        words, group = ceiling(b, k.extent, self.per_word), min(self.panel, 2 * SIDE)
        loops.bound_extent(words)

        def turn(done: Value) -> None:
            some = b.apply("minsi", b.sub(columns.extent, done), group)
            loops.bound_extent(some)
            self.pack_band(point, COLUMN, Axis(b.add(columns.start, done), some), k)
            panel, first = (b.apply(f, done, self.panel) for f in ("divui", "remui"))

            def move(at: Point) -> None:
                word = self._flipped(loops.read(I32, self.band, [at[COLUMN], at[K]]))
                loops.write(
                    word, I32, panels, [at[K], panel, loops.compute("addi", I64, first, at[COLUMN])]
                )

            box = {K: Axis(zero, words), COLUMN: Axis(zero, some)}
            loops.unless_empty(box, lambda: loops.traverse(box, COLUMN, K, group, lambda *_: move))

        b.loop(0, columns.extent, group, turn, unroll=0)

    def _flipped(self, word: Shape) -> Shape:
        return self.loops.compute("xori", I32, word, TOP_BITS) if self.per_word == 4 else word

    def _field(self, value: Shape) -> Shape:
        """An `i32` whose low bits are an operand's part of a word."""
        compute = self.loops.compute
        if self.element is I32:
            return value
        return compute("shrui", I32, compute("bitcast", I32, value), 16)

    def _word(self, region: Callable[..., list[Shape]], at: Point, k: Axis) -> Shape:
        """An element of the packed right operand: one value, or those of neighbouring k."""
        compute, bits = self.loops.compute, 32 // self.per_word
        first = compute("muli", I64, at[K], self.per_word)
        (word,) = region({**at, K: first})
        if self.per_word == 1:
            return word
        word = compute("andi", I32, self._field(word), (1 << bits) - 1)
        for part in range(1, self.per_word):
            wanted = compute("addi", I64, first, part)
            # Past the end, the left side has zeros.
            (value,) = region({**at, K: compute("minsi", I64, wanted, self.b.sub(k.extent, 1))})
            field = compute("andi", I32, self._field(value), (1 << bits) - 1)
            if self.element is not I32:  # But zero times infinity is NaN.
                inside = compute("cmpi", I1, wanted, k.extent, predicate="slt")
                field = compute("andi", I32, field, compute("extsi", I32, inside))
            word = compute("ori", I32, word, compute("shli", I32, field, part * bits))
        return self._flipped(word)
