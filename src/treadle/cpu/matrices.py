"""Matrix products, which are cuts.

A load of an operand also offers its tile straight from memory. Whichever of the two forms nothing
uses is dropped, so operands that only feed `mma` are never spread over lanes.
"""

from __future__ import annotations

from treadle.cpu.collectives import GroupLowering
from treadle.cpu.group import MMA, PACK, TILE, WAVE
from treadle.ir.core import Op, Value
from treadle.loom.fragments import LAYOUTS, layout_of
from treadle.loom.lowering import matrices
from treadle.loom.lowering.matrices import counted, rearranged, spread, sum_type
from treadle.loom.lowering.memory import origin_of
from treadle.loom.lowering.numbers import convert
from treadle.loom.lowering.state import plain, registrar
from treadle.loom.types import BUFFER, F32, I32, I64, element_of

HANDLERS = dict(matrices.HANDLERS)
handles = registrar(HANDLERS)


@handles("vector.fragment.load")
def _load(lower: GroupLowering, op: Op) -> Value:
    value: Value = matrices.load(lower, op)
    b, view = lower.b, origin_of(lower, op)
    role, element = op["role"], element_of(plain(op["view"].type.element))
    if role in ("lhs", "rhs") and element is value.type.element and b.known(view.buffer.start) == 0:
        major, minor = view.strides[-2:] if role == "lhs" else view.strides[:-3:-1]
        across = b.known(major) == element.bytes
        if across or b.known(minor) == element.bytes:
            lower.tiles[value] = b.emit(
                TILE,
                [BUFFER],
                buffer=view.buffer.pointer,
                length=view.buffer.length,
                offset=view.offset,
                stride=minor if across else major,
                role=role,
                element=element,
                across=across,
                level=WAVE,
            ).result
    return value


@handles("vector.mma")
def _mma(lower: GroupLowering, op: Op) -> Value:
    b, layout = lower.b, layout_of(lower.kernel, "result", op.result.type, op)
    wide, tiles = sum_type(op), {}
    # The tile routines take gfx11's layout.
    held, sums = ("result", layout), ("result", LAYOUTS["gfx11", lower.lanes, True])
    held = sums if layout.skip == 1 else held
    for role in ("lhs", "rhs"):
        type, value = op[role].type, lower[op[role]]
        given = layout_of(lower.kernel, role, type, op)
        tile = lower.tiles.get(value)
        if tile is None or tile.op is None or tile.op["role"] != role:
            wanted = LAYOUTS["gfx11", lower.lanes, False]
            value = rearranged(lower, value, (role, given), (role, wanted))
            tile = b.pure(PACK, BUFFER, [value], role=role, element=type.element, level=WAVE)
        tiles[role] = tile
    init = convert(b, counted(lower, lower[op["init"]], layout), wide)
    init = rearranged(lower, init, held, sums)
    if "saturate" not in op.get("flags", ()) or wide is F32:
        total = b.emit(MMA, [init.type], **tiles, init=init, level=WAVE).result
        return spread(lower, rearranged(lower, total, sums, held), layout, op)
    product = b.emit(MMA, [init.type], **tiles, init=b.constant(0, init.type), level=WAVE).result
    total = b.add(b.resize(product, I64), b.resize(init, I64))
    total = b.resize(b.apply("minsi", b.apply("maxsi", total, -(2**31)), 2**31 - 1), I32)
    return rearranged(lower, total, sums, held)
