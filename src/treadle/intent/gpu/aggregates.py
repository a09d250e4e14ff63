"""Reductions, contractions, scans and histograms: in one fragment if it fits, else in a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from treadle.intent.analysis.bounds import OUT_OF_BOUNDS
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
    Position,
    element,
    guards_of,
    lanes_at,
)
from treadle.intent.gpu.elements import position_of
from treadle.intent.gpu.fragments import Builder, Fragment, Lanes, lanes_of, type_of, volume
from treadle.intent.gpu.memory import Stored, access, define, held, in_fragments, sweep
from treadle.intent.gpu.structure import Extent, labels_of, shape_of, sides_of
from treadle.intent.gpu.survey import summed_extents
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op
from treadle.loom.types import F16, F32, F64, I32, I64, Scalar

DOT_SIDE = 16  # The least extent of a `gpu.dot`.
IRREGULAR = 32  # The block of an axis whose length differs from one iteration to the next.
_BINS = range(64, 1025)  # The fragments that `gpu.histogram` fills.

Elements = Callable[[Position], Fragments]


def combined(
    c: Construction,
    monoid: Monoid,
    identities: Fragments,
    extents: Sequence[Extent],
    taken: Lanes,
    elements: Elements,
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

    if at := c.whole(extent, taken, size if rest else None):
        totals = part(at)
    else:
        size = min(size, IRREGULAR) if c.extent(extent).lanes else size
        with tiles(c, [extent], size, hoisted=True) as (loop, [at]):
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
    found = combined(c, monoid_of(c, op), starts, extents, taken, elements)
    if not short:
        return found
    empty = b.compare("eq", c.extent(extents[0]), 0)
    return [found[0], b.select(empty, identities[1], b.convert(found[1], I64))]


def dot_type(op: Op, capabilities: gpu.Capabilities) -> Scalar | None:
    """The operand type of the `gpu.dot` that can do a contraction, if there is one."""
    source, result = element(op["lhs"]), element(op.result)
    if source.family == "float":
        source = F16 if source.bits == 8 else source
        fits = result.family == "float" and (result is F64) == (source is F64)
    else:
        fits = op["signed"] and result.family != "float" and result.bits <= 32
    return source if fits and source.name in capabilities.dots else None


def _contract(c: Construction, op: Op, position: Position) -> Fragments:
    b, extents, result = c.b, summed_extents(op), element(op.result)
    source = element(op["lhs"])
    wide = F64 if F64 in (source, result) else F32 if result.family == "float" else result
    sides = sides_of(op, position, [None] * len(extents))
    m, n = (
        tuple({*c.lanes_for(x), *lanes_at([at for at in side if at])})
        for x, side in zip(op.operands, sides, strict=True)
    )

    def operands(inner: Position) -> Fragments:
        return [
            c.at(*pair) for pair in zip(op.operands, sides_of(op, position, inner), strict=True)
        ]

    def products(inner: Position) -> Fragments:
        x, y = (b.convert(each, wide, op["signed"]) for each in operands(inner))
        return [
            b.apply("mulf", x, y, flags=("contract",)) if wide.family == "float" else b.mul(x, y)
        ]

    type = dot_type(op, c.capabilities)
    matrices = len(m) == len(n) == 1 and m != n and min(m[0].size, n[0].size) >= DOT_SIDE
    if type and matrices and not lanes_of(map(c.extent, extents)):
        total = _product(c, type, extents, (*m, *n), operands)
    else:
        adding = named("addf" if wide.family == "float" else "addi")
        [total] = combined(c, adding, [b.constant(0, wide)], extents, (*m, *n), products)
    return [b.convert(total, result)]


def _product(
    c: Construction, type: Scalar, extents: Sequence[Extent], lanes: Lanes, operands: Elements
) -> Fragment:
    b, (m, n), least = c.b, lanes, DOT_SIDE * (2 if type.bits == 8 else 1)
    zero = b.constant(0, I32 if type.family != "float" else F64 if type is F64 else F32)

    def step(inner: Position, addend: Fragment) -> Fragment:
        [k], guards = lanes_of(at.index for at in inner), guards_of(inner)
        xs = [b.masked(b.convert(x, type), guards, b.constant(0, type)) for x in operands(inner)]
        if any(x.number == 0 for x in xs):
            return addend
        xs = [
            b.spread(x, own) for x, own in zip([*xs, addend], [(m, k), (k, n), lanes], strict=True)
        ]
        scopes = {x.scope for x in xs}
        value = b.shared(gpu.DOT, [x.value for x in xs], type_of(lanes, zero.type), scopes)
        return b.fragment(value, lanes, zero.type, max(scopes, key=lambda scope: scope.depth))

    if len(extents) == 1:
        room = c.config["whole"] // max(m.size, n.size)
        sliced = c.extent(extents[0]) in c.slices
        at = c.whole(extents[0], lanes, room if sliced else min(room, c.config["shallow"]))
        if at and volume(at.index.lanes) >= least:
            return step((at,), zero)
    with tiles(c, extents, max(c.config["depth"], least), hoisted=True) as (loop, inner):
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
    lanes = tuple(lane for lane in at.index.lanes if lane not in c.lanes_for(op.result))
    found = xs if op["inclusive"] else identities
    if lanes and op["inclusive"]:
        found = xs = along(b, gpu.SCAN, monoid, xs, lanes[0])
    elif lanes:
        both = Monoid(partial(_with_exclusive, monoid, count), None, monoid.outer)
        scanned = along(b, gpu.SCAN, both, [*xs, *identities], lanes[0])
        xs, found = scanned[:count], scanned[count:]
    if loop:
        last = [picked(b, x, lanes[0], b.constant(lanes[0].size - 1)) for x in xs] if lanes else xs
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


def binned(c: Construction, op: Op, position: Position) -> tuple[Fragment, list[Fragment]]:
    """A histogram's values at a position, and what must hold for them to count."""
    b, values, guards = c.b, c.at(op["values"], position), list(guards_of(position))
    guards += [c.either(op["valid"], position)] if op.get("valid") else []
    if c.structure.bounds.checked(op)[0]:
        inside = b.compare("ult", values, c.extent(shape_of(op.result)[0]))
        c.report([*guards, b.negate(inside)], OUT_OF_BOUNDS, "a value is outside the histogram")
        guards.append(inside)
    return values, c.guarded(guards, values.lanes)


