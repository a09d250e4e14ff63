"""Matrix fragments. Loads and stores are ordinary accesses by each lane; only `mma` is a cut.

A load of an operand also offers its tile straight from memory. Whichever of the two forms nothing
uses is dropped, so operands that only feed `mma` are never spread over lanes.
"""

from __future__ import annotations

from treadle.cpu.collectives import GroupLowering
from treadle.cpu.group import MMA, PACK, TILE, WAVE
from treadle.ir.core import Op, Value
from treadle.loom.fragments import TILE as SIDE
from treadle.loom.fragments import Layout, layout_of
from treadle.loom.lowering.memory import Run, offset_of, origin_of, read, write
from treadle.loom.lowering.numbers import among, convert
from treadle.loom.lowering.state import Handler, plain, registrar
from treadle.loom.shapes import fragment_role
from treadle.loom.types import BUFFER, F32, I8, I32, I64, element_of
from treadle.support.errors import Unsupported

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)


def _layout(lower: GroupLowering, op: Op, data: Value) -> Layout:
    if op.get("using"):
        raise Unsupported(f"{op.name} using a schema is not supported", op.span)
    shape = [lower.known(op[name]) for name in ("rows", "columns")]
    if shape != [SIDE, SIDE] or lower.known(op.get("blocks", 1)) != 1:
        raise Unsupported(f"{op.name} needs one tile of the constant shape 16x16", op.span)
    return layout_of(lower.kernel, op["role"], data.type, op)


def _coordinates(lower: GroupLowering, role: str, layout: Layout) -> list[list[Value]]:
    """The row and column of each element that counts."""
    b = lower.b
    major = b.apply("remui", lower.lane, SIDE)
    start = b.mul(b.apply("divui", lower.lane, SIDE), layout.skip)
    minors = [b.add(start, at * layout.step) for at in range(layout.length // layout.spread)]
    return [[major, minor] if role == "lhs" else [minor, major] for minor in minors]


def _runs(lower: GroupLowering, op: Op, layout: Layout) -> list[Run]:
    view = origin_of(lower, op)
    return [(offset_of(lower, view, at), 1) for at in _coordinates(lower, op["role"], layout)]


def _counted(lower: GroupLowering, value: Value, layout: Layout) -> Value:
    return lower.b.slice(value, 0, layout.length // layout.spread, layout.spread)


def _spread(lower: GroupLowering, value: Value, layout: Layout, op: Op) -> Value:
    element, count = element_of(plain(op.result.type)), layout.length // layout.spread
    picks = [count if at % layout.spread else at // layout.spread for at in range(layout.length)]
    return lower.b.permute([convert(lower.b, value, element), lower.b.constant(0, element)], picks)


@handles("vector.fragment")
def _fragment(lower: GroupLowering, op: Op) -> Value:
    _layout(lower, op, op.result)
    value: Value = lower[op["data"]]
    return value


@handles("vector.fragment.load")
def _load(lower: GroupLowering, op: Op) -> Value:
    b, layout, view = lower.b, _layout(lower, op, op.result), origin_of(lower, op)
    role, element = op["role"], element_of(plain(op["view"].type.element))
    value = _spread(
        lower, read(lower, op, view.buffer, _runs(lower, op, layout), element), layout, op
    )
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


@handles("vector.fragment.store")
def _store(lower: GroupLowering, op: Op) -> None:
    b, layout = lower.b, _layout(lower, op, op["value"])
    element = element_of(plain(op["view"].type.element))
    value = convert(b, _counted(lower, lower[op["value"]], layout), element)
    owner = b.compare("ult", lower.lane, SIDE if layout.skip == 0 else lower.geometry.lanes)
    b.branch(
        owner, lambda: write(lower, op, lower[op["view"]].buffer, _runs(lower, op, layout), value)
    )


@handles("vector.fragment.repack")
def _repack(lower: GroupLowering, op: Op) -> Value:
    b, layout, role = lower.b, _layout(lower, op, op.result), fragment_role(op, op["source"])
    held = layout_of(lower.kernel, role, op["source"].type, op)
    source = _counted(lower, lower[op["source"]], held)
    elements = []
    for row, column in _coordinates(lower, op["role"], layout):
        major, minor = (row, column) if role == "lhs" else (column, row)
        lane = b.add(major, b.mul(b.apply("remui", minor, held.step), SIDE))
        theirs = lower.elements(lower.exchange(source, lane))
        elements.append(among(b, theirs, b.apply("divui", minor, held.step)))
    return _spread(lower, b.concat(elements), layout, op)


@handles("vector.mma")
def _mma(lower: GroupLowering, op: Op) -> Value:
    b, layout = lower.b, layout_of(lower.kernel, "result", op.result.type, op)
    wide = F32 if op.result.type.element.family == "float" else I32
    tiles = {}
    for role in ("lhs", "rhs"):
        type, value = op[role].type, lower[op[role]]
        layout_of(lower.kernel, role, type, op)
        if (
            type.element.bits > 32
            or (type.element is not I8) == (wide is I32)
            or (wide is F32 and type.element.family != "float")
        ):
            raise Unsupported(f"vector.mma of {type} into {op.result.type}", op.span)
        tile = lower.tiles.get(value)
        if tile is None or tile.op is None or tile.op["role"] != role:
            tile = b.pure(PACK, BUFFER, [value], role=role, element=type.element, level=WAVE)
        tiles[role] = tile
    init = convert(b, _counted(lower, lower[op["init"]], layout), wide)
    if "saturate" not in op.get("flags", ()) or wide is F32:
        total = b.emit(MMA, [init.type], **tiles, init=init, level=WAVE).result
        return _spread(lower, total, layout, op)
    product = b.emit(MMA, [init.type], **tiles, init=b.constant(0, init.type), level=WAVE).result
    total = b.add(b.resize(product, I64), b.resize(init, I64))
    return b.resize(b.apply("minsi", b.apply("maxsi", total, -(2**31)), 2**31 - 1), I32)
