"""Histograms: in a fragment if the bins fit one, and else by atomic additions in the workspace."""

from __future__ import annotations

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import Fragments, named, tiles
from treadle.intent.gpu.aggregates import combined
from treadle.intent.gpu.construction import (
    Construction,
    Position,
    Share,
    element,
    guards_of,
    lanes_at,
)
from treadle.intent.gpu.fragments import Fragment, type_of, volume
from treadle.intent.gpu.memory import Stored, access, context_lanes, define, held, in_fragments
from treadle.intent.gpu.structure import shape_of
from treadle.ir.core import Op
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.types import I32, I64, Scalar

_BINS = range(64, 1025)  # The fragments that `gpu.histogram` fills.
_ADD = {"kind": "addi", "ordering": "relaxed"}


def word_of(op: Op) -> Scalar:
    return I64 if element(op.result) is I64 else I32


def _binned(c: Construction, op: Op, position: Position) -> tuple[Fragment, list[Fragment]]:
    """The values at a position, and what must hold for them to count."""
    b, values, guards = c.b, c.at(op["values"], position), list(guards_of(position))
    guards += [c.either(op["valid"], position)] if op.get("valid") else []
    if c.structure.bounds.checked(op)[0]:
        inside = b.compare("ult", values, c.extent(shape_of(op.result)[0]))
        c.report([*guards, b.negate(inside)], OUT_OF_BOUNDS, "a value is outside the histogram")
        guards.append(inside)
    return values, c.guarded(guards, values.lanes)


def _counts(c: Construction, op: Op, share: Share | None) -> tuple[Position, Fragment] | None:
    """The bins and their counts, if a fragment can have them."""
    b, shape, zero = c.b, shape_of(op["values"]), c.b.constant(0, word_of(op))
    lanes, bins = c.lanes_for(op.result), in_fragments(c, op, op.result)
    if bins is None:
        return None
    own = lanes_at(bins)

    def matches(position: Position) -> Fragments:
        values, guards = _binned(c, op, position)
        return [b.convert(b.all([*guards, b.compare("eq", values, bins[0].index)]), zero.type)]

    if volume(own) < _BINS.start:
        return bins, combined(c, named("addi"), [zero], shape, (*lanes, *own), matches, share)[0]
    if volume(own) not in _BINS or lanes or not c.capabilities.histograms:
        return None
    with tiles(c, shape, max(c.config["chunk"], 2), share) as (loop, position):
        values, guards = _binned(c, op, position)
        xs = [b.spread(x, lanes_at(position)) for x in (b.convert(values, I32), b.all(guards))]
        needs, mask = [x.scope for x in xs], xs[1].value if guards else None
        more, scope = b.emit(
            gpu.HISTOGRAM, [xs[0].value], [type_of(own, I32)], (), needs, mask=mask
        )
        total = loop.carry(zero, own, "counts")
        loop.following[total] = b.add(
            total, b.convert(b.fragment(more.result, own, I32, scope), zero.type)
        )
    return bins, loop.results[0]


def _scatter(c: Construction, op: Op, memory: Stored, share: Share | None) -> None:
    size = max(c.config["block"] // volume(context_lanes(c)), 1)
    with tiles(c, shape_of(op["values"]), size, share) as (_, position):
        (values, guards), one = _binned(c, op, position), c.b.constant(1, word_of(op))
        access(c, gpu.ATOMIC, memory, [values], guards, lanes_at(position), value=one, **_ADD)


def count_into(c: Construction, op: Op, memory: Stored, share: Share) -> None:
    """Adds one instance's share of the counts to those in memory."""
    if found := _counts(c, op, share):
        [bins], counts = found
        guards = [*bins.guards, c.b.compare("ne", counts, 0)]
        access(c, gpu.ATOMIC, memory, [bins.index], guards, value=counts, **_ADD)
    else:
        _scatter(c, op, memory, share)


def _histogram(c: Construction, op: Op) -> None:
    if op in c.counted:
        recipe = c.counted[op].reader(c)
    elif found := _counts(c, op, None):
        recipe = held(c, op, *found)
    else:
        memory = Stored(c, shape_of(op.result), word_of(op), c.lanes_for(op.result), {}, c.private)
        memory.write(c, lambda _: c.b.constant(0, word_of(op)))
        _scatter(c, op, memory, None)
        recipe = memory.reader(c)
    define(c, op.result, lambda position: c.b.convert(recipe(position), element(op.result)))


STEPS = {"kir.histogram": _histogram}
