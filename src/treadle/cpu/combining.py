"""Reductions and scans across items, as vector code over the slot that holds their values.

The order of combination depends on the workgroup alone, so every host gives the same result.
"""

from __future__ import annotations

from treadle.cpu.group import GROUP, SCAN, Slot
from treadle.cpu.pieces import Pieces, Place
from treadle.ir.core import Op, Type, Value
from treadle.loom.build import Builder, shaped
from treadle.loom.lowering.teams import identity
from treadle.loom.types import element_of, length_of


def halve(b: Builder, kind: str, value: Value, length: int) -> Value:
    """Combines a power of two of values of `length` elements that lie end to end."""
    while (whole := length_of(value.type)) > length:
        value = b.apply(kind, b.slice(value, 0, whole // 2), b.slice(value, whole // 2, whole // 2))
    return value


def _count(pieces: Pieces, place: Place) -> int:
    return pieces.geometry.items if place.level == GROUP else pieces.geometry.lanes


def _block(type: Type, elements: int, count: int) -> int:
    """How many items to take at a time: a power of two that makes about `elements`."""
    return min(max(elements >> (length_of(type) - 1).bit_length(), 1), count & -count)


def _read(pieces: Pieces, place: Place, slot: Slot, type: Type, at: Value, items: int) -> Value:
    here = Place(pieces.b.scope, place, place.level, pieces.b.add(place.item, at))
    return pieces.restore(slot, shaped(items * length_of(type), element_of(type)), here)


def total(pieces: Pieces, place: Place, slot: Slot, type: Type, kind: str) -> Value:
    b, count = pieces.b, _count(pieces, place)
    items = _block(type, 32, count)

    def add(at: Value, partial: Value) -> list[Value]:
        return [b.apply(kind, partial, _read(pieces, place, slot, type, at, items))]

    with b.inside(place.scope):
        first = _read(pieces, place, slot, type, b.constant(0), items)
        return halve(b, kind, b.loop(items, count, items, add, [first])[0], length_of(type))


def combine(pieces: Pieces, op: Op) -> None:
    b, kind, type = pieces.b, op["kind"], op.result.type
    length, element = length_of(type), element_of(type)
    idle = identity(kind, element, visible=bool(op.get("exclusive")))
    slot = pieces.gather(op["value"], idle)
    place = pieces.at(op["level"])
    if op.kind is not SCAN and not op.get("cluster"):
        pieces.define(op.result, total(pieces, place, slot, type, kind), place)
        return
    count, filler = _count(pieces, place), b.constant(idle, type)
    items = _block(type, 8, count)
    size, stride = op.get("cluster") or (items, 1)
    items, sign = max(items, size * stride), -1 if op.get("reverse") else 1

    def moved(block: Value, lanes: list[int], other: Value) -> Value:
        """Each lane takes the listed lane's value, or `other` for lane `items`."""
        return b.permute(
            [block, other], [lane * length + e for lane in lanes for e in range(length)]
        )

    def shifted(block: Value, by: int, other: Value) -> Value:
        inside = [0 <= lane // stride % size - sign * by < size for lane in range(items)]
        sources = [at - sign * by * stride if ok else items for at, ok in enumerate(inside)]
        return moved(block, sources, other)

    def step(done: Value, carry: Value) -> list[Value]:
        at = done if sign > 0 else b.sub(count - items, done)
        block, following = _read(pieces, place, slot, type, at, items), carry
        for by in (1 << bit for bit in range(size.bit_length() - 1)):
            if op.kind is SCAN:
                block = b.apply(kind, shifted(block, by, filler), block)
            else:
                partners = [lane ^ by * stride for lane in range(items)]
                block = b.apply(kind, block, moved(block, partners, filler))
        if not op.get("cluster"):
            last = b.slice(block, (items - 1) * length if sign > 0 else 0, length)
            block, following = (
                b.apply(kind, b.tile(carry, items), block),
                b.apply(kind, carry, last),
            )
        if op.get("exclusive"):
            block = shifted(block, 1, carry)
        pieces.save(block, slot, Place(b.scope, place, place.level, b.add(place.item, at)))
        return [following]

    with b.inside(place.scope):
        b.loop(0, count, items, step, [filler])
    pieces.slots[op.result] = slot
