"""Contractions, as blocks that are packed for the caches and multiplied a register tile at a time.

A block of the right operand is packed once and stays in the second-level cache. The left operand
goes past it a few rows at a time. Packing computes whatever was fused into an operand, and `finish`
takes each strip of results while it is still in the first-level cache. An operand or a result that
is a plain array with adjacent elements is used where it lies.
"""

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
from treadle.intent.cpu.microprograms import TOP_BITS, Tile, has_tiny, lanes_of, panel_width
from treadle.intent.cpu.sizes import ROWS, ceiling, evenly
from treadle.intent.cpu.storage import Place
from treadle.intent.cpu.vectorize import crossing
from treadle.ir.core import Block, Op, Value
from treadle.loom.types import I1, I8, I16, I32, I64

_DEPTH = 512  # The most values of k in a block, for 32-bit elements.
_BLOCK = 1 << 18  # Bytes of a packed block of the right operand.
_COLUMNS = 512
_BAND = 8 * ROWS  # Rows of the left operand that are packed together.
_STAGE = 16  # Rows of the right operand that are gathered before they are cut into panels.
_HEIGHT = 256 * ROWS  # Rows whose partial sums wait in scratch.
_ROW, _LINE, _COLUMN, _K = range(4)  # The axes of a block, after flattening.


class Matrix(NamedTuple):
    """Rows that are `stride` bytes apart, from `offset` bytes into `buffer`."""

    buffer: Value
    offset: Value
    stride: Value


