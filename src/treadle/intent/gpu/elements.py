"""The recipes that move elements or work on each alone, and the steps that write them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from treadle.cuda.chips import UNFLUSHED
from treadle.intent.analysis.effects import name_of, source_of
from treadle.intent.analysis.effects import shape_of as accessed_shape
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import Monoid, across, monoid_of, named
from treadle.intent.gpu.construction import (
    Construction,
    Coordinate,
    Position,
    element,
    guards_of,
    lanes_at,
)
from treadle.intent.gpu.fragments import Fragment, Lanes, lanes_of
from treadle.intent.gpu.memory import Stored, View, access, define, held
from treadle.intent.gpu.structure import is_identity, is_view, kept_axes, labels_of, shape_of
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.types import F32, I1, INTEGERS

_ATOMIC = {"addf", "addi", "maximumf", "minimumf", "maxsi", "minsi", "maxui", "minui"}
_ATOMIC |= {"andi", "ori", "xori"}


def _iota(c: Construction, op: Op, position: Position) -> list[Fragment]:
    return [position[0].index]


def _broadcast(c: Construction, op: Op, position: Position) -> list[Fragment]:
    first = Coordinate(c.b.constant(0))
    return [c.at(op["source"], tuple(first if at is None else position[at] for at in op["axes"]))]


def _reshape(c: Construction, op: Op, position: Position) -> list[Fragment]:
    inner = c.unmerged.get((op, position))
    return [c.at(op["source"], inner or _recut(c, position, op.result, op["source"]))]


def _recut(c: Construction, position: Position, one: Value, other: Value) -> Position:
    """The position in the other tensor that has the same place in row-major order."""
    b, kept, before = c.b, kept_axes(shape_of(other), shape_of(one)), shape_of(other)
    flat = b.constant(0)
    for axis, extent in enumerate(shape_of(one)):
        if axis not in kept.values() and extent != 1:
            flat = b.add(b.mul(flat, c.extent(extent)), position[axis].index)
    rest = [axis for axis, extent in enumerate(before) if axis not in kept and extent != 1]
    digits = b.digits(flat, [c.extent(before[axis]) for axis in rest])
    inner = {axis: position[at] for axis, at in kept.items()}
    guards = guards_of(position)
    inner |= {axis: Coordinate(digit, guards) for axis, digit in zip(rest, digits, strict=False)}
    first = Coordinate(b.constant(0))
    return tuple(inner.get(axis, first) for axis in range(len(before)))


def _map(c: Construction, op: Op, position: Position) -> list[Fragment]:
    block = op.regions[0].entry
    values = dict(zip(block.args, (c.at(x, position) for x in op.operands), strict=True))
    for inner in block.ops:
        xs = [values.get(x) or c.at(x) for x in inner.operands]
        if inner.results:
            values[inner.result] = c.scalar(inner, xs, position)
    return xs


def _coordinates(c: Construction, op: Op, position: Position) -> tuple[Position, list[Fragment]]:
    """Where an access goes in its source, and what beside its position must hold for that."""
    b, source, shape = c.b, source_of(op), accessed_shape(op)
    extra = [c.either(op["valid"], position)] if op.get("valid") else []
    found, checks = [], []
    triples = zip(op["terms"], shape_of(source), c.structure.bounds.checked(op), strict=True)
    for axis, (term, extent, checked) in enumerate(triples):
        if is_identity(term, extent, shape):
            found.append(position[term.axis])
            continue
        # A proof that a coordinate is in range takes it that the access happens, with elements.
        guards = [b.compare("sgt", c.extent(n), 0) for n in shape]
        if isinstance(term, kir.Range):
            own, start = position[term.axis], c.at(term.start)
            index = b.add(start, b.mul(own.index, c.at(term.step)))
            del guards[term.axis]
            part = c.slices.get(c.extent(shape[term.axis]))
            sliced = part and part.start is start and part.stop is c.extent(extent)
            guards = [*own.guards, *(() if sliced else guards)]
        else:
            index = c.either(term, position)
        if extra or checked or (isinstance(term, Value) and shape_of(term)):
            guards = [*guards_of(position), *extra]
        if checked:
            checks.append(inside := b.name(b.compare("ult", index, c.extent(extent)), "inside"))
            message = f"an index is out of bounds for axis {axis} of "
            message += name_of(source, c.structure.kernel)
            c.report([*guards, b.negate(inside)], OUT_OF_BOUNDS, message)
            guards.append(inside)
        here = [b.presence(x.scope) for x in guards if x.number] + [b.presence(c.place.scope)]
        found.append(Coordinate(index, (*c.guarded(guards, index.lanes), *dict.fromkeys(here))))
    return tuple(found), [*extra, *checks]


def _load(c: Construction, op: Op, position: Position) -> list[Fragment]:
    b, source = c.b, op["source"]
    inner, conditions = _coordinates(c, op, position)
    fill = c.either(op["fill"], position) if op.get("fill") else b.constant(0, element(op.result))
    if not is_view(source):
        return [b.masked(c.at(source, inner), conditions, fill)]
    guards, indices = [*guards_of(position), *conditions], [at.index for at in inner]
    plain = not op.get("valid") or fill is b.constant(0, fill.type)
    return [access(c, gpu.LOAD, c.views[source], indices, guards, fill=None if plain else fill)]


def position_of(c: Construction, value: Value) -> Position:
    return tuple(c.bound[label] for label in labels_of(value))


def _kept(c: Construction, op: Op) -> None:
    """A recipe that is followed here and now."""
    position = position_of(c, op.result)
    if op not in c.structure.late or c.tiled.get(op, -1) < c.structure.last[op.result]:
        define(c, op.result, held(c, op, position, c.follow(op, position)[0]))


def _write(c: Construction, op: Op) -> None:
    position, view = position_of(c, *c.structure.tensors_of(op)), c.views[op["target"]]
    if reshape := c.structure.reshaped.get(op):
        own, position = position, _recut(c, position, reshape["source"], op["value"])
        c.unmerged[reshape, position] = own
    value = c.at(op["value"], position)
    inner, conditions = _coordinates(c, op, position)
    guards, indices = [*guards_of(position), *conditions], [at.index for at in inner]
    if op.kind is kir.STORE:
        access(c, gpu.STORE, view, indices, guards, value=value)
        return
    # Each position of each iteration updates once, even if all do the same.
    lanes = lanes_at([*(at for _, at in c.place.counters), *position])
    fields: dict[str, Any] = {"kind": op.get("kind"), "ordering": op.get("ordering", "relaxed")}
    if op.kind is kir.SCATTER:
        monoid = monoid_of(c, op)
        if monoid.function not in _ATOMIC:
            _exchange(c, monoid, view, indices, guards, lanes, value, "relaxed")
            return
        fields["kind"] = monoid.function
    fields |= {
        "value": value,
        "expected": op.get("expected") and c.either(op["expected"], position),
    }
    b, tiny = c.b, c.b.constant(0, I1)
    if c.capabilities.flushes and (fields["kind"], value.type) == ("addf", F32):
        if value.number is None:
            tiny = b.apply("cmpf", b.apply("absf", value), UNFLUSHED, predicate="olt")
        else:
            tiny = b.constant(abs(value.number) < UNFLUSHED, I1)
    old = access(c, gpu.ATOMIC, view, indices, [*guards, b.negate(tiny)], lanes, **fields)
    if tiny.number != 0:
        exact = _exchange(
            c, named("addf"), view, indices, [*guards, tiny], lanes, value, fields["ordering"]
        )
        old = b.select(tiny, exact, old)
    for result in op.results:
        define(c, result, held(c, op, position, old))


def _exchange(
    c: Construction,
    monoid: Monoid,
    view: View | Stored,
    indices: Sequence[Fragment],
    guards: Sequence[Fragment],
    lanes: Lanes,
    value: Fragment,
    ordering: str,
) -> Fragment:
    """Combines into memory by compare-and-swap, and gives what was there.

    A position that would change nothing is done as soon as it has read its element.
    """
    b, lanes = c.b, tuple(dict.fromkeys([*lanes_of([*indices, value]), *lanes]))
    guards = c.guarded(guards, lanes)
    lanes = tuple(dict.fromkeys([*lanes, *lanes_of(guards)]))
    word = INTEGERS[value.type.bits]

    def differ(*pair: Fragment) -> Fragment:
        bits = [x if x.type is word else b.apply("bitcast", x, to=word) for x in pair]
        return b.apply("xori", *bits) if word is I1 else b.compare("ne", *bits)

    def atomic(kind: str, where: Sequence[Fragment], **data: Fragment) -> Fragment:
        return access(
            c, gpu.ATOMIC, view, indices, where, lanes, kind=kind, ordering=ordering, **data
        )

    first = atomic("load", guards, value=value)
    waiting = b.all([*guards, differ(monoid(b, [first], [value])[0], first)], lanes)
    inits = [b.spread(x, lanes) for x in (waiting, first)]
    with b.nested() as test:
        state = [b.argument(test, x.type, lanes) for x in inits]
        b.end(state, across(b, "ori", state[0]))
    with b.nested() as trip:
        waiting, seen = (b.argument(trip, x.type, lanes) for x in inits)
        found = atomic("cmpxchg", [waiting], value=monoid(b, [seen], [value])[0], expected=seen)
        following = b.all([waiting, differ(found, seen)]), b.select(waiting, found, seen)
        b.end([b.spread(x, lanes) for x in following])
    return b.enclose("scf.while", list(map(b.held, inits)), [test, trip], inits, inits)[1]


def _buffer(c: Construction, op: Op) -> None:
    counters = [at for _, at in c.place.counters]
    shape, private = shape_of(op.result), c.private and bool(counters)
    c.views[op.result] = Stored(c, shape, element(op.result), lanes_at(counters), {}, private)


def _check(c: Construction, op: Op) -> None:
    condition = c.at(op["condition"])
    c.report([c.b.negate(condition)], op["code"], re.sub(r"\{\d*\}", "?", op["message"]))
    c.guard(condition)


RECIPES = {
    kir.IOTA: _iota,
    kir.BROADCAST: _broadcast,
    kir.RESHAPE: _reshape,
    kir.MAP: _map,
    kir.LOAD: _load,
}
STEPS = {
    "kir.load": _kept,
    "kir.contract": _kept,
    "kir.store": _write,
    "kir.scatter": _write,
    "kir.atomic": _write,
    "kir.buffer": _buffer,
    "kir.check": _check,
}
