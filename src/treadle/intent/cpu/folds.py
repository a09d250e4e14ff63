"""Reductions and scans.

With the lanes along the combined axis, each lane keeps a partial result and they meet at the end.
With the lanes along another axis, each lane has a result of its own; rows then go by in short
blocks, so that memory is read in order, and results wait between blocks in scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.cpu.chunk import Shapes
from treadle.cpu.lanes import Shape, Wide
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.loops import Axis, Box, Loops, Point, Values
from treadle.ir.core import Op, Value
from treadle.loom.build import size_of
from treadle.loom.types import I64, length_of

_BLOCK = 16  # Rows.


class Fold:
    """One `cpu.reduce` or `cpu.scan`. Values between steps are packed for the current width."""

    def __init__(self, loops: Loops, op: Op) -> None:
        self.loops, self.b, self.op = loops, loops.b, op
        self.element, self.combiner, self.finish = (region.entry for region in op.regions)
        self.identities = loops.scalars(op["identities"])
        box, self.lanes = loops.box(op), op.get("lanes")
        self.rank, self.scans = len(box), "scan" in op["roles"]
        self.inner: Box = {at: box[at] for at in box if op["roles"][at] != "parallel"}
        self.outer: Box = {at: box[at] for at in box if at not in self.inner}

    def build(self) -> None:
        loops, words = self.loops, sum(-(-size_of(x.type) // 4) for x in self.identities)
        blocks = [self.element, self.combiner, *[self.finish] * self.scans]
        widest = loops.width_for(*blocks, carried=words) if self.lanes is not None else 1
        widest = min(widest, loops.native) if self.op.get("minor") else widest

        def attempt(width: int) -> None:
            if width > 1 and self.lanes in self.outer:
                self._columns(width)
            elif width > 1 and self.op.get("together") and self.outer and widest > 2 * loops.native:
                self._rows_together(self.op["together"])
            else:
                loops.each(self.outer, lambda point: self._rows([point], width))

        loops.unless_empty(self.outer, lambda: loops.best(self.element, widest, attempt))

    def _shapes(self, values: Values) -> list[Shape]:
        return [Wide(x) if self.loops.width > 1 else x for x in values]

    def _packed(self, shapes: Shapes) -> list[Value]:
        return [self.loops.wide(shape) for shape in shapes]

    def _fresh(self, width: int) -> list[Value]:
        return [self.b.tile(value, width) for value in self.identities]

    def _combine(self, left: Values, right: Values) -> list[Value]:
        """Works on as many lanes as the values have."""
        loops, width = self.loops, self.loops.width
        loops.width = length_of(left[0].type)
        with loops.masked(loops.mask if loops.width == width else None):
            found = self._packed(loops.block(self.combiner, self._shapes([*left, *right])))
        loops.width = width
        return found

    def _halved(self, values: Values, length: int) -> list[Value]:
        while (half := length_of(values[0].type) // 2) >= length:
            values = self._combine(
                *([self.b.slice(x, at, half) for x in values] for at in (0, half))
            )
        return list(values)

    def _step(
        self, element: Callable[..., list[Shape]], finish: Callable[..., object] | None
    ) -> Callable[..., list[Value]]:
        """One point's update of the running values."""

        def step(point: Point, *values: Value) -> list[Value]:
            point = self._turned(point)
            following = self._combine(values, self._packed(element(point)))
            if finish is not None:
                finish(point, *self._shapes(values if self.op.get("exclusive") else following))
            return following

        return step

    def _turned(self, point: Point) -> Point:
        """A reverse scan meets its points from the far end."""
        if not self.op.get("reverse"):
            return point
        ((axis, (_, extent)),) = self.inner.items()
        last = self.b.sub(extent, 1)
        return {**point, axis: self.loops.compute("subi", I64, last, point[axis])}

    def _finished(self, point: Point, values: Values) -> None:
        origin = {axis: self.b.constant(0) for axis in self.inner}
        self.loops.staged(self.finish, {}, range(self.rank), self.rank)(
            {**point, **origin}, *self._shapes(values)
        )

    # Lanes along the combined axis

    def _rows_together(self, count: int) -> None:
        """Several rows share the loads that they have in common, and keep more misses in flight."""
        b, loops = self.b, self.loops
        inside = {axis: self.outer[axis] for axis in self.op.get("reusing", ())}
        *others, (axis, (start, extent)) = (x for x in self.outer.items() if x[0] not in inside)
        covered = b.apply("andi", extent, -count)

        def bands(point: Point, first: Value | int, last: Value, rows: int) -> None:
            def band(done: Value) -> None:
                def run(at: Point) -> None:
                    points = [{**at, axis: b.add(b.add(start, done), row)} for row in range(rows)]
                    self._rows(points, loops.native * count // rows)

                loops.each(inside, run, point=point)

            b.loop(first, last, rows, band, unroll=0)

        def plane(point: Point) -> None:
            bands(point, 0, covered, count)
            bands(point, covered, extent, 1)

        loops.each(dict(others), plane)

    def _rows(self, points: Sequence[Point], width: int) -> None:
        """The values of a row are its partial results over whole chunks, then over the rest."""
        loops, count = self.loops, len(self.identities)
        axis = self.lanes if self.lanes in self.inner else max(self.inner)
        others = {at: self.inner[at] for at in self.inner if at != axis}
        narrow, half = min(width, loops.native), count * len(points)
        # Loops of gathers are short and uneven, so they get one tail that always runs.
        ragged = width > 1 and any("ahead" in op.attrs for op in self.element.ops)
        width = narrow if ragged else width

        def split(values: Values) -> list[Values]:
            return [values[at : at + count] for at in range(0, len(values), count)]

        def line(at: Point, *values: Value) -> list[Value]:
            elements = [loops.staged(self.element, {**x, **at}, [axis], self.rank) for x in points]
            if self.scans:
                finish = loops.staged(self.finish, points[0], [axis], self.rank)
                return self._prefixes(elements[0], finish, axis, narrow)

            def step(position: Shape, *olds: Value) -> list[Value]:
                rows, mask = zip(elements, split(olds), strict=True), loops.mask
                news = [
                    x for each, row in rows for x in self._step(each, None)({axis: position}, *row)
                ]
                pairs = zip(news, olds, strict=True)
                return [self.b.select(mask, *pair) for pair in pairs] if mask else news

            start, extent = self.inner[axis]
            rest, most = loops.whole(
                Axis(start, self.b.sub(extent, int(ragged))), width, step, values[:half]
            )
            rest = rest._replace(extent=self.b.add(rest.extent, int(ragged)))
            return [*most, *loops.partial(rest, narrow, step, values[half:])]

        def total() -> list[Value]:
            fresh = [x for each in (width, narrow) for _ in points for x in self._fresh(each)]
            found = loops.each(others, line, fresh)
            if self.scans or width == 1:
                return found[:half]
            rows = zip(split(found[:half]), split(found[half:]), strict=True)
            joined = (self._combine(self._halved(most, narrow), rest) for most, rest in rows)
            return [x for row in joined for x in self._halved(row, 1)]

        values = loops.unless_empty(self.inner, total, self.identities * len(points))
        for point, row in zip(points, split(values) if not self.scans else (), strict=False):
            self._finished(point, row)

    def _prefixes(
        self,
        element: Callable[..., list[Shape]],
        finish: Callable[..., object],
        axis: int,
        width: int,
    ) -> list[Value]:
        """Whole chunks scan inside registers: within 128 bits by shifts, then by spreading ends."""
        b, loops = self.b, self.loops
        group = min(width, max(16 // max(size_of(x.type) for x in self.identities), 1))

        def moved(values: Values, sources: Sequence[int], others: Values) -> list[Value]:
            return [b.permute([x, y], sources) for x, y in zip(values, others, strict=True)]

        def chunk(position: Shape, *carry: Value) -> list[Value]:
            point = self._turned({axis: position})
            values = self._packed(element(point))
            for by in (1 << bit for bit in range(width.bit_length() - 1)):
                if by < group:
                    sources = [at - by if at % group >= by else width for at in range(width)]
                else:
                    sources = [at // by * by - 1 if at & by else width for at in range(width)]
                values = self._combine(moved(values, sources, self.identities), values)
            prefixes = self._combine(carry, values)
            if self.op.get("exclusive"):
                prefixes = moved(prefixes, [width, *range(width - 1)], carry)
            finish(point, *self._shapes(prefixes))
            return self._combine(carry, [b.permute([x], [width - 1] * width) for x in values])

        step = self._step(element, finish)
        rest, carry = loops.whole(self.inner[axis], width, chunk, self._fresh(width))
        last = loops.partial(
            rest, 1, lambda at, *x: step({axis: at}, *x), [b.slice(x, 0) for x in carry]
        )
        return [*last, *last]

    # Lanes along another axis

    def _columns(self, width: int) -> None:
        b, loops, lanes = self.b, self.loops, self.lanes
        (first, rows), columns = next(iter(self.inner.items())), self.outer[lanes]
        fetched = any(op.kind is cpu.PREFETCH for op in self.element.ops)
        most = _BLOCK * (4 if fetched else 1)
        blocked = b.facts(rows.extent).high > most
        extent = self.op["extents"][lanes]
        waiting = [loops.reserve([extent], x.type) for x in self.identities] if blocked else []
        if not self.scans:
            width *= 2 if width == 4 * loops.native <= 32 and len(self.identities) == 1 else 1

        def block(point: Point, done: Value) -> None:
            left = b.sub(rows.extent, done)
            count = b.apply("minsi", left, most) if blocked else rows.extent
            box = {**self.inner, first: Axis(b.add(rows.start, done), count)}

            def chunk(position: Shape) -> None:
                at = [loops.compute("subi", I64, position, columns.start)]
                cells = [
                    (x.type, place, at) for x, place in zip(self.identities, waiting, strict=False)
                ]
                whole = {**point, lanes: position}

                def step(inner: Point, *values: Value) -> list[Value]:
                    element, finish = (
                        loops.staged(x, {}, range(self.rank), self.rank)
                        for x in (self.element, self.finish)
                    )
                    return self._step(element, finish if self.scans else None)(
                        {**whole, **inner}, *values
                    )

                def keep() -> None:
                    for value, cell in zip(self._shapes(values), cells, strict=False):
                        loops.write(value, *cell)

                starts = b.branch(
                    b.compare("eq", done, 0),
                    lambda: self._fresh(loops.width),
                    lambda: self._packed([loops.read(*cell) for cell in cells]),
                )
                values = loops.each(box, step, starts)
                more = b.compare("sgt", left, most) if blocked else b.compare("ne", done, done)
                b.branch(more, keep, lambda: None if self.scans else self._finished(whole, values))

            loops.sweep(columns, width, chunk)

        def plane(point: Point) -> None:
            last = b.apply("maxsi", rows.extent, 1) if blocked else 1
            b.loop(0, last, most, lambda done: block(point, done), unroll=0)

        loops.each({axis: self.outer[axis] for axis in self.outer if axis != lanes}, plane)