class Product:
    """The m axes flatten into rows, the reduce axes into k, and all but the last n into lines."""

    def __init__(self, loops: Loops, op: Op) -> None:
        self.loops, self.b, self.op, self.box = loops, loops.b, op, loops.box(op)
        self.lhs, self.rhs, self.finish = (region.entry for region in op.regions)
        m, n, k = (
            [at for at in self.box if op["roles"][at] == role] for role in ("m", "n", "reduce")
        )
        self.axes = {_ROW: m, _LINE: n[:-1], _COLUMN: n[-1:], _K: k}
        one = self.b.constant(1)
        self.sizes = {
            at: reduce(self.b.mul, (self.box[x].extent for x in axes), one)
            for at, axes in self.axes.items()
        }
        for size in self.sizes.values():
            loops.bound_extent(size)
        self.element, self.microprogram = self.finish.args[-1].type, op["microprogram"]
        self.lanes = lanes_of(self.element, loops.unit.target)
        self.panel = panel_width(self.element, loops.unit.target)
        self.per_word = cpu.MICROPROGRAMS[self.microprogram].per_word
        self.word = self.element if self.per_word == 1 else I32
        self.deepest = _DEPTH * 4 // self.element.bytes
        constants = self.b.constant
        self.band = loops.allocate([constants(_BAND), constants(self.deepest + 16)], self.element)
        self.packed = loops.allocate([constants(3 * _BLOCK // self.element.bytes)], self.element)
        self.stage = loops.allocate([constants(_STAGE), constants(_COLUMNS + 64)], self.element)
        self.sums = loops.allocate([constants(_HEIGHT), constants(_COLUMNS)], self.element)

    def build(self) -> None:
        b, loops, sizes = self.b, self.loops, self.sizes
        batch = {at: axis for at, axis in self.box.items() if self.op["roles"][at] == "parallel"}
        depth = evenly(b, sizes[_K], ceiling(b, sizes[_K], self.deepest * self.per_word), 8)
        room = b.apply(
            "divui",
            b.constant(_BLOCK * self.per_word // self.element.bytes),
            b.apply("maxsi", depth, 1),
        )
        room = b.apply(
            "maxsi", b.apply("andi", b.apply("minsi", room, _COLUMNS), -self.panel), self.panel
        )
        width = evenly(b, sizes[_COLUMN], ceiling(b, sizes[_COLUMN], room), self.panel)
        if self.axes[_LINE]:  # Lines leave the last panel part empty, so it should be one of many.
            room = b.apply("maxsi", room, b.apply("minsi", b.mul(room, 2), 6 * self.panel))
        lines = b.apply("maxsi", b.apply("divui", room, b.apply("maxsi", sizes[_COLUMN], 1)), 1)
        steps = {_ROW: b.constant(_HEIGHT), _LINE: lines, _COLUMN: width, _K: depth}

        def nest(point: Point, block: dict[int, Axis]) -> None:
            if len(block) == len(steps):
                self._block(point, block)
                return
            axis = len(block)
            total = b.apply("maxsi", sizes[axis], 1) if axis == _K else sizes[axis]

            def trip(start: Value) -> None:
                extent = b.apply("minsi", b.sub(sizes[axis], start), steps[axis])
                loops.bound_extent(extent)
                nest(point, {**block, axis: Axis(start, extent)})

            b.loop(0, total, steps[axis], trip, unroll=0)

        loops.each(batch, lambda point: nest(point, {}))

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

    def _visit(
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
            late = {*inner, *[_K] * (unit > 1)}
            known = {**point, **coordinates({x: outer[x] for x in outer if x not in late})}
            rest = loops.staged(block, known, [at for at in self.box if at not in known], rank)

            def region(at: Point, *values: Shape) -> list[Shape]:
                return rest(coordinates({name: at[name] for name in late}), *values)

            return lambda at: act(region, {**outer, **at})

        if unit > 1:
            positions[_K] = Axis(b.constant(0), ceiling(b, box[_K].extent, unit))
        width = min(loops.width_for(block), self.panel)
        loops.unless_empty(
            positions, lambda: loops.traverse(positions, lanes, across, width, prepare)
        )

    def _in_place(
        self, block: Block, point: Point, rows: int, columns: int
    ) -> tuple[Matrix, Value] | None:
        """The array that a region only loads or stores to, and whether its strides allow that."""
        b, loops = self.b, self.loops
        acts = [op for op in block.ops[:-1] if not is_total(op)]
        if (
            len(acts) != 1
            or acts[0].kind not in (cpu.LOAD, cpu.STORE)
            or (self.per_word > 1 and block is not self.finish)
        ):
            return None
        (op,), hidden = acts, set().union(*map(defined_in, block.ops))
        plain = (
            op.results == block.ops[-1].operands if op.results else op["value"] is block.args[-1]
        )
        forms, place = [affine(index) for index in op["indices"]], loops.places[op["view"]]
        if (
            not plain
            or any(not hidden.isdisjoint(form.terms) for form in forms)
            or (self.axes[_LINE] and columns == _COLUMN)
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

    def _moved(self, matrix: Matrix, row: Value | int, column: Value | int) -> Matrix:
        b = self.b
        offset = b.add(matrix.offset, b.mul(matrix.stride, row))
        return matrix._replace(offset=b.add(offset, b.mul(b.constant(self.element.bytes), column)))

    def _either(self, condition: Value, one: Matrix, other: Matrix) -> Matrix:
        return Matrix(*(self.b.select(condition, x, y) for x, y in zip(one, other, strict=True)))

    def _block(self, point: Point, block: dict[int, Axis]) -> None:
        b, loops, size = self.b, self.loops, self.element.bytes
        rows, lines, columns, k = (block[name] for name in (_ROW, _LINE, _COLUMN, _K))
        count, words = b.mul(lines.extent, columns.extent), ceiling(b, k.extent, self.per_word)
        full, panels = b.apply("divui", count, self.panel), ceiling(b, count, self.panel)
        never, nothing = b.constant(0, I1), Matrix(self.sums.buffer, b.constant(0), b.constant(0))
        left, left_lies = self._in_place(self.lhs, point, _ROW, _K) or (nothing, never)
        right, right_lies = self._in_place(self.rhs, point, _K, _COLUMN) or (nothing, never)
        out, out_lies = self._in_place(self.finish, point, _ROW, _COLUMN) or (nothing, never)
        # Packing pays unless few rows use the block, or its rows are near each other anyway.
        near = b.either(
            b.compare("sle", rows.extent, 2 * ROWS), b.compare("ule", right.stride, 256)
        )
        right_lies, right = b.both(right_lies, near), self._moved(right, k.start, columns.start)
        packed, step = self._pack_right(
            point, block, b.select(right_lies, b.mul(full, self.panel), 0)
        )
        tiny = never
        if self.microprogram == "bfloat_pairs":
            tiny = has_tiny(b, loops.unit.target, *packed[:2], step, panels, step)
        last = b.compare("sge", b.add(k.start, k.extent), self.sizes[_K])
        adds = b.compare("ne", k.start, 0)
        sums = Matrix(self.sums.buffer, self.sums.offset, self.sums.strides[0])
        unfinished = b.select(out_lies, b.mul(full, self.panel), 0)

        def strip(band: Axis, source: Matrix, done: Value) -> None:
            first, height = (
                b.add(band.start, done),
                b.apply("minsi", b.sub(band.extent, done), ROWS),
            )
            waits = b.either(adds, b.negate(last))
            own = self._moved(sums, b.select(waits, b.sub(first, rows.start), 0), 0)

            def multiply(edge: Value) -> None:
                whole = b.compare("eq", edge, 0)
                skip, some = b.select(whole, 0, full), b.select(whole, full, b.sub(panels, full))
                lies = b.both(whole, right_lies)
                factor = self._either(
                    lies, right, packed._replace(offset=b.add(packed.offset, b.mul(skip, step)))
                )
                target = self._either(
                    b.both(whole, out_lies),
                    self._moved(out, first, columns.start),
                    self._moved(own, 0, b.mul(skip, self.panel)),
                )

                def call(width: int, apart: Value, count: Value) -> None:
                    tile = Tile(self.element, self.microprogram, width)
                    matrices = *self._moved(source, done, 0), *factor, *target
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
                region(at, loops.read(self.element, place, [at[_ROW], at[_LINE], at[_COLUMN]]))

            b.loop(0, b.select(b.compare("eq", full, panels), 1, 2), 1, multiply, unroll=0)
            box = {_ROW: Axis(first, height), _LINE: lines, _COLUMN: columns}
            b.branch(last, lambda: self._visit(self.finish, point, box, finish, unfinished))

        def band(done: Value) -> None:
            some = Axis(b.add(rows.start, done), b.apply("minsi", b.sub(rows.extent, done), _BAND))
            b.branch(left_lies, tuple, lambda: self._pack_left(point, some, k))
            own = Matrix(self.band.buffer, self.band.offset, self.band.strides[0])
            source = self._either(left_lies, self._moved(left, some.start, k.start), own)
            b.loop(0, some.extent, ROWS, lambda at: strip(some, source, at), unroll=0)

        b.loop(0, rows.extent, _BAND, band, unroll=0)

    def _pack_left(self, point: Point, rows: Axis, k: Axis) -> None:
        b, loops = self.b, self.loops
        type = {1: self.element, 2: I16, 4: I8}[self.per_word]
        place = self.band._replace(strides=(self.band.strides[0], b.constant(type.bytes)))

        def put(region: Callable[..., list[Shape]], at: Point) -> None:
            (value,) = region(at)
            if self.per_word > 1:
                value = loops.compute("trunci", type, self._field(value))
            loops.write(value, type, place, [at[_ROW], at[_K]])

        self._visit(self.lhs, point, {_ROW: rows, _K: k}, put)
        if self.per_word > 1:
            zeros = b.tile(b.constant(0, I32), self.lanes)
            ends = Matrix(
                place.buffer, b.add(place.offset, b.mul(k.extent, type.bytes)), place.strides[0]
            )
            b.loop(
                0,
                rows.extent,
                1,
                lambda row: b.store(zeros, *self._moved(ends, row, 0)[:2]),
                unroll=0,
            )

    def _pack_right(
        self, point: Point, block: dict[int, Axis], skipped: Value
    ) -> tuple[Matrix, Value]:
        """The block in panels, but for `skipped` columns, and the bytes between its panels.

        Lines do not end where panels do, so a few rows of them at a time are staged.
        """
        b, loops, size = self.b, self.loops, self.b.constant(self.element.bytes)
        lines, columns, k = (block[name] for name in (_LINE, _COLUMN, _K))
        count, words = b.mul(lines.extent, columns.extent), ceiling(b, k.extent, self.per_word)
        buffer, base, stride = self.packed.buffer, self.packed.offset, b.mul(size, self.panel)
        step, pitch = b.mul(words, stride), self.stage.strides[0]
        panels = Place(buffer, base, (stride, step, size))
        stage = self.stage._replace(strides=(pitch, b.mul(columns.extent, size), size))
        nothing = b.tile(b.constant(0, self.element), self.panel)

        def fill(part: Axis) -> None:
            def put(region: Callable[..., list[Shape]], at: Point) -> None:
                value = self._word(region, at, part)
                if self.axes[_LINE]:
                    loops.write(value, self.word, stage, [at[_K], at[_LINE], at[_COLUMN]])
                    return
                split = [
                    loops.compute(f, I64, at[_COLUMN], self.panel, natural=True)
                    for f in ("divui", "remui")
                ]
                loops.write(value, self.word, panels, [at[_K], *split])

            box = {_K: part, _LINE: lines, _COLUMN: columns}
            self._visit(self.rhs, point, box, put, skipped, self.per_word)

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
        if self.axes[_LINE]:
            spare = Matrix(stage.buffer, b.add(stage.offset, b.mul(count, size)), pitch)
        height = b.select(ragged, b.constant(_STAGE) if self.axes[_LINE] else words, 0)
        b.loop(
            0, height, 1, lambda row: b.store(nothing, *self._moved(spare, row, 0)[:2]), unroll=0
        )
        if self.axes[_LINE]:
            b.loop(0, words, _STAGE, staged, unroll=0)
        else:
            fill(k)
        return Matrix(buffer, base, stride), step

    def _field(self, value: Shape) -> Shape:
        """An `i32` whose low bits are an operand's part of a word."""
        compute = self.loops.compute
        if self.element is I32:
            return value
        return compute("shrui", I32, compute("bitcast", I32, value), 16)

    def _word(self, region: Callable[..., list[Shape]], at: Point, k: Axis) -> Shape:
        """An element of the packed right operand: one value, or those of neighbouring k."""
        compute, bits = self.loops.compute, 32 // self.per_word
        first = compute("muli", I64, at[_K], self.per_word)
        (word,) = region({**at, _K: first})
        if self.per_word == 1:
            return word
        word = compute("andi", I32, self._field(word), (1 << bits) - 1)
        for part in range(1, self.per_word):
            wanted = compute("addi", I64, first, part)
            # Past the end, the left side has zeros.
            (value,) = region({**at, _K: compute("minsi", I64, wanted, self.b.sub(k.extent, 1))})
            field = compute("andi", I32, self._field(value), (1 << bits) - 1)
            if self.element is not I32:  # But zero times infinity is NaN.
                inside = compute("cmpi", I1, wanted, k.extent, predicate="slt")
                field = compute("andi", I32, field, compute("extsi", I32, inside))
            word = compute("ori", I32, word, compute("shli", I32, field, part * bits))
        return compute("xori", I32, word, TOP_BITS) if self.per_word == 4 else word
