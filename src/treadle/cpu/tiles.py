"""Matrix products on whole tiles, through routines that a kernel's every `mma` shares.

An accumulator stays as the lanes hold it: with H = lanes / 16, column n is H runs of 16 / H rows,
run h at lane 16h + n. So vectors go down the columns. A packed `lhs` is, for each k, its 16 rows in
that same order; a packed `rhs` is, for each column, its 16 values of k.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.codegen.target import Target
from treadle.cpu.group import PACK, WAVE, Slot
from treadle.cpu.pieces import Pieces
from treadle.cpu.routines import CALL, room_for
from treadle.cpu.shuffles import transpose
from treadle.ir.core import Op, Value
from treadle.loom.build import Builder
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.fragments import TILE as SIDE
from treadle.loom.lowering.items import CHECK
from treadle.loom.lowering.numbers import convert
from treadle.loom.types import BUFFER, F32, I32, I64, INTEGERS, Scalar, element_of, vector

_ROW = 4 * SIDE


def pack(pieces: Pieces, op: Op) -> None:
    b, element = pieces.b, op["element"]
    run = SIDE * element.bytes
    if op.kind is PACK:
        lanes = pieces.gather(op["value"], 0)
        place = pieces.at(WAVE)
        source = [*pieces.locate(lanes, place), b.constant(run)]
    else:
        place = pieces.at(WAVE)
        buffer, length, offset, stride = (pieces.fetch(value, place) for value in op.operands)
        source = [buffer, offset, stride]
        with b.inside(place.scope):
            room = room_for(b, length, run)
            last = b.add(offset, b.mul(stride, SIDE - 1))
            inside = b.both(b.compare("ult", offset, room), b.compare("ult", last, room))
            inside = b.both(inside, b.compare("ult", b.add(stride, 1 << 58), 1 << 59))
            message = (
                "vector.fragment.load is out of bounds: its rows start at bytes {0} to {1}, "
                f"with {run} bytes each, in a buffer of {{2}}"
            )
            details = offset, last, length
            b.emit(CHECK, condition=inside, details=details, code=OUT_OF_BOUNDS, message=message)
    tile = pieces.slots[op.result] = Slot(WAVE, SIDE * _ROW)
    groups = pieces.geometry.lanes // SIDE if op["role"] == "lhs" else 1
    routine = Pack(element, groups, transposed=bool(op.get("across")) == (op["role"] == "rhs"))
    pieces.emit(place, CALL, arguments=[*pieces.locate(tile, place), *source], routine=routine)


def multiply(pieces: Pieces, op: Op) -> None:
    place = pieces.at(WAVE)
    slots = [pieces.slots[value] for value in (op.result, op["lhs"], op["rhs"])]
    arguments = [part for slot in slots for part in pieces.locate(slot, place)]
    routine = Multiply(element_of(op.result.type), pieces.geometry.lanes // SIDE)
    pieces.emit(place, CALL, arguments=arguments, routine=routine)


class Pack(NamedTuple):
    """Widens 16 runs into a tile, with each output row's elements dealt into `groups` runs."""

    element: Scalar
    groups: int
    transposed: bool

    def build(self, symbol: str, target: Target) -> Op:
        b = Builder([Value(type) for type in (BUFFER, I64, BUFFER, I64, I64)])
        tile, start, source, offset, stride = b.root.block.args
        order = [row for group in range(self.groups) for row in range(group, SIDE, self.groups)]
        type = vector(SIDE, INTEGERS[self.element.bits])
        sources = order if self.transposed else range(SIDE)
        rows = [b.load(type, source, b.add(offset, b.mul(stride, row))) for row in sources]
        rows = transpose(b, rows) if self.transposed else [b.permute([row], order) for row in rows]
        wide = F32 if self.element.family == "float" else I32
        for at, row in enumerate(rows):
            b.store(convert(b, b.bitcast(row, self.element), wide), tile, b.add(start, at * _ROW))
        return b.function(symbol, inline_policy="noinline", noalias=(0,))


class Multiply(NamedTuple):
    """Adds the product of two packed tiles to an accumulator."""

    element: Scalar
    groups: int

    def build(self, symbol: str, target: Target) -> Op:
        b = Builder([Value(type) for type in (BUFFER, I64) * 3])
        total, start, lhs, lhs_start, rhs, rhs_start = b.root.block.args
        run = SIDE // self.groups
        columns = min(SIDE, target.registers * target.vector_bits // (2 * 32 * SIDE))

        def block(first: Value) -> None:
            places = [
                [
                    b.add(start, b.mul(b.add(first, n + h * SIDE), 4 * run))
                    for h in range(self.groups)
                ]
                for n in range(columns)
            ]
            part = vector(run, self.element)
            sums = [b.concat([b.load(part, total, at) for at in column]) for column in places]
            for k in range(SIDE):
                left = b.load(vector(SIDE, self.element), lhs, b.add(lhs_start, k * _ROW))
                for n in range(columns):
                    at = b.add(b.add(rhs_start, b.mul(first, _ROW)), n * _ROW + 4 * k)
                    right = b.tile(b.load(self.element, rhs, at), SIDE)
                    sums[n] = b.apply(
                        "fmaf" if self.element is F32 else "fmai", left, right, sums[n]
                    )
            for column, offsets in zip(sums, places, strict=True):
                for group, at in enumerate(offsets):
                    b.store(b.slice(column, group * run, run), total, at)

        b.loop(0, SIDE, columns, block, unroll=0)
        # Without `noalias`, LLVM cannot hoist all of `lhs` out of the loop, only to spill it.
        return b.function(symbol, inline_policy="noinline")
