"""Reductions, contractions, scans and histograms: in one fragment if it fits, else in a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import (
    Fragments,
    Monoid,
    along,
    monoid_of,
    named,
    picked,
    reduced,
    tiles,
)
from treadle.intent.gpu.construction import (
    Construction,
    Coordinate,
    Length,
    Position,
    Share,
    element,
    guards_of,
    lanes_at,
)
from treadle.intent.gpu.elements import position_of
from treadle.intent.gpu.fragments import (
    Builder,
    Fragment,
    Lanes,
    deepest,
    lanes_of,
    type_of,
    volume,
)
from treadle.intent.gpu.memory import define, held
from treadle.intent.gpu.structure import labels_of, sides_of
from treadle.intent.gpu.survey import summed_extents
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.loom.types import F16, F32, F64, I32, I64, Scalar

DOT_SIDE = 16  # The least extent of a `gpu.dot`.
IRREGULAR = 32  # The block of an axis whose length differs from one iteration to the next.
_BRIEF = 2048  # A product's loop over less than this takes only a few microseconds.

Elements = Callable[[Position], Fragments]


def combined(
    c: Construction,
    monoid: Monoid,
    identities: Fragments,
    extents: Sequence[Length],
    taken: Lanes,
    elements: Elements,
    share: Share | None = None,
) -> Fragments:
    """The combination of the elements over some axes. `taken` has the lanes that they keep."""
    if not extents:
        return elements(())
    b, (extent, *rest), config = c.b, extents, c.config
    inner = 1
    for later in rest:  # Later axes lie closer together in memory, so they have first call.
        inner *= c.sizes.fit(c.extent(later), config["chunk"], config["least"]) or config["chunk"]
    size = max(config["chunk"] // volume(taken) // inner, 1)

    def part(at: Coordinate) -> Fragments:
        lanes = (*taken, *lanes_at([at]))
        xs = combined(c, monoid, identities, rest, lanes, lambda more: elements((at, *more)))
        return [b.masked(x, at.guards, fill) for x, fill in zip(xs, identities, strict=True)]

    if at := None if share else c.whole(extent, taken, size if rest else None):
        totals = part(at)
    else:
        size = min(size, IRREGULAR) if c.extent(extent).lanes else size
        with tiles(c, [extent], size, share, hoisted=True) as (loop, [at]):
            xs = part(at)
            lanes = lanes_of([*sorted(xs, key=lambda x: -len(x.lanes)), at.index])
            lanes = tuple(dict.fromkeys([*lanes, *lanes_of([*identities, *monoid.outer])]))
            sums = [loop.carry(identity, lanes, "acc") for identity in identities]
            loop.following.update(zip(sums, monoid(b, sums, xs), strict=True))
        totals = loop.results
    return reduced(b, monoid, totals, at.index.lanes[0]) if at.index.lanes else totals


def _reduce(c: Construction, op: Op, position: Position) -> Fragments:
    b, extents, axes = c.b, summed_extents(op), op["axes"]
    identities = [c.at(each) for each in op["identities"]]
    # The positions that an arg-max carries fit 32 bits if the extent does.
    short = "arg_max" in op.attrs and c.extent(extents[0]).facts.high < (1 << 31) - 1
    starts = [identities[0], b.constant((1 << 31) - 1, I32)] if short else identities

    def elements(inner: Position) -> Fragments:
        kept, summed = iter(position), dict(zip(axes, inner, strict=True))
        at = tuple(summed.get(axis) or next(kept) for axis in range(len(position) + len(axes)))
        xs = [c.at(each, at) for each in op.operands]
        return [xs[0], b.convert(xs[1], I32)] if short else xs

    taken = (*c.lanes_for(op.result), *lanes_at(position))
    found = combined(c, monoid_of(c, op), starts, extents, taken, elements, c.shares.get(op))
    if not short:
        return found
    empty = b.compare("eq", c.extent(extents[0]), 0)
    return [found[0], b.select(empty, identities[1], b.convert(found[1], I64))]


def dot_type(op: Op, capabilities: gpu.Capabilities) -> Scalar | None:
    """The operand type of the `gpu.dot` that can do a contraction, if there is one."""
    source, result = element(op["lhs"]), element(op.result)
    if source.family == "float":
        narrow = set(map(_before_widening, op.operands))  # Their products are exact in an f32.
        source = narrow.pop() if len(narrow) == 1 and source is F32 else source
        source = F16 if source.bits == 8 else source
        fits = result.family == "float" and (result is F64) == (source is F64)
    else:
        fits = op["signed"] and result.family != "float" and result.bits <= 32
    return source if fits and source.name in capabilities.dots else None


def _before_widening(value: Value) -> Scalar:
    op = value.op
    inner = op.regions[0].entry.ops if op and op.kind is kir.MAP else []
    widens = len(inner) == 2 and inner[0].kind.lanewise == "extf"
    return element(
        inner[0].operands[0] if widens and inner[1].operands == inner[0].results else value
    )


def _contract(c: Construction, op: Op, position: Position) -> Fragments:
    b, extents, result = c.b, summed_extents(op), element(op.result)
    floating, type = result.family == "float", dot_type(op, c.capabilities)
    wide = result if not floating else F64 if F64 in (element(op["lhs"]), result) else F32
    m, n = (
        tuple(sorted({*c.lanes_for(x), *lanes_at([at for at in side if at])}))
        for x, side in zip(op.operands, sides_of(op, position, [None] * len(extents)), strict=True)
    )

    def operands(inner: Position) -> Fragments:
        return list(map(c.at, op.operands, sides_of(op, position, inner)))

    def products(inner: Position) -> Fragments:
        x, y = (b.convert(each, wide, op["signed"]) for each in operands(inner))
        return [b.apply("mulf", x, y, flags=("contract",)) if floating else b.mul(x, y)]

    matrices = len(m) == len(n) == 1 and m != n and min(m[0].size, n[0].size) >= DOT_SIDE
    if type and matrices and not lanes_of(map(c.extent, extents)):
        total = _product(c, type, extents, (*m, *n), operands, c.shares.get(op))
    else:
        adding, zero = named("addf" if floating else "addi"), b.constant(0, wide)
        [total] = combined(c, adding, [zero], extents, (*m, *n), products, c.shares.get(op))
    return [b.convert(total, result)]


def _product(
    c: Construction,
    type: Scalar,
    extents: Sequence[Length],
    lanes: Lanes,
    operands: Elements,
    share: Share | None,
) -> Fragment:
    b, (m, n), least = c.b, lanes, DOT_SIDE * (2 if type.bits == 8 else 1)
    zero = b.constant(0, I32 if type.family != "float" else F64 if type is F64 else F32)

    def step(inner: Position, addend: Fragment) -> Fragment:
        [k], guards = lanes_of(at.index for at in inner), guards_of(inner)
        x, y = (b.masked(b.convert(x, type), guards, b.constant(0, type)) for x in operands(inner))
        if c.skipping and 0 in (x.number, y.number):
            return addend
        xs = b.spread(x, (m, k)), b.spread(y, (k, n)), b.spread(addend, lanes)
        scopes = {each.scope for each in xs}
        value = b.shared(gpu.DOT, [each.value for each in xs], type_of(lanes, zero.type), scopes)
        return b.fragment(value, lanes, zero.type, deepest(scopes))

    if len(extents) == 1 and not share:
        room = c.config["whole"] // max(m.size, n.size)
        sliced = c.extent(extents[0]) in c.slices
        at = c.whole(extents[0], lanes, room if sliced else min(room, c.config["shallow"]))
        if at and volume(at.index.lanes) >= least:
            return step((at,), zero)
    length = b.product(map(c.extent, extents))
    is_asked = c.config.get("shrink") and type.bits <= 16
    brief = (is_asked and (bool(share) or c.sizes.ask(b.compare("slt", length, _BRIEF)))) or None
    depth = max(c.config["depth"], least)
    with tiles(c, extents, depth, share, hoisted=True, brief=brief) as (loop, inner):
        total = loop.carry(zero, lanes, "acc")
        loop.following[total] = step(inner, total)
    return loop.results[0]


def _scan(c: Construction, op: Op) -> None:
    """One tile. Its label is bound in the scan's direction, by the loop that is open, if any."""
    b, position, count = c.b, position_of(c, op.result), len(op.results)
    at, loop = position[op["axis"]], c.sweeps.get(labels_of(op.result)[op["axis"]])
    monoid, identities = monoid_of(c, op), [c.at(each) for each in op["identities"]]
    pairs = zip(op.operands, identities, strict=True)
    xs: Fragments = [b.masked(c.at(x, position), at.guards, fill) for x, fill in pairs]
    inputs = xs
    lanes = tuple(lane for lane in at.index.lanes if lane not in c.lanes_for(op.result))
    found = xs if op["inclusive"] else identities
    if lanes and op["inclusive"]:
        found = xs = along(b, gpu.SCAN, monoid, xs, lanes[0])
    elif lanes:
        both = Monoid(partial(_with_exclusive, monoid, count), None, monoid.outer)
        scanned = along(b, gpu.SCAN, both, [*xs, *identities], lanes[0])
        xs, found = scanned[:count], scanned[count:]
    if loop:
        last = xs
        if lanes and monoid.function:  # Every such function that is associative also commutes.
            last = reduced(b, monoid, inputs, lanes[0])
        elif lanes:
            last = [picked(b, x, lanes[0], b.constant(lanes[0].size - 1)) for x in xs]
        outer = lanes_of([*last, *identities, *monoid.outer])
        before = [loop.carry(identity, outer, "before") for identity in identities]
        loop.following.update(zip(before, monoid(b, before, last), strict=True))
        found = monoid(b, before, found)
    for result, x in zip(op.results, found, strict=True):
        define(c, result, held(c, op, position, x))


def _with_exclusive(monoid: Monoid, count: int, b: Builder, xs: Fragments) -> Fragments:
    """Combines runs that each have their total, and their total without the last element."""
    left, outer = xs[:count], xs[4 * count :]
    rights = xs[2 * count : 3 * count], xs[3 * count : 4 * count]
    return [x for right in rights for x in monoid.combine(b, [*left, *right, *outer])]


RECIPES = {kir.REDUCE: _reduce, kir.CONTRACT: _contract}
STEPS = {"kir.scan": _scan}
