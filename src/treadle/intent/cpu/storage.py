"""Where a program's views lie in one function of wave form, and the accesses to them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from treadle.codegen.traits import traits_of
from treadle.cpu.access import Access
from treadle.cpu.atomics import atomic
from treadle.cpu.chunk import Shapes, Unit
from treadle.cpu.flow import Flow
from treadle.cpu.lanes import Linear, Shape
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Views, is_total
from treadle.ir.core import Op, Type, Value
from treadle.loom.build import Builder, Scope, size_of
from treadle.loom.dialects import OPS
from treadle.loom.integers import Facts
from treadle.loom.types import BUFFER, F64, I1, I8, I64, Scalar, length_of

_ON_STACK = 4096  # Bytes.
_TOO_MUCH = 1 << 50


class Place(NamedTuple):
    """An element is `offset` bytes into `buffer`, plus each index times its stride."""

    buffer: Value
    offset: Value
    strides: tuple[Value, ...]


class Storage(Flow):
    """One function. Its root scope runs first, and works out the scratch that the rest needs."""

    def __init__(self, b: Builder, unit: Unit, views: Views) -> None:
        super().__init__(b, unit)
        self.views = views
        self.places: dict[Value, Place] = {}
        self.early: dict[Value, Value | None] = {}  # What the root scope has of a value.
        self._streaming: dict[Value, None] = {}  # The conditions under which stores stream.
        self.leading_count = b.constant(0)  # How many lanes `leading` has.
        self._masks_stores = 8 in traits_of(unit.target).masked_widths
        self._scratch_op = Op(OPS["wave.scratch"], [b.constant(0)], [BUFFER])
        self.handlers |= {
            cpu.BUFFER.name: self._buffer,
            cpu.LOAD.name: self._load,
            cpu.STORE.name: self._store,
            cpu.PREFETCH.name: self._prefetch,
            cpu.ATOMIC.name: self._update,
        }

    def finish(self, body: Scope) -> None:
        """Ends the root scope, with the ops of `body`, a scope nested in it."""
        if self.b.known(self._scratch_op.operands[0]) != 0:
            self.b.root.block.ops.append(self._scratch_op)
        self.b.adopt(body)
        for large in self._streaming:  # Only a full fence puts streaming stores in order.
            self.b.branch(large, lambda: self.b.emit("buffer.fence", ordering="seq_cst").results)

    def _ahead(self, value: Value) -> Value | None:
        """A value computed in the root scope, if it depends only on the function's arguments."""
        if value not in self.early:
            op, found = value.op, None
            if op is not None and is_total(op) and all(map(self._ahead, op.operands)):
                shapes, self.shapes = self.shapes, {x: self.early[x] or x for x in op.operands}
                found, self.shapes = self.pack(self._op(op), [False])[0], shapes
            self.early[value] = found
        return self.early[value]

    def _limit(self, extent: Value) -> Value | None:
        """The most that an extent can be, as far as the root scope can tell."""
        found = self._ahead(extent)
        if found is None and extent.op and extent.op.kind.lanewise in ("minsi", "minui"):
            found = self._limit(extent.op.operands[1]) or self._limit(extent.op.operands[0])
        return found and self.b.apply("maxsi", found, 0)

    def limits(self, extents: Sequence[Value]) -> list[Value] | None:
        with self.b.inside(self.b.root):
            found = [limit for limit in map(self._limit, extents) if limit]
        return found if len(found) == len(extents) else None

    def _layout(self, extents: Sequence[Value], element: Scalar) -> tuple[list[Value], Value]:
        """Strides and bytes. Long rows start on cache lines, and never a page apart."""
        b, strides, size = self.b, list[Value](), self.b.constant(element.bytes)
        estimate = b.constant(element.bytes + 1, F64)
        for extent in reversed(extents):
            if len(strides) == 1:
                padded = b.apply("andi", b.add(size, 63), -64)
                padded = b.add(
                    padded, b.select(b.compare("eq", b.apply("andi", padded, 1023), 0), 64, 0)
                )
                size = b.select(b.compare("ult", size, 128), size, padded)
            strides.insert(0, size)
            size = b.mul(size, extent)
            estimate = b.apply("mulf", estimate, b.apply("sitofp", extent, to=F64))
        if b.known(size) is None or b.facts(size).low < 0:
            size = b.select(b.apply("cmpf", estimate, _TOO_MUCH, predicate="olt"), size, _TOO_MUCH)
        return strides, size

    def reserve(self, extents: Sequence[Value], element: Scalar) -> Place:
        """Room for an array whose extents, values of the program, are at most what they are now."""
        limits = self.limits(extents)
        if limits is not None:
            return self.allocate(limits, element)
        strides, size = self._layout(self.scalars(extents), element)
        buffer = self.b.emit("wave.reserve", [BUFFER], bytes=size).result
        return Place(buffer, self.b.constant(0), tuple(strides))

    def allocate(self, extents: Sequence[Value], element: Scalar) -> Place:
        """Room for an array whose extents the root scope has."""
        b = self.b
        with b.inside(b.root):
            strides, size = self._layout(extents, element)
            if (small := b.known(size)) is not None and 0 <= small <= _ON_STACK:
                return Place(b.allocate(max(small, 1)), b.constant(0), tuple(strides))
            (offset,) = self._scratch_op.operands
            self._scratch_op.operands = [b.add(offset, b.apply("andi", b.add(size, 127), -64))]
        return Place(self._scratch_op.result, offset, tuple(strides))

    def _buffer(self, op: Op) -> Value:
        place, b = self.reserve(op.result.type.shape, op.result.type.element), self.b
        origin = map(b.mul, self.scalars(op["starts"]), place.strides)
        self.places[op.result] = place._replace(offset=reduce(b.sub, origin, place.offset))
        return place.buffer

    def compute(
        self, function: str, type: Scalar, *operands: Shape | int, **attrs: object
    ) -> Shape:
        shapes = [self.b.constant(x, type) if isinstance(x, int) else x for x in operands]
        return self._function(function, shapes, type, **attrs)

    def offset(self, place: Place, indices: Shapes) -> Shape:
        total: Shape = place.offset
        for index, stride in zip(indices, place.strides, strict=True):
            total = self._function(
                "addi", [total, self._function("muli", [index, stride], I64)], I64
            )
        return total

    def _where(self, place: Place, indices: Shapes) -> list[Shape]:
        zero = self.b.constant(0)
        return [place.buffer, zero, zero, self.offset(place, indices)]

    def read(self, type: Type, place: Place, indices: Shapes) -> Shape:
        stored = I8 if type is I1 else type
        (found,) = Access(self, stored, self._where(place, indices), exact=True).run()
        return (
            self._function("cmpi", [found, self.zero(I8)], I1, predicate="ne")
            if type is I1
            else found
        )

    def write(self, value: Shape, type: Type, place: Place, indices: Shapes) -> None:
        if type is I1:
            value, type = self._function("extui", [value], I8), I8
        where = self._where(place, indices)
        offset = self._first(where[-1], type)
        if offset and self.mask and self.mask is self.leading and not self._masks_stores:
            self._write_first(self.wide(value), place.buffer, offset)
        else:
            Access(self, type, [value, *where], exact=True).run()

    def _write_first(self, vector: Value, buffer: Value, offset: Value) -> None:
        """Stores the active lanes, which come first, in halves: masked stores are slow."""
        b, count, size = self.b, self.leading_count, vector.type.element.bytes

        def pieces(rest: Value, at: Value) -> None:
            while (half := length_of(rest.type) // 2) > 0:
                low, high = b.slice(rest, 0, half), b.slice(rest, half, half)

                def put(
                    low: Value = low, high: Value = high, at: Value = at, half: int = half
                ) -> list[Value]:
                    b.store(low, buffer, at)
                    return [high, b.add(at, half * size)]

                rest, at = b.branch(
                    b.compare("ne", b.apply("andi", count, half), 0), put, partial(list, (low, at))
                )

        b.branch(
            b.compare("eq", count, self.width),
            lambda: b.store(vector, buffer, offset),
            lambda: pieces(vector, offset),
        )

    def _load(self, op: Op) -> Shape:
        if op.get("ahead"):
            self._prefetch(op)
        return self.read(op.result.type, self.places[op["view"]], self._all(op["indices"]))

    def _first(self, offset: Shape, type: Type) -> Value | None:
        """The offset of an access's first lane, if the lanes are side by side."""
        steps = tuple(range(0, self.width * size_of(type), size_of(type)))
        return offset.base if isinstance(offset, Linear) and offset[1:] == (steps, ()) else None

    def _adjacent(self, op: Op) -> Value | None:
        offset = self.offset(self.places[op["view"]], self._all(op["indices"]))
        return self._first(offset, op["view"].type.element)

    def _store(self, op: Op) -> None:
        b, place, type = self.b, self.places[op["view"]], op["value"].type
        value, *indices = self._all([op["value"], *op["indices"]])
        offset = (
            self._adjacent(op)
            if "streaming" in op.attrs and self.width * type.bits >= 256
            else None
        )
        if offset is None or self.mask:
            self.write(value, type, place, indices)
            return
        (large,), vector = self.scalars([op["streaming"]]), self.wide(value)
        aligned = b.compare("eq", b.apply("andi", b.add(b.address(place.buffer), offset), 15), 0)
        self._streaming[large] = None
        b.branch(
            b.both(large, aligned),
            lambda: b.store(vector, place.buffer, offset, streaming=True),
            lambda: b.store(vector, place.buffer, offset),
        )

    def _prefetch(self, op: Op) -> None:
        if offset := self._adjacent(op):
            buffer, size = self.places[op["view"]].buffer, op["view"].type.element.bytes
            for at in range(0, self.width * size, 64):
                ahead = self.b.add(offset, at + op.get("ahead", 0))
                self.b.emit(
                    "wave.prefetch",
                    buffer=buffer,
                    offset=ahead,
                    intent="read",
                    locality="l1" if "ahead" in op.attrs else "l2",
                )

    def _update(self, op: Op) -> Shape:
        value, *indices = self._all([op["value"], *op["indices"]])
        shapes = [value, *self._where(self.places[op["view"]], indices)]
        return atomic(self, op, shapes, self._optional(op, "expected"), op.result in self.used)

    def bound_extent(self, value: Value) -> None:
        self.b.bound(value, Facts(0, 2**60))
