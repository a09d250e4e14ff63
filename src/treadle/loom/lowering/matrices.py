"""Matrix fragments. Loads and stores are ordinary accesses by each lane; `mma` is the device's."""

from __future__ import annotations

from treadle.ir.core import Op, Value
from treadle.loom.fragments import TILE as SIDE
from treadle.loom.fragments import Layout, layout_of
from treadle.loom.lowering.memory import Run, offset_of, origin_of, read, write
from treadle.loom.lowering.numbers import among, convert
from treadle.loom.lowering.state import Handler, plain, registrar
from treadle.loom.lowering.teams import TeamLowering
from treadle.loom.shapes import fragment_role
from treadle.loom.types import F32, I8, I32, Scalar, element_of
from treadle.support.errors import Unsupported

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)


def _layout(lower: TeamLowering, op: Op, data: Value) -> Layout:
    if op.get("using"):
        raise Unsupported(f"{op.name} using a schema is not supported", op.span)
    shape = [lower.known(op[name]) for name in ("rows", "columns")]
    if shape != [SIDE, SIDE] or lower.known(op.get("blocks", 1)) != 1:
        raise Unsupported(f"{op.name} needs one tile of the constant shape 16x16", op.span)
    return layout_of(lower.kernel, op["role"], data.type, op)


def _coordinates(lower: TeamLowering, role: str, layout: Layout) -> list[list[Value]]:
    """The row and column of each element that counts."""
    b = lower.b
    major = b.apply("remui", lower.lane, SIDE)
    start = b.mul(b.apply("divui", lower.lane, SIDE), layout.skip)
    minors = [b.add(start, at * layout.step) for at in range(layout.length // layout.spread)]
    return [[major, minor] if role == "lhs" else [minor, major] for minor in minors]


def _runs(lower: TeamLowering, op: Op, layout: Layout) -> list[Run]:
    view = origin_of(lower, op)
    return [(offset_of(lower, view, at), 1) for at in _coordinates(lower, op["role"], layout)]


def counted(lower: TeamLowering, value: Value, layout: Layout) -> Value:
    return lower.b.slice(value, 0, layout.length // layout.spread, layout.spread)


def spread(lower: TeamLowering, value: Value, layout: Layout, op: Op) -> Value:
    element, count = element_of(plain(op.result.type)), layout.length // layout.spread
    picks = [count if at % layout.spread else at // layout.spread for at in range(layout.length)]
    return lower.b.permute([convert(lower.b, value, element), lower.b.constant(0, element)], picks)


@handles("vector.fragment")
def _fragment(lower: TeamLowering, op: Op) -> Value:
    _layout(lower, op, op.result)
    value: Value = lower[op["data"]]
    return value


@handles("vector.fragment.load")
def load(lower: TeamLowering, op: Op) -> Value:
    layout, element = _layout(lower, op, op.result), element_of(plain(op["view"].type.element))
    value = read(lower, op, lower[op["view"]].buffer, _runs(lower, op, layout), element)
    return spread(lower, value, layout, op)


@handles("vector.fragment.store")
def _store(lower: TeamLowering, op: Op) -> None:
    b, layout = lower.b, _layout(lower, op, op["value"])
    element = element_of(plain(op["view"].type.element))
    value = convert(b, counted(lower, lower[op["value"]], layout), element)
    owner = b.compare("ult", lower.lane, SIDE if layout.skip == 0 else lower.lanes)
    b.branch(
        owner, lambda: write(lower, op, lower[op["view"]].buffer, _runs(lower, op, layout), value)
    )


def rearranged(
    lower: TeamLowering, source: Value, old: tuple[str, Layout], new: tuple[str, Layout]
) -> Value:
    """The elements that count of a tile, moved from one role and layout to another."""
    b, (role, held), elements = lower.b, old, []
    if old == new:
        return source
    for row, column in _coordinates(lower, *new):
        major, minor = (row, column) if role == "lhs" else (column, row)
        if held.skip > 1:
            group, at = b.apply("divui", minor, held.skip), b.apply("remui", minor, held.skip)
        else:
            group, at = b.apply("remui", minor, held.step), b.apply("divui", minor, held.step)
        theirs = lower.exchange(source, b.add(major, b.mul(group, SIDE)))
        elements.append(among(b, lower.elements(theirs), at))
    return b.concat(elements)


@handles("vector.fragment.repack")
def _repack(lower: TeamLowering, op: Op) -> Value:
    layout, role = _layout(lower, op, op.result), fragment_role(op, op["source"])
    held = layout_of(lower.kernel, role, op["source"].type, op)
    source = counted(lower, lower[op["source"]], held)
    return spread(lower, rearranged(lower, source, (role, held), (op["role"], layout)), layout, op)


def sum_type(op: Op) -> Scalar:
    """The type in which a `vector.mma` adds, if its operands are of kinds that go together."""
    wide = F32 if op.result.type.element.family == "float" else I32
    for type in (op["lhs"].type, op["rhs"].type):
        floats = type.element.family == "float" and type.element.bits <= 32
        if not (floats if wide is F32 else type.element is I8):
            raise Unsupported(f"vector.mma of {type} into {op.result.type}", op.span)
    return wide