def _histogram(c: Construction, op: Op) -> None:
    b, shape, type = c.b, shape_of(op["values"]), element(op.result)
    word = I64 if type is I64 else I32
    lanes, bins = c.lanes_for(op.result), in_fragments(c, op, op.result)
    size = volume(lanes_at(bins)) if bins else None
    if bins and size in _BINS and not lanes and c.capabilities.histograms:
        with tiles(c, shape, c.config["chunk"]) as (loop, position):
            values, guards = binned(c, op, position)
            along_values, own = lanes_at(position), lanes_at(bins)
            operands = [b.spread(x, along_values) for x in (b.convert(values, I32), b.all(guards))]
            counted, scope = b.emit(
                gpu.HISTOGRAM,
                [operands[0].value],
                [type_of(own, I32)],
                needs=[x.scope for x in operands],
                mask=operands[1].value if guards else None,
            )
            total = loop.carry(b.constant(0, word), own, "counts")
            more = b.convert(b.fragment(counted.result, own, I32, scope), word)
            loop.following[total] = b.add(total, more)
        recipe = held(c, op, bins, loop.results[0])
    elif bins and (size or 0) < _BINS.start:

        def matches(position: Position) -> Fragments:
            values, guards = binned(c, op, position)
            return [b.convert(b.all([*guards, b.compare("eq", values, bins[0].index)]), word)]

        taken = (*lanes, *lanes_at(bins))
        [total] = combined(c, named("addi"), [b.constant(0, word)], shape, taken, matches)
        recipe = held(c, op, bins, total)
    else:
        memory = Stored(c, shape_of(op.result), word, lanes, {}, c.private)
        memory.write(c, lambda _: b.constant(0, word))

        def count(position: Position) -> None:
            values, guards = binned(c, op, position)
            fields = {"value": b.constant(1, word), "kind": "addi", "ordering": "relaxed"}
            access(c, gpu.ATOMIC, memory, [values], guards, lanes_at(position), **fields)

        sweep(c, shape, {}, count)
        recipe = memory.reader(c)
    define(c, op.result, lambda position: b.convert(recipe(position), type))


RECIPES = {kir.REDUCE: _reduce, kir.CONTRACT: _contract}
STEPS = {"kir.scan": _scan, "kir.histogram": _histogram}
