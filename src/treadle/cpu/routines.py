"""Routines that a kernel calls in place of long inline code, each built once per program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from treadle.codegen.target import Target
from treadle.ir.core import Op, Value
from treadle.ir.table import OpKind
from treadle.loom.build import Builder, shaped
from treadle.loom.types import BUFFER, I8, I64, INTEGERS, Scalar

CALL = OpKind("group.call", ["arguments..."], effect="write", doc="Calls its `routine`.")


class Routine(Protocol):
    """A hashable description of a function."""

    def build(self, symbol: str, target: Target) -> Op: ...


def room_for(b: Builder, length: Value, size: Value | int) -> Value:
    """How many offsets there are at which `size` bytes fit in `length`."""
    return b.sub(b.apply("maxui", b.add(length, 1), size), size)


def farthest(b: Builder, offset: Value, size: Value | int) -> Value:
    """The byte to name for an access that is out of bounds."""
    return b.select(b.compare("slt", offset, 0), offset, b.add(b.sub(offset, 1), size))


def each_lane(b: Builder, bits: Value, width: int, body: Callable[[Value], None]) -> None:
    """Runs `body` for each lane whose bit is set, lowest first."""
    if b.known(bits) == b.known(b.constant((1 << width) - 1)):
        b.loop(0, width, 1, body, unroll=min(width, 4))
        return

    def turn(left: Value) -> Sequence[Value]:
        body(b.apply("cttzi", left))
        return [b.both(left, b.sub(left, 1))]

    b.repeat([bits], lambda left: (b.compare("ne", left, 0), [left]), turn)


class Transfer(NamedTuple):
    """Moves each active lane's `elements` between memory and `data`, checking every one.

    Lane i's offset is `base` + `steps[i]` + `factor` * `pattern[i]`. If `separate`, each lane has
    a buffer of its own, and `buffer` holds their addresses and then their lengths. If `masked`,
    `flags` has a byte for each element. It gives whether any lay outside, where, and that length.
    """

    stores: bool
    size: int
    elements: int
    width: int
    masked: bool
    separate: bool

    def build(self, symbol: str, target: Target) -> Op:
        types = (BUFFER, I64, I64, BUFFER, I64, BUFFER, I64, BUFFER, BUFFER)
        b = Builder([Value(type) for type in types])
        buffer, length, base, steps, factor, pattern, bits, data, flags = b.root.block.args
        element: Scalar = INTEGERS[8 * self.size]
        parts, size = (self.elements, self.size) if self.masked else (1, self.elements * self.size)
        fault = b.allocate(24, zeroed=True)

        def move(lane: Value) -> None:
            at, memory, limit = b.mul(lane, 8), buffer, length
            first = b.add(
                b.add(base, b.load(I64, steps, at)), b.mul(factor, b.load(I64, pattern, at))
            )
            if self.separate:
                memory = b.pointer(b.load(I64, buffer, at))
                limit = b.load(I64, buffer, b.add(at, 8 * self.width))

            def part(index: Value) -> None:
                offset, cell = b.add(first, b.mul(index, size)), b.add(b.mul(lane, parts), index)
                ends = [(memory, offset), (data, b.mul(cell, size))]
                source, destination = ends[::-1] if self.stores else ends

                def copy() -> None:
                    b.store(b.load(shaped(size // self.size, element), *source), *destination)

                def record() -> None:
                    b.store(b.concat([b.constant(1), farthest(b, offset, size), limit]), fault)

                def checked() -> None:
                    inside = b.compare("ult", offset, room_for(b, limit, size))
                    b.branch(inside, copy, record, likely=True)

                wanted = b.load(I8, flags, cell) if self.masked else b.constant(1, I8)
                b.branch(b.compare("ne", wanted, 0), checked)

            b.loop(0, parts, 1, part, unroll=0)

        each_lane(b, bits, self.width, move)
        found = [b.load(I64, fault, at) for at in (0, 8, 16)]
        return b.function(symbol, found, inline_policy="noinline")
